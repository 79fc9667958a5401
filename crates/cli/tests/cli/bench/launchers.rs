//! Ranks that something else has started, on one host and on several.

use std::process::Stdio;

use rankwise_testing::needs;
use serde_json::json;

use super::{Ended, command, run};

const SWEEP: &str = "rankwise bench --collective all_reduce,incast --ss 1k --n 2 --json";

#[track_caller]
fn assert_one_job(ended: &Ended, backend: &str, ranks: usize) {
    assert_eq!(ended.json()["backend"], backend);
    assert_eq!(
        (ended.column("ranks"), ended.column("wrong")),
        (json!([ranks, ranks]), json!([0, 0]))
    );
}

#[test]
fn under_the_variables_of_torchrun_and_srun_only_rank_0_reports() {
    let job = std::process::id();
    let torchrun =
        format!("WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=job{job} MASTER_PORT=1 RANK");
    let srun = format!(
        "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 SLURM_JOB_ID={job} SLURM_STEP_ID=0 SLURM_PROCID"
    );
    for variables in [torchrun, srun] {
        let ranks = [0, 1].map(|rank| {
            command(&format!("env {variables}={rank} {SWEEP}"))
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        });
        let [first, second] =
            ranks.map(|rank| Ended::from(rank.wait_with_output().unwrap()).with(0));
        assert_one_job(&first, "shm", 2);
        assert_eq!(second.out, "");
        let conflict = run(&format!("env {variables}=0 {SWEEP} --np 3")).with(2);
        assert!(conflict.err.contains("leave out --np"));
    }
}

#[test]
fn slurms_only_task_starts_ranks_of_its_own() {
    let shell = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1";
    for plugin in ["", "PMIX_RANK=0", "PMI_RANK=0 PMI_SIZE=1"] {
        let ended = run(&format!("env {shell} {plugin} {SWEEP}")).with(0);
        assert!(ended.column("ranks")[0].as_u64() >= Some(2), "{plugin}");
    }
}

#[test]
fn a_launcher_that_does_not_state_the_size_is_refused() {
    for variable in ["PMI_RANK", "PMIX_RANK", "PALS_RANKID"] {
        let refused = run(&format!("env {variable}=1 {SWEEP}")).with(2);
        assert!(refused.out.is_empty() && refused.err.contains(variable), "{}", refused.err);
    }
    assert_one_job(&run(&format!("env PALS_RANKID=1 {SWEEP} --np 2")).with(0), "shm", 2);
}

#[needs(openmpi, mpich)]
#[test]
fn under_either_mpirun_on_either_backend() {
    for (mpirun, flags) in
        [("mpirun.openmpi", "--allow-run-as-root --oversubscribe"), ("mpirun.mpich", "")]
    {
        for backend in ["shm", "mpi"] {
            let ended = run(&format!("{mpirun} {flags} -np 2 {SWEEP} --backend {backend}"));
            assert_one_job(&ended.with(0), backend, 2);
        }
        let refused = run(&format!("{mpirun} {flags} -np 2 {SWEEP} --backend mpi --root 2"));
        assert!(refused.status != 0 && refused.err.contains("names rank 2"), "{}", refused.err);
    }
}

#[needs(openmpi)]
#[test]
fn the_mpi_backend_starts_its_own_ranks() {
    assert_one_job(&run(&format!("{SWEEP} --np 3 --backend mpi")).with(0), "mpi", 3);
    let paired = super::bench("--np 2 --backend mpi --pair --ss 1k --json");
    assert_eq!(paired.column("wrong"), json!([0]));
}

#[needs(openmpi, network_namespaces)]
#[test]
fn each_host_can_print_its_own_report() {
    let sweep = "rankwise bench --ss 8 --n 1 --format param --enable-local-report";
    let out = run(&format!("scripts/test-hosts openmpi 2,1 {sweep}")).with(0).out;
    assert_eq!(out.matches("collective=all_reduce").count(), 2, "{out}");
}

#[needs(openmpi, network_namespaces)]
#[test]
fn a_slowed_link_is_found_by_the_matrix_and_fails_the_baseline() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("healthy.json").display().to_string();
    let on_hosts = |network: &str, flags: &str| {
        let sweep = "rankwise bench --matrix --ss 1M --n 1 --w 0 --json";
        run(&format!("scripts/test-hosts {network} openmpi 1,1,1 {sweep} {flags}"))
    };
    let healthy = on_hosts("", &format!("--save {saved}")).with(0).json();
    assert_eq!(
        (&healthy["backend"], &healthy["hosts"][2]["name"]),
        (&json!("mixed"), &json!("host2"))
    );

    // A busy machine can make other links look slow too, but never this one look fast. With nine
    // busy processes on two cores, the others are still 25 times as wide.
    let slowed = on_hosts("--slow 0-2:40mbit", &format!("--baseline {saved} --recheck 0")).with(1);
    let matrix = &slowed.json()["matrix"];
    for [from, to] in [[0, 2], [2, 0]] {
        assert!(matrix["slow_links"].as_array().unwrap().contains(&json!([from, to])), "{matrix}");
        assert!(matrix["bandwidth_gbps"][from][to].as_f64().unwrap() < 0.0055);
        assert!(slowed.err.contains(&format!("the link from rank {from} to rank {to} carries")));
    }
}
