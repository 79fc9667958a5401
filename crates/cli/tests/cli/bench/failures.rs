//! Runs that end badly keep their rows.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use rankwise_testing::needs;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Ended, bench, command, run};

fn ranks_of(supervisor: &Child) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", supervisor.id())).unwrap();
    let children = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("children")).ok();
    let ranks: String = threads.filter_map(|thread| children(thread.ok()?)).collect();
    ranks.split_whitespace().map(String::from).collect()
}

fn send(signal: Signal, pid: &str) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

/// Sends a signal, once two rows are out, to a rank or else to the command itself.
fn signalled(signal: Signal, rank: Option<usize>, flags: &str) -> (Ended, serde_json::Value) {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("rows.json");
    let line = format!("rankwise bench --np 2 --b 8 --e 8k --sb 8 --format param {flags} --save");
    let mut child =
        command(&line).arg(&saved).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("\tCOMMS-RES             16")));

    send(signal, &rank.map_or(child.id().to_string(), |rank| ranks_of(&child).remove(rank)));

    lines.for_each(drop);
    let ended = Ended::from(child.wait_with_output().unwrap()).with(1);
    let results: serde_json::Value = serde_json::from_slice(&fs::read(saved).unwrap()).unwrap();
    assert_eq!(results["rows"][1]["bytes"], 16);
    (ended, results)
}

#[test]
fn a_killed_rank_is_named() {
    for rank in [0, 1] {
        let (ended, results) = signalled(Signal::KILL, Some(rank), "");
        assert!(ended.err.contains(&format!("rank {rank} failed with signal: 9")), "{}", ended.err);
        assert!(results["error"].is_string());
    }
}

#[test]
fn a_frozen_rank_is_named_at_the_timeout() {
    let (ended, _) = signalled(Signal::STOP, Some(0), "--timeout 5");
    assert!(ended.err.contains("waiting for rank 0"), "{}", ended.err);
}

#[test]
fn the_timeout_holds_for_a_rank_that_is_stopped_as_it_starts() {
    // The sweep is endless, so only the timeout can end it. All cases wait at the same time.
    let jobs = [(1, 0), (2, 0), (2, 1)].map(|(ranks, stopped)| {
        let mut line = command(&format!("rankwise bench --np {ranks} --timeout 1 -N 0 --ss 8"));
        let job = line.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let rank = std::iter::repeat_with(|| ranks_of(&job)).find(|ranks| ranks.len() > stopped);
        send(Signal::STOP, &rank.unwrap()[stopped]);
        job
    });
    for job in jobs {
        let reason = Ended::from(job.wait_with_output().unwrap()).with(1).err;
        assert!(reason.contains("the timeout of 1s") || reason.contains("after 1s"), "{reason}");
    }
}

#[needs(openmpi)]
#[test]
fn the_timeout_holds_for_a_rank_that_never_starts_mpi() {
    let mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe";
    let ended = run(&format!("{mpirun} -np 1 rankwise bench --backend mpi -T 1 : -np 1 sleep 600"));
    assert!(ended.status != 0 && ended.err.contains("had started MPI after 1s"), "{}", ended.err);
}

#[test]
fn an_interrupted_run_keeps_its_rows() {
    let (_, results) = signalled(Signal::TERM, None, "");
    assert_eq!(results["error"], "stopped by signal 15");
}

#[test]
fn a_baseline_passes_or_fails_by_its_times() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("baseline.json");
    let flags = "--np 2 --ss 1M --json";
    let mut saved = bench(flags).json();
    let mut against = |p50_us: f64, schema: u32| {
        (saved["rows"][0]["p50_us"], saved["schema"]) = (json!(p50_us), json!(schema));
        fs::write(&path, saved.to_string()).unwrap();
        run(&format!("rankwise bench --n 2 {flags} --recheck 0 --baseline {}", path.display()))
    };
    assert_eq!(against(1e9, 1).with(0).json()["regressions"], json!([]));
    let failed = against(0.5, 1).with(1);
    assert!(failed.err.contains("at 1048576 B takes") && failed.column("wrong") == json!([0]));
    assert!(failed.err.contains("1 of 1 stayed slow"), "{}", failed.err);
    assert!(against(1e9, 2).with(1).err.contains("upgrade Rankwise"));
}
