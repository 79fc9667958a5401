//! `rankwise bench`, and what `rankwise replay` shares with it: starting ranks and showing rows.

mod flags;
pub(crate) mod output;
pub(crate) mod ranks;

use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use anyhow::Context;
pub(crate) use flags::Args;
use rankwise_bench::{Backend, Baseline, Description, Dlrm, Error, Event, Sweep};
use rankwise_schema::BenchResults;

use crate::failure::Usage;
use crate::output::{Kind, Output, check};
use crate::traces::read_baseline;
use output::Report;
use ranks::Work;

/// More ranks than this say little more about one host, and take longer.
const MOST_DEFAULT_RANKS: usize = 8;

pub(crate) fn run(args: &Args, arguments: &[OsString]) -> anyhow::Result<()> {
    let sweep = args.sweep()?;
    let work = Bench { args, dlrm: args.dlrm(&sweep)?, sweep };
    ranks::run(&args.rank_args()?, arguments, &work, Report::new(args.presentation()?))
}

struct Bench<'a> {
    args: &'a Args,
    sweep: Sweep,
    /// Measured in place of the sweep.
    dlrm: Option<Dlrm>,
}

impl Bench<'_> {
    /// With `--print-comms`, every rank also writes its own calls, as in PARAM.
    fn run_model(
        &self,
        model: &Dlrm,
        backend: &mut dyn Backend,
        report: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        let Description { rank, ranks, .. } = backend.describe();
        let Some(folder) = self.args.calls_folder(ranks) else {
            return model.run(backend, None, report);
        };
        let mut entries = Vec::new();
        model.run(backend, Some(&mut |entry| entries.push(entry.to_string())), report)?;
        let path = &folder.join(format!("rank{rank}.json"));
        let write = || {
            fs::create_dir_all(&folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            let text = format!("[{}]\n", entries.join(",\n"));
            Output { path, kind: Kind::Calls }.write_bytes(text.as_bytes())
        };
        write().map_err(|error| Error::Failed(format!("{error:#}").into()))?;
        report(Event::Note(format!("each rank's calls are in {}", folder.display())));
        if folder.join(format!("rank{ranks}.json")).exists() {
            report(Event::Note(format!(
                "rank{ranks}.json and any later files there are from a run on more ranks; \
                 remove them before you replay the folder"
            )));
        }
        Ok(())
    }
}

impl Work for Bench<'_> {
    /// The baseline.
    type Input = Option<BenchResults>;

    fn load(&self, ranks: Option<usize>) -> anyhow::Result<(Self::Input, usize)> {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let ranks = ranks.unwrap_or(cores.clamp(2, MOST_DEFAULT_RANKS));
        let valid = match &self.dlrm {
            Some(model) => model.validate(ranks),
            None => self.sweep.validate(ranks),
        };
        valid.map_err(|refusal| Usage(refusal.to_string()))?;
        let Args { save, html, baseline, .. } = self.args;
        check([Kind::Json.at(save), Kind::Html.at(html)], baseline)?;
        Ok((baseline.as_deref().map(read_baseline).transpose()?, ranks))
    }

    fn overlaps(&self) -> bool {
        !self.sweep.pairs.is_empty() || self.sweep.kernel.is_some()
    }

    fn run(
        &self,
        backend: &mut dyn Backend,
        input: Option<Self::Input>,
        report: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        if let Some(model) = &self.dlrm {
            return self.run_model(model, backend, report);
        }
        let tolerance = f64::from(self.args.tolerance) / 100.0;
        let max_wait = Duration::from_secs(self.args.recheck.into());
        let baseline = input.flatten().map(|saved| Baseline::new(saved, tolerance, max_wait));
        self.sweep.run(backend, baseline.as_ref(), report)
    }
}
