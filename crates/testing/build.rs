//! Finds out which of the tests' prerequisites this machine has. A test cannot mark itself as
//! ignored once it runs, so this has to be known when it is compiled.

use std::env;
use std::process::Command;

fn main() {
    let prerequisites: [(&str, &dyn Fn() -> bool); 6] = [
        ("corpus", &|| variable("RANKWISE_CORPUS").is_some_and(|folder| !folder.is_empty())),
        ("openmpi", &|| is_installed("mpirun.openmpi")),
        ("mpich", &|| is_installed("mpirun.mpich")),
        ("network_namespaces", &|| {
            is_installed("ip") && succeeds("../../scripts/test-hosts run 1 true")
        }),
        ("mount_namespaces", &|| {
            succeeds("unshare --map-root-user --mount mount -t tmpfs tmpfs /dev/shm")
        }),
        ("root", &|| succeeds(r#"[ "$(id -u)" = 0 ]"#)),
    ];
    // In CI every test runs, so that a missing prerequisite fails.
    let is_ci = variable("CI").as_deref() == Some("true");
    // What an emulator cannot use, although the machine has it.
    let unusable = variable("RANKWISE_TEST_WITHOUT").unwrap_or_default();
    let missing = prerequisites.iter().filter(|(name, is_met)| {
        unusable.split(' ').any(|listed| listed == *name) || (!is_ci && !is_met())
    });
    let missing: Vec<_> = missing.map(|&(name, _)| name).collect();
    println!("cargo::rustc-env=KNOWN={}", prerequisites.map(|(name, _)| name).join(" "));
    println!("cargo::rustc-env=MISSING={}", missing.join(" "));
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// While a program is missing, Cargo watches the folders in which it may appear.
fn is_installed(program: &str) -> bool {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let is_found = folders.iter().any(|folder| folder.join(program).exists());
    if !is_found {
        for folder in folders.iter().filter(|folder| folder.is_dir()) {
            println!("cargo::rerun-if-changed={}", folder.display());
        }
    }
    is_found
}

fn succeeds(line: &str) -> bool {
    Command::new("sh").args(["-c", line]).output().is_ok_and(|output| output.status.success())
}
