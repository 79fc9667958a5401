//! The `rankwise` command as a library, so that the binary and the Python wheel run the same code.
//!
//! Each subcommand is a module with an `Args` type and a `run` function. Only this crate prints.

mod analyze;
#[cfg(target_os = "linux")]
mod bench;
mod completions;
mod diff;
mod digest;
mod export;
mod failure;
mod hang;
mod memory;
mod out_of_memory;
mod output;
mod peaks;
mod predict;
#[cfg(target_os = "linux")]
mod record;
#[cfg(target_os = "linux")]
mod replay;
mod skipped;
mod terminal;
mod traces;
mod view;
#[cfg(target_os = "linux")]
mod wheel;

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

#[cfg(target_os = "linux")]
pub use wheel::{ConnectTorch, TorchOptions, Wheel, run_in_wheel};

/// Find out why distributed PyTorch training is slow, and make it faster.
#[derive(Parser)]
#[command(name = "rankwise", bin_name = "rankwise", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a training job, record a few of its steps, and say why it is slow
    #[cfg(target_os = "linux")]
    Record(record::Args),
    /// Explain where a training run's time goes, from its PyTorch Profiler traces
    Analyze(analyze::Args),
    /// Show what changed between two runs, and what is only noise
    Diff(diff::Args),
    /// Predict what fixing a loss, or a faster network or operator, would gain
    Predict(predict::Args),
    /// Name the ranks that made a job hang, from its Flight Recorder dumps
    Hang(hang::Args),
    /// Show traces, hangs, memory snapshots and benchmark results in a browser
    View(view::Args),
    /// Shrink traces to small files that analyze, diff, predict and replay can read
    Digest(digest::Args),
    /// Explain where GPU memory goes, or why it ran out, from CUDA memory snapshots
    Memory(memory::Args),
    /// Measure collectives, and check a machine against a baseline
    #[cfg(target_os = "linux")]
    Bench(Box<bench::Args>),
    /// Run a job's recorded collectives on this machine, and compare the times
    #[cfg(target_os = "linux")]
    Replay(Box<replay::Args>),
    /// Print a completion script for a shell
    Completions(completions::Args),
    #[cfg(not(target_os = "linux"))]
    #[command(name = "record", aliases = ["bench", "replay"], hide = true, disable_help_flag = true)]
    NeedsLinux {
        #[arg(allow_hyphen_values = true)]
        _arguments: Vec<OsString>,
    },
}

/// The parser of the command line, which knows every subcommand and flag.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs a command line, whose first item is the program's name, and returns the exit status:
/// 0 for success, 1 for failure and 2 for wrong usage.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments: Vec<_> = arguments.into_iter().collect();
    let parsed = Cli::try_parse_from(&arguments).map_err(anyhow::Error::from);
    let result = parsed.and_then(|cli| dispatch(cli, &arguments));
    result.map_or_else(|error| failure::report(&error), |()| 0)
}

/// The commands that start ranks hand them the `arguments` again.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn dispatch(cli: Cli, arguments: &[OsString]) -> anyhow::Result<()> {
    match cli.command {
        #[cfg(target_os = "linux")]
        Command::Record(args) => record::run(&args),
        Command::Analyze(args) => analyze::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Predict(args) => predict::run(&args),
        Command::Hang(args) => hang::run(&args),
        Command::View(args) => view::run(&args),
        Command::Digest(args) => digest::run(&args),
        Command::Memory(args) => memory::run(&args),
        #[cfg(target_os = "linux")]
        Command::Bench(args) => bench::run(&args, arguments),
        #[cfg(target_os = "linux")]
        Command::Replay(args) => replay::run(&args, arguments),
        Command::Completions(args) => completions::run(&args),
        #[cfg(not(target_os = "linux"))]
        Command::NeedsLinux { .. } => anyhow::bail!(
            "record, bench and replay need Linux; run them there, and analyse their files here"
        ),
    }
}
