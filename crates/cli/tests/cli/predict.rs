//! `rankwise predict`.

use serde_json::json;
use tempfile::tempdir;

use crate::command::{REPOSITORY, json_of, run_in};

fn gain_ms(flags: &str) -> f64 {
    let result = json_of(&format!("predict examples/slow-loader --json {flags}"));
    assert_eq!(result["schema"], 1);
    (result["measured_step_us"].as_f64().unwrap() - result["predicted_step_us"].as_f64().unwrap())
        / 1e3
}

#[test]
fn changes_act_alone_and_together() {
    assert!(gain_ms("").abs() < 0.001);
    // The job's slow rank loses 80 ms, and the operator `Work` is the 50 ms of its forward pass.
    assert!((gain_ms("--without-stragglers") - 80.0).abs() < 2.0);
    assert!((gain_ms("--speedup Work=2") - 25.0).abs() < 1.0);
    assert!((gain_ms("--without-stragglers --speedup Work=0.5") - 30.0).abs() < 2.0);
}

#[test]
fn a_baseline_sets_the_time_of_transfers() {
    let folder = tempdir().unwrap();
    let gain_at = |us: f64| {
        let row = |bytes: u64| {
            json!({"collective": "all_reduce", "op": "sum", "dtype": "float32", "ranks": 4, "bytes": bytes,
                   "p50_us": us, "p75_us": us, "p95_us": us, "min_us": us, "max_us": us,
                   "algbw_gbps": 1, "busbw_gbps": 1, "wrong": 0})
        };
        let path = folder.path().join("bench.json");
        std::fs::write(&path, json!({"schema": 1, "rows": [row(8), row(1 << 24)]}).to_string())
            .unwrap();
        gain_ms(&format!("--baseline {}", path.display()))
    };
    assert!((gain_at(0.001) - gain_ms("--network-speedup inf")).abs() < 0.1);
    assert!(gain_at(30_000.0) < -15.0);
}

#[test]
fn a_change_that_makes_no_sense_is_wrong_usage() {
    for (flags, reason) in [
        ("--speedup aten::nothing=2", "is called 'aten::nothing'"),
        ("--speedup forward", "NAME=FACTOR"),
        ("--speedup forward=0", "above 0"),
        ("--network-speedup=NaN", "above 0"),
    ] {
        let outcome = run_in(REPOSITORY, &format!("predict examples/balanced {flags}"));
        assert_eq!((outcome.status, outcome.out.as_str()), (2, ""), "{flags}");
        assert!(outcome.err.contains(reason), "{}", outcome.err);
    }
}

#[test]
fn steps_are_chosen_by_either_form_of_range() {
    for range in ["4-5", "4:5"] {
        let result = json_of(&format!("predict examples/balanced --json --step {range}"));
        let names: Vec<_> =
            result["steps"].as_array().unwrap().iter().map(|step| &step["name"]).collect();
        assert_eq!(names, ["4", "5"]);
    }
}

#[test]
fn a_run_may_be_given_as_several_paths() {
    let files = (0..4).map(|rank| format!("examples/slow-loader/rank{rank}.pt.trace.json.gz "));
    let [together, apart] = ["examples/slow-loader".to_owned(), files.collect()]
        .map(|paths| json_of(&format!("predict {paths} --fix data_loading --json")));
    assert_eq!(together, apart);
}
