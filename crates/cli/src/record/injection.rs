//! Gets the recording package into every Python process of a job, whether or not it has Rankwise.

use std::ffi::OsString;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use anyhow::Context;

use super::Settings;

macro_rules! source {
    ($name:expr) => {
        include_str!(concat!("../../../../python/rankwise/_recording/", $name, ".py"))
    };
}

macro_rules! modules {
    ($($name:literal)*) => { &[$(($name, source!($name))),*] };
}

const BOOTSTRAP: &str = source!("bootstrap");
const MODULES: &[(&str, &str)] = modules![
    "__init__" "alarm" "dumps" "figures" "files" "hooks" "iterations" "job" "pace" "process"
    "sampler" "session" "settings" "stalls" "trace_file" "watchdog" "watcher" "window"
];

/// Sets the command's environment, and returns the file in which its ranks will write their log.
pub(super) fn prepare(
    command: &mut Command,
    out: &Path,
    settings: &Settings,
) -> anyhow::Result<PathBuf> {
    // A limit on the size of files must fail a write, and not end this process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    // Ranks may change their working directory.
    let out = path::absolute(out)?;
    let own = out.join(".rankwise");
    let log = own.join(format!("{:016x}.log", RandomState::new().hash_one(0)));
    let mut variable = serde_json::to_value(settings)?;
    variable["out"] = serde_json::to_value(&out)?;
    variable["log"] = serde_json::to_value(&log)?;

    let mut python_path: OsString =
        env::join_paths([write_package(&own)?]).context("PYTHONPATH cannot hold its name")?;
    if let Some(users) = env::var_os("PYTHONPATH").filter(|path| !path.is_empty()) {
        python_path.extend([":".into(), users]);
    }
    command.env("PYTHONPATH", python_path).env("RANKWISE_RECORD", variable.to_string());
    Ok(log)
}

/// A command for each rank may do this at once, so the folder appears whole and never changes.
fn write_package(parent: &Path) -> anyhow::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (BOOTSTRAP, MODULES).hash(&mut hasher);
    let folder = parent.join(format!("python-{:016x}", hasher.finish()));
    if folder.is_dir() {
        return Ok(folder);
    }
    fs::create_dir_all(parent)?;
    let scratch = tempfile::tempdir_in(parent)?;
    let filled = scratch.path().join("python");
    let package = filled.join("site-packages/rankwise/_recording");
    fs::create_dir_all(&package)?;
    fs::write(filled.join("sitecustomize.py"), BOOTSTRAP)?;
    for (name, source) in MODULES {
        fs::write(package.join(name).with_extension("py"), source)?;
    }
    match fs::rename(filled, &folder) {
        Err(error) if !folder.is_dir() => Err(error.into()),
        _ => Ok(folder),
    }
}
