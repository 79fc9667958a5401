//! `rankwise record`.
//!
//! The ranks do the recording, with the Python package that `injection` gets into them. This side
//! runs the job, and reports on what the ranks leave in the folder.

mod changes;
mod follower;
mod injection;
mod job;
mod lines;
mod log;
mod reports;
mod stacks;
mod verdict;

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;

use clap::ValueEnum;
use clap::value_parser;
use serde::Serialize;

use self::follower::Follower;
use crate::terminal::remark;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder for all that is recorded. On several hosts, give one that they share
    #[arg(long, short, value_name = "DIR", default_value = "traces")]
    out: PathBuf,

    #[command(flatten)]
    settings: Settings,

    /// The command that starts the job, such as: torchrun --nproc-per-node 8 train.py
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    #[arg(required_unless_present_any = ["follow", "compare"])]
    command: Vec<OsString>,

    /// Report on a job that records itself and writes its log to this file, until input arrives
    #[arg(long, hide = true, conflicts_with = "command")]
    follow: Option<PathBuf>,

    /// Say what changed from the first of these windows to the second
    #[arg(long, hide = true, num_args = 2, conflicts_with_all = ["command", "follow"])]
    compare: Vec<PathBuf>,

    /// By how many microseconds the steps had slowed when the second window was planned
    #[arg(long, hide = true, requires = "compare")]
    slowed_by: Option<f64>,
}

/// The flags that the ranks get, under the names that `settings.py` has for them.
#[derive(clap::Args, Serialize)]
struct Settings {
    /// Let this many steps pass before recording begins
    #[arg(long, value_name = "STEPS", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    warmup: u32,

    /// Record this many steps at a time
    #[arg(long, value_name = "STEPS", default_value_t = 6, value_parser = value_parser!(u32).range(1..))]
    steps: u32,

    /// The event that ends each step
    #[arg(long, value_name = "EVENT", default_value = "auto")]
    steps_from: StepSource,

    /// End the job once its steps are recorded
    #[arg(long, conflicts_with = "watch")]
    stop: bool,

    /// Watch the whole run: record again if steps become slower, and name the culprit if it hangs
    #[arg(long)]
    watch: bool,

    /// Report a hang once the job has stood still this long [default with --watch: 20, or 5 usual steps if that is longer]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    hang_after: Option<f64>,

    /// Save a memory snapshot when a CUDA device runs out of memory
    #[arg(long)]
    memory: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum StepSource {
    /// The optimizer if the job has one, or else the backward pass, the model or a collective
    Auto,
    /// A loop's first collective
    Collective,
    /// A call of the model
    Model,
    /// A backward pass
    Backward,
    /// The optimizers' update
    Optimizer,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|seconds| (1.0..1e6).contains(seconds));
    number.ok_or("expected at least 1 and less than a million, such as 60")
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    if let [healthy, slow] = &args.compare[..] {
        return changes::print(healthy, slow, args.slowed_by);
    }
    if let Some(log) = &args.follow {
        let follower = Follower::start(&args.out, log, args.settings.warmup);
        // The script's children may hold the pipe open, so the script sends a byte when it ends.
        let mut has_succeeded = [0];
        let _ = io::stdin().read(&mut has_succeeded);
        follower.finish(has_succeeded == [1]);
        return Ok(());
    }

    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let follower = match injection::prepare(&mut command, &args.out, &args.settings) {
        Ok(log) => Some(Follower::start(&args.out, &log, args.settings.warmup)),
        Err(error) => {
            let out = args.out.display();
            remark(
                "warning",
                &format!("the job is not recorded: cannot write to {out}: {error:#}"),
            );
            None
        }
    };
    let status = job::run(command);
    if let Some(follower) = follower {
        follower.finish(status.success());
    }
    job::exit_as(status)
}
