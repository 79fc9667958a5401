//! Prints the reports on a job.
//!
//! Each is the work of another process. If a large job's traces take all its memory, this one still
//! passes the job's signals and status on.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use super::log::{Job, Reason, Window, files_in};
use super::stacks;
use crate::terminal::remark;
use crate::wheel::WHEEL;

/// While the job runs, standard output is its own.
#[derive(Clone, Copy)]
pub(super) enum To {
    Output,
    Errors,
}

pub(super) fn run(subcommand: &str, paths: &[&Path], to: To) {
    let run = || {
        let own = match WHEEL.get() {
            Some(wheel) => wheel.command.clone(),
            None => vec![env::current_exe()?.into()],
        };
        // A path that begins with a dash would be taken for a flag.
        let paths = paths.iter().map(|path| Path::new(".").join(path));
        let mut command = Command::new(&own[0]);
        command.args(&own[1..]).args(subcommand.split(' ').map(OsStr::new)).args(paths);
        if let To::Errors = to {
            command.stdout(io::stderr());
        }
        command.stdin(Stdio::null()).status()
    };
    match run() {
        Ok(status) if status.code().is_some() => {}
        Ok(status) => remark("warning", &format!("the report ended with {status}")),
        Err(error) => remark("warning", &format!("cannot start the report: {error}")),
    }
}

/// The first window is explained by itself, and a later one by what has changed since the first.
pub(super) fn window(job: &Job, window: &Window, to: To) {
    let is_first = |window: &Window| window.reason == Reason::First;
    let healthy = job.windows.iter().find(|it| is_first(it) && job.traces_of(it) > 0);
    let folder = job.folder_of(window);
    let compare = match window.usual_us.zip(window.step_us) {
        Some((usual_us, step_us)) => format!("record --slowed-by={} --compare", step_us - usual_us),
        None => "record --compare".to_owned(),
    };
    match healthy.filter(|_| !is_first(window)) {
        Some(healthy) => run(&compare, &[&job.folder_of(healthy), &folder], to),
        None => run("analyze", &[&folder], to),
    }
}

/// A rank that does not answer now would otherwise be judged by its files of an earlier pause.
pub(super) fn remove_dumps_before(job: &Job, dumps: &Path, time: SystemTime) {
    let names =
        (0..job.ranks).flat_map(|it| [format!("rank_{it}"), format!("stacks/rank{it}.txt")]);
    for file in names.map(|name| dumps.join(name)) {
        if fs::metadata(&file).and_then(|it| it.modified()).is_ok_and(|written| written < time) {
            let _ = fs::remove_file(file);
        }
    }
}

pub(super) fn stall(job: &Job, dumps: &Path, to: To) {
    let marker = job.stalled_ranks().into_iter().min();
    let marker = marker.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    let what = match marker.split_once(' ') {
        Some(("0", seconds)) => format!("the first step has not ended after {seconds} s"),
        Some((step, seconds)) => format!("no step has ended for {seconds} s since step {step}"),
        None => "steps have stopped".to_owned(),
    };
    remark("rankwise", &format!("{what}; the ranks' dumps and stacks are in {}", dumps.display()));
    if files_in(dumps).iter().any(|file| file.is_file()) {
        run("hang", &[dumps], to);
    }
    let summary = stacks::summary(job, &dumps.join("stacks"));
    // The job matters more than a report that cannot be written.
    let _ = match to {
        To::Output => {
            io::stdout().write_all(summary.as_bytes()).and_then(|()| io::stdout().flush())
        }
        To::Errors => io::stderr().write_all(summary.as_bytes()),
    };
}
