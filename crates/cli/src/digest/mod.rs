//! `rankwise digest`.

mod tasks;

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rankwise_analysis::{Error, Skipped, Source, Sources, store_digests};
use rankwise_schema::printable;

use crate::failure::Usage;
use crate::out_of_memory::watched_progress;
use crate::output::{self, Kind, Output};
use crate::skipped::remark_skipped;
use crate::terminal::{progress, units};
use crate::traces::AnalysisArgs;
use tasks::Task;

const EXTENSION: &str = "digest";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A trace or Nsight export, or a folder or archive of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The folder for the digests, which is made if it is missing
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,

    #[command(flatten)]
    analysis: AnalysisArgs,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    if args.out.to_string_lossy().contains("://") {
        return Err(
            Usage("--out must be a folder; copy the digests to a store afterwards".into()).into()
        );
    }
    let mut sources = Sources::find(&args.paths)?;
    // The folder for the digests may lie in that of the traces.
    sources.files.retain(|file| file.entry.path.extension().is_none_or(|it| it != EXTENSION));
    check_names(&sources.files, &args.out)?;
    let task = Task::from_environment(&args.paths);
    let share = task.share(&sources.files);
    for file in &share {
        let path = &destination(file, &args.out);
        output::check([Some(Output { path, kind: Kind::Digest })], [&file.entry.path])?;
        if path.exists() && file.entry.below.is_none() && args.paths == [Path::new("-")] {
            let path = path.display();
            return Err(Usage(format!(
                "{path} may be the digest of another trace; rename it, or give another --out"
            ))
            .into());
        }
    }

    let save = |file: &Source, digest: Vec<u8>| {
        let path = &destination(file, &args.out);
        let folder = path.parent().unwrap_or(&args.out);
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Output { path, kind: Kind::Digest }.write_bytes(&digest).map(|()| digest.len())
    };
    let (options, position) = (args.analysis.options(), watched_progress());
    let work = || store_digests(&share, &options, &position, save);
    let (mut sizes, mut failures) = (Vec::new(), Vec::new());
    for result in progress::while_reading(|| position.bytes(), work) {
        match result {
            Ok(saved) => sizes.push(saved?),
            Err(failure) => failures.push(failure),
        }
    }
    // A launcher would end the other tasks, whose files may be sound.
    if sizes.is_empty() && share.len() == sources.files.len() {
        return Err(Error::of_failures(&sources, &failures).into());
    }
    let unlisted = sources.skipped.iter().filter(|_| task.index == 0).cloned();
    let skipped: Vec<_> = unlisted.chain(failures.iter().map(Skipped::from)).collect();
    remark_skipped(&skipped);

    let (count, bytes) = (units::counted(sizes.len(), "digest"), sizes.iter().sum::<usize>());
    let who = if task.count > 1 {
        format!("Task {} of {} wrote", task.index, task.count)
    } else {
        "Wrote".to_owned()
    };
    let line = format!("{who} {count} ({}) to {}", units::bytes(bytes as f64), args.out.display());
    writeln!(io::stdout(), "{}", printable(&line))?;
    // A script may delete the traces next.
    let unread = skipped.iter().filter(|file| file.unreadable).count();
    ensure!(unread == 0 || task.count > 1, "{} could not be read", units::counted(unread, "file"));
    Ok(())
}

/// Digests keep their traces' folders, which tell the runs apart.
fn destination(file: &Source, folder: &Path) -> PathBuf {
    let own_name = || Path::new(file.entry.path.file_name().unwrap_or_default());
    let below = file.entry.below.as_deref().unwrap_or_else(own_name);
    // An object's key can hold `..`.
    let parts = below.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
    folder.join(parts.collect::<PathBuf>()).with_added_extension(EXTENSION)
}

fn check_names(files: &[Source], folder: &Path) -> Result<(), Usage> {
    let mut taken = HashMap::new();
    for file in files {
        if let Some(other) = taken.insert(destination(file, folder), &file.entry.path) {
            return Err(Usage(format!(
                "{} and {} would get the same digest; give the folder that holds both",
                other.display(),
                file.entry.path.display()
            )));
        }
    }
    Ok(())
}
