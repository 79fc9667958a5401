//! `rankwise replay` on each kind of input.

use std::{env, fs};

use rankwise_testing::needs;
use serde_json::{Value, json};

use super::{Ended, run};

/// Replays with no wrong element, and returns the number of calls.
#[track_caller]
fn replayed(arguments: &str) -> (u64, Ended) {
    let ended = run(&format!("rankwise replay {arguments} --passes 1 --json")).with(0);
    assert!(ended.column("wrong").as_array().unwrap().iter().all(|wrong| wrong == 0));
    (ended.column("calls").as_array().unwrap().iter().filter_map(Value::as_u64).sum(), ended)
}

fn assert_replays_every_call(job: &str) {
    let report = run(&format!("rankwise analyze {job} --json")).with(0).json();
    let (calls, ended) = replayed(job);
    assert_eq!(calls as usize, report["runs"][0]["collectives"].as_array().unwrap().len(), "{job}");
    assert!(ended.column("recorded_us")[0].as_f64().unwrap() > 0.0);
}

#[test]
fn recorded_jobs_replay_every_call() {
    assert_replays_every_call("examples/slow-loader");
    assert_replays_every_call("crates/analysis/tests/jobs/every-call");
    assert_replays_every_call("crates/analysis/tests/jobs/mesh");
}

#[test]
fn of_several_runs_it_takes_the_one_that_the_summary_describes() {
    let folder = tempfile::tempdir().unwrap();
    let logs = folder.path().display();
    for [job, part] in [["a", "b"], ["b", "a"]] {
        run(&format!("rm -rf {logs}/a {logs}/b")).with(0);
        run(&format!("cp -r examples/balanced {logs}/{job}")).with(0);
        run(&format!("cp -r examples/slow-loader {logs}/{part}")).with(0);
        fs::remove_file(format!("{logs}/{part}/rank3.pt.trace.json.gz")).unwrap();
        let listed = run(&format!("rankwise replay {logs} --list")).with(0);
        assert!(listed.err.contains(&format!("2 runs, and this is {job};")), "{}", listed.err);
    }
}

#[test]
fn a_barrier_is_listed_without_a_type() {
    let listed = run("rankwise replay crates/analysis/tests/jobs/every-call --list --format csv");
    assert!(listed.with(0).out.contains("\nbarrier,,"));
}

#[needs(corpus)]
#[test]
fn the_corpus_replays_every_call() {
    let corpus = env::var("RANKWISE_CORPUS").expect("RANKWISE_CORPUS is not set");
    for job in ["dlrm8-nccl", "ddp4-slow-loader", "ddp2-stacks", "fsdp2-balanced"] {
        assert_replays_every_call(&format!("{corpus}/traces/jobs/{job}"));
    }
}

#[test]
fn a_saved_schedule_holds_nothing_of_the_model_and_runs_on_fewer_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("schedule.json").display().to_string();
    assert_eq!(
        run(&format!("rankwise replay examples/balanced --save-schedule {saved}")).with(0).out,
        ""
    );
    let text = fs::read_to_string(&saved).unwrap();
    assert!(text.len() < 10_000 && !text.contains("aten") && !text.contains("balanced"), "{text}");

    let listed = run(&format!("rankwise replay {saved} --list")).with(0).out;
    let (calls, ended) = replayed(&format!("{saved} --np 2"));
    assert!(listed.starts_with(&format!("{calls} calls on 4 ranks")), "{listed}");
    assert!(ended.column("ranks")[0] == 2 && ended.err.contains("first 2 of the job's 4 ranks"));
    assert_eq!(ended.column("recorded_ranks")[0], 4);
    let cut = run(&format!("rankwise replay {saved} --np 2 --passes 1")).with(0).out;
    assert!(
        cut.contains("ms on 4") && cut.contains(" n/a ") && cut.contains("more ranks"),
        "{cut}"
    );
    run(&format!("rankwise replay {saved} --save {saved}")).with(2);
    run(&format!("rankwise replay {saved} --np 5")).with(2);
    let table = run(&format!("rankwise replay {saved} --first 2 --gaps --passes 1")).with(0).out;
    assert!(table.contains("recorded  replayed") && table.contains("2 calls took"), "{table}");
}

#[test]
fn an_unreadable_input_is_named_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input.json");
    for text in ["", "words", r#"{"schema": 1}"#, r#"[{"comms": 1}]"#] {
        fs::write(&path, text).unwrap();
        let refused = run(&format!("rankwise replay {}", path.display())).with(1);
        assert_eq!(refused.err.matches("input.json").count(), 1, "{}", refused.err);
    }
}

#[test]
fn params_files_replay_unless_they_would_deadlock() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    let entry = |name| json!({"comms": name, "in_msg_size": 8, "out_msg_size": 8, "dtype": "long"});
    let write = |name, entries: Value| fs::write(folder.path().join(name), entries.to_string());
    write("0.json", json!([entry("all_reduce"), entry("all_to_all")])).unwrap();
    write("1.json", json!([entry("all_reduce"), entry("all_to_all")])).unwrap();
    assert_eq!(replayed(&format!("{path}")).1.column("bytes"), json!([64, 64]));
    assert_eq!(replayed(&format!("{path}/0.json --np 3")).1.column("ranks"), json!([3, 3]));
    for (names, calls) in [("all", 2), ("all_to_allv,wait", 1), ("alltoall_base,AllReduce", 2)] {
        let listed = run(&format!("rankwise replay {path} --dry-run --json --allow-ops {names}"));
        assert_eq!(listed.with(0).json()["calls"].as_array().unwrap().len(), calls, "{names}");
    }
    run(&format!("rankwise replay {path} --only all_reduse")).with(2);

    write("1.json", json!([entry("all_reduce")])).unwrap();
    let refused = run(&format!("rankwise replay {path}")).with(1);
    assert!(refused.out.is_empty() && refused.err.contains("would deadlock"), "{}", refused.err);
}
