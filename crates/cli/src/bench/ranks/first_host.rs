//! Finds the host of rank 0, where the ranks of `torch.distributed` meet.

use std::net::IpAddr;

use rankwise_collectives::Launcher;

use crate::failure::Usage;

/// `given` is the address from a flag or from `MASTER_ADDR`. Ranks on several hosts that looked
/// for each other on their own hosts would wait until the time limit, so they are refused.
pub(super) fn first_host(
    launcher: Launcher,
    ranks: usize,
    given: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<String, Usage> {
    let ranks_here = variable(match launcher {
        Launcher::OpenMpi => "OMPI_COMM_WORLD_LOCAL_SIZE",
        Launcher::Mpich => "MPI_LOCALNRANKS",
        Launcher::Slurm => "SLURM_STEP_TASKS_PER_NODE",
        Launcher::Cray => "PMI_LOCAL_SIZE",
        _ => "LOCAL_WORLD_SIZE",
    });
    // With its PMI-2 plugin, srun passes for MPICH's launcher.
    let of_srun = || variable("SLURM_STEP_TASKS_PER_NODE").filter(|_| launcher == Launcher::Mpich);
    let is_srun = launcher == Launcher::Slurm || (ranks_here.is_none() && of_srun().is_some());
    let is_spread = ranks_here.or_else(of_srun).is_some_and(|here| here != ranks.to_string());
    let is_loopback = |host: &str| {
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    match given.filter(|host| !host.is_empty()) {
        // Several torchruns may share one machine.
        Some(host) if !is_spread || !is_loopback(&host) || launcher == Launcher::Torchrun => {
            Ok(host)
        }
        None if !is_spread => Ok("127.0.0.1".into()),
        _ => {
            let listed = variable("SLURM_STEP_NODELIST").filter(|_| is_srun);
            listed.as_deref().and_then(first_listed).ok_or_else(|| {
                Usage(format!(
                    "{launcher} started ranks on several hosts, which cannot meet on 127.0.0.1: \
                     give the address of rank 0's host with --master-ip or MASTER_ADDR"
                ))
            })
        }
    }
}

/// The first of Slurm's list of hosts, such as `gpu[07-09,12],cpu1`.
fn first_listed(list: &str) -> Option<String> {
    let (mut name, mut rest) = (String::new(), list);
    while let Some(at) = rest.find(['[', ',']).filter(|&at| rest[at..].starts_with('[')) {
        let (numbers, after) = rest[at + 1..].split_once(']')?;
        name.extend([&rest[..at], numbers.split([',', '-']).next()?]);
        rest = after;
    }
    name += rest.split(',').next()?;
    (!name.is_empty()).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(launcher: Launcher, given: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        first_host(launcher, 4, given.map(String::from), variable).ok()
    }

    #[test]
    fn srun_names_the_first_host() {
        let lists =
            [("gpu[07-09,12],cpu1", "gpu07"), ("a,b[1-2]", "a"), ("r[1,3]-n[02-04]", "r1-n02")];
        for (list, first) in lists {
            let variables = [("SLURM_STEP_TASKS_PER_NODE", "2(x2)"), ("SLURM_STEP_NODELIST", list)];
            for launcher in [Launcher::Slurm, Launcher::Mpich] {
                assert_eq!(host(launcher, None, &variables).as_deref(), Some(first));
            }
        }
    }

    #[test]
    fn ranks_on_several_hosts_never_meet_on_loopback() {
        for (launcher, name) in [
            (Launcher::OpenMpi, "OMPI_COMM_WORLD_LOCAL_SIZE"),
            (Launcher::Mpich, "MPI_LOCALNRANKS"),
        ] {
            assert_eq!(host(launcher, None, &[(name, "4")]).as_deref(), Some("127.0.0.1"));
            assert_eq!(host(launcher, Some("first"), &[(name, "2")]).as_deref(), Some("first"));
            for given in [None, Some("127.0.0.1"), Some("localhost")] {
                assert_eq!(host(launcher, given, &[(name, "2")]), None);
            }
        }
    }
}
