//! What a launcher tells a rank through its environment.

use std::env;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::engine::Engine;
use crate::{Backend, Error, Options, Result, Token, mpi, shm};

pub(crate) const RANK_VARIABLE: &str = "RANKWISE_RANK";
pub(crate) const SIZE_VARIABLE: &str = "RANKWISE_SIZE";
pub(crate) const JOB_VARIABLE: &str = "RANKWISE_JOB";

/// Set by launchers that leave it to the MPI library to tell the job's size.
const MPI_ONLY_VARIABLES: [&str; 4] = ["PMIX_RANK", "PMI_RANK", "PMI_PORT", "PALS_RANKID"];

/// A program that starts the ranks of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Launcher {
    /// This crate's [`launch`](crate::launch).
    Rankwise,
    /// PyTorch's torchrun.
    Torchrun,
    /// Open MPI's mpirun.
    OpenMpi,
    /// The mpirun of MPICH, Intel MPI and their relatives.
    Mpich,
    /// Slurm's srun.
    Slurm,
    /// The mpiexec or aprun of Cray's PALS.
    Cray,
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rankwise => "Rankwise's launcher",
            Self::Torchrun => "torchrun",
            Self::OpenMpi => "Open MPI's mpirun",
            Self::Mpich => "MPICH's mpirun",
            Self::Slurm => "srun",
            Self::Cray => "Cray's mpiexec",
        })
    }
}

/// The names of one launcher's variables.
struct LauncherVariables {
    launcher: Launcher,
    rank: &'static str,
    size: &'static str,
    /// Equals the size when the whole job is on this host.
    local_size: &'static str,
    /// Those that are set tell this job from others on the host.
    job: &'static [&'static str],
}

/// Innermost first: torchrun is often started by srun or mpirun, and mpirun within a Slurm job.
const LAUNCHERS: [LauncherVariables; 6] = [
    LauncherVariables {
        launcher: Launcher::Rankwise,
        rank: RANK_VARIABLE,
        size: SIZE_VARIABLE,
        local_size: SIZE_VARIABLE,
        job: &[JOB_VARIABLE],
    },
    LauncherVariables {
        launcher: Launcher::Torchrun,
        rank: "RANK",
        size: "WORLD_SIZE",
        local_size: "LOCAL_WORLD_SIZE",
        job: &["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"],
    },
    LauncherVariables {
        launcher: Launcher::OpenMpi,
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri"],
    },
    LauncherVariables {
        launcher: Launcher::Mpich,
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_size: "MPI_LOCALNRANKS",
        job: &[],
    },
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but only srun's tasks have a step.
    LauncherVariables {
        launcher: Launcher::Slurm,
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "SLURM_STEP_TASKS_PER_NODE",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    LauncherVariables {
        launcher: Launcher::Cray,
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_size: "PMI_LOCAL_SIZE",
        job: &["PALS_APID"],
    },
];

/// This process's place in a job, as its launcher states it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// What started the job.
    #[doc(hidden)]
    pub launcher: Launcher,
    /// This process's rank.
    pub rank: usize,
    /// The number of ranks in the job.
    pub size: usize,
    /// Whether all ranks are on this host, if the launcher says.
    on_one_host: Option<bool>,
    /// Empty if the launcher does not name its jobs.
    job: Vec<String>,
}

impl Placement {
    /// Reads the environment. `None` means that no launcher started this process.
    pub fn from_env() -> Result<Option<Self>> {
        Self::from_variables(|name| env::var(name).ok())
    }

    /// A variable that shows a launcher, if there is one that does not state the job's size.
    #[doc(hidden)]
    pub fn rank_only_variable() -> Option<&'static str> {
        MPI_ONLY_VARIABLES.into_iter().find(|name| env::var_os(name).is_some())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let stated = |names: &'static LauncherVariables| {
            Some((names, variable(names.rank)?, variable(names.size)?))
        };
        let launchers = LAUNCHERS.iter().filter_map(stated);
        let Some((innermost, rank_text, size_text)) = launchers.clone().next() else {
            return Ok(None);
        };
        // Several launchers set MPICH's variables, and job scripts copy a launcher's numbers to
        // torchrun's. The true launcher has the same numbers, and also says what is on this host.
        let names = launchers
            .filter(|(_, rank, size)| (rank, size) == (&rank_text, &size_text))
            .map(|(names, ..)| names)
            .min_by_key(|names| match variable(names.local_size) {
                Some(_) => 0,
                None => 1 + u8::from(names.launcher == Launcher::Torchrun),
            })
            .unwrap_or(innermost);
        match (rank_text.parse(), size_text.parse()) {
            (Ok(rank), Ok(size)) if rank < size => Ok(Some(Self {
                launcher: names.launcher,
                rank,
                size,
                on_one_host: variable(names.local_size).map(|local| local == size_text),
                job: names.job.iter().filter_map(|name| variable(name)).collect(),
            })),
            _ => Err(Error::Environment(format!(
                "{}={rank_text:?} and {}={size_text:?} are not a rank and a greater number of ranks",
                names.rank, names.size
            ))),
        }
    }

    /// A token that all ranks of the job derive alike, and a new one each time.
    fn next_token(&self) -> Token {
        static JOINS: AtomicU64 = AtomicU64::new(0);
        let user = rustix::process::geteuid().as_raw();
        Token::derived_from((&self.job, user, JOINS.fetch_add(1, Ordering::Relaxed)))
    }
}

/// Chooses the engine for this process's job, and joins it.
pub(crate) fn join(options: &Options) -> Result<Box<dyn Engine>> {
    let shared_memory = |token, rank, size| shm::join(token, rank, size, options);
    let placement = Placement::from_env()?;
    let Some(place) = &placement else {
        let is_launched = Placement::rank_only_variable().is_some();
        return if is_launched || options.backend == Backend::Mpi {
            mpi::join(None, options)
        } else {
            shared_memory(Token::random()?, 0, 1)
        };
    };
    let has_mpi = !matches!(place.launcher, Launcher::Rankwise | Launcher::Torchrun);
    let is_local = place.on_one_host.unwrap_or(!has_mpi);
    if options.backend != Backend::Mpi && is_local && !place.job.is_empty() {
        shared_memory(place.next_token(), place.rank, place.size)
    } else if has_mpi {
        mpi::join(Some(place), options)
    } else if options.backend != Backend::Mpi && is_local {
        let message = "RANK and WORLD_SIZE are set, but MASTER_ADDR and MASTER_PORT are not";
        Err(Error::Environment(message.to_owned()))
    } else {
        Err(Error::Environment(format!(
            "{} needs MPI, which cannot run under {}: start the job with mpirun or srun",
            if is_local { "this backend" } else { "a job on several hosts" },
            place.launcher
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placement(variables: &str) -> Result<Option<Placement>> {
        Placement::from_variables(|name| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        })
    }

    #[test]
    fn the_innermost_launcher_wins() {
        let found = placement(
            "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4",
        );
        let found = found.unwrap().unwrap();
        assert_eq!((found.launcher, found.rank, found.size), (Launcher::Torchrun, 5, 8));
        assert_eq!(found.on_one_host, Some(false));
    }

    #[test]
    fn numbers_copied_from_a_launcher_do_not_hide_it() {
        for (outer, expected) in [
            ("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8", Launcher::Slurm),
            ("OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8", Launcher::OpenMpi),
            ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", Launcher::Torchrun),
            ("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 LOCAL_WORLD_SIZE=1", Launcher::Torchrun),
        ] {
            let found = placement(&format!("RANK=5 WORLD_SIZE=8 {outer}")).unwrap().unwrap();
            assert_eq!((found.launcher, found.rank, found.size), (expected, 5, 8));
        }
    }

    #[test]
    fn mpichs_variables_do_not_hide_the_launcher_that_sets_them() {
        let srun = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=4";
        let one_task = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1";
        for (others, launcher, on_one_host) in [
            (srun, Launcher::Slurm, Some(true)),
            (&format!("{srun} RANK=1 WORLD_SIZE=4"), Launcher::Slurm, Some(true)),
            (&format!("{srun} MPI_LOCALNRANKS=2"), Launcher::Mpich, Some(false)),
            ("PMI_LOCAL_SIZE=4", Launcher::Cray, Some(true)),
            (&format!("{one_task} PMI_LOCAL_SIZE=2"), Launcher::Cray, Some(false)),
            (one_task, Launcher::Mpich, None),
        ] {
            let found = placement(&format!("PMI_RANK=1 PMI_SIZE=4 {others}")).unwrap().unwrap();
            assert_eq!((found.launcher, found.on_one_host), (launcher, on_one_host), "{others}");
        }
    }

    #[test]
    fn a_batch_script_is_not_a_rank() {
        assert_eq!(placement("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=7").unwrap(), None);
    }

    #[test]
    fn srun_is_on_one_host_when_one_node_has_all_tasks() {
        for (per_node, expected) in [("4", true), ("2(x2)", false), ("3,1", false)] {
            let variables = format!(
                "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE={per_node}"
            );
            assert_eq!(placement(&variables).unwrap().unwrap().on_one_host, Some(expected));
        }
    }

    #[test]
    fn impossible_ranks_are_refused_by_name() {
        for variables in ["RANK=2 WORLD_SIZE=2", "RANK=-1 WORLD_SIZE=2", "RANK=0 WORLD_SIZE=two"] {
            assert!(placement(variables).unwrap_err().to_string().contains("WORLD_SIZE"));
        }
    }
}
