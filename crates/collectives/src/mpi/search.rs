//! Finding the MPI library that belongs to the launcher.

use std::path::PathBuf;
use std::{env, fs};

use super::library::Library;
use crate::{Error, Launcher, Result};

pub(super) const LIBRARY_VARIABLE: &str = "RANKWISE_MPI_LIBRARY";

/// Loads the library that the user named, or else the first that suits the launcher.
pub(super) fn find(launcher: Option<Launcher>) -> Result<Library> {
    if let Some(path) = env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()) {
        return Library::load(path.into()).map_err(|cause| {
            Error::Mpi(format!("{LIBRARY_VARIABLE} must name an MPI library, but {cause}"))
        });
    }
    let (names, package) = candidates(launcher, |name| env::var_os(name).is_some());
    // conda, pip and private builds keep the library near the launcher, and off the loader's path.
    let parent = fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id()));
    let prefix = parent.ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let nearby = prefix.iter().flat_map(|at| names.iter().map(|name| at.join("lib").join(name)));
    let mut causes = Vec::new();
    for path in nearby.filter(|path| path.exists()).chain(names.iter().map(PathBuf::from)) {
        match Library::load(path) {
            Ok(library) => return Ok(library),
            Err(cause) => causes.push(cause),
        }
    }
    Err(Error::Mpi(format!(
        "no MPI library could be loaded ({}): install {package}, or set {LIBRARY_VARIABLE} to \
         the path of the launcher's library",
        causes.join("; ")
    )))
}

/// The libraries that may suit the launcher, the likeliest first, and the packages that have them.
/// The order matters, because a library that cannot talk to the launcher may end the process.
fn candidates(
    launcher: Option<Launcher>,
    is_set: impl Fn(&str) -> bool,
) -> (Vec<&'static str>, &'static str) {
    const OPEN_MPI: &[&str] = &["libmpi.so.40"];
    const MPICH: &[&str] = &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"];
    let offers_pmi = ["PMI_RANK", "PMI_PORT"].into_iter().any(&is_set) && !is_set("PMIX_RANK");
    match launcher {
        Some(Launcher::OpenMpi) => (OPEN_MPI.to_vec(), "Open MPI"),
        _ if offers_pmi || is_set("PALS_RANKID") => {
            ([MPICH, OPEN_MPI].concat(), "MPICH or Open MPI")
        }
        _ => ([OPEN_MPI, MPICH].concat(), "Open MPI or MPICH"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_launcher_may_use_open_mpi_and_tries_its_own_family_first() {
        for (launcher, variables, is_open_mpi_first) in [
            (Some(Launcher::OpenMpi), "PMIX_RANK", true),
            (Some(Launcher::Mpich), "PMI_RANK", false),
            (Some(Launcher::Slurm), "PMI_RANK", false),
            (Some(Launcher::Slurm), "PMIX_RANK", true),
            (Some(Launcher::Cray), "PMI_RANK PALS_RANKID", false),
            (None, "PMIX_RANK PALS_RANKID", false),
            (None, "", true),
        ] {
            let (names, _) = candidates(launcher, |name| variables.split(' ').any(|it| it == name));
            let place = names.iter().position(|&name| name == "libmpi.so.40").unwrap();
            assert_eq!(place == 0, is_open_mpi_first, "{launcher:?} with {variables}");
        }
    }
}
