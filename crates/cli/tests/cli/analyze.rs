//! `rankwise analyze` and `rankwise diff`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::command::{REPOSITORY, json_of, output, run_in};

#[test]
fn the_summary_fits_a_screen() {
    let folder = tempdir().unwrap();
    for rank in 0..8 {
        fs::write(folder.path().join(format!("{rank}.json")), crowded_gpu_trace(rank)).unwrap();
    }
    for summary in [output("analyze examples/slow-loader"), run_in(&folder, "analyze .").out] {
        assert!(summary.contains("1. ") && summary.contains("Top operators"), "{summary}");
        assert!(summary.lines().count() <= 40, "{summary}");
        assert!(summary.lines().all(|line| line.chars().count() <= 100), "{summary}");
    }
}

/// A step with a slow loader, an idle device, exposed communication, and many operators and kernels.
fn crowded_gpu_trace(rank: u32) -> String {
    let event = |category: &str, name: &str, ts: u32, dur: u32, correlation: u32| {
        let args = json!({"correlation": correlation});
        json!({"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 1, "ts": ts, "dur": dur, "args": args})
    };
    let mut events = vec![
        event("user_annotation", "ProfilerStep#1", 1, 12_000, 0),
        event("user_annotation", "enumerate(DataLoader)#next", 2, 1_900, 0),
    ];
    for index in 2..10 {
        let (at, name) = (1000 * index, format!("work{index}"));
        let (kernel, dur) =
            if index == 9 { ("ncclKernel_AllReduce", 2_900) } else { (&*name, 100) };
        events.extend([
            event("cpu_op", &name, at, 50, 0),
            event("cuda_runtime", "cudaLaunchKernel", at + 1, 20, index),
            event("kernel", kernel, at + 30, dur, index),
        ]);
    }
    json!({"distributedInfo": {"rank": rank, "world_size": 8}, "traceEvents": events}).to_string()
}

#[test]
fn json_has_the_promised_fields() {
    let report = json_of("analyze examples/slow-loader --json");
    assert_eq!((&report["schema"], &report["runs"][0]["name"]), (&json!(1), &json!("slow-loader")));
    let rank = &report["runs"][0]["ranks"][2];
    assert_eq!(rank["source"], "examples/slow-loader/rank2.pt.trace.json.gz");
    assert_eq!(
        (&rank["communication_libraries"], &rank["parallelism"]),
        (&json!(["gloo"]), &json!(["ddp"]))
    );
    let device =
        json!({"events": 0, "busy_us": 0.0, "communication_us": 0.0, "unattributed_us": 0.0});
    assert_eq!(rank["device"].to_string(), device.to_string());
    assert!(rank["steps"][0]["breakdown"]["data_loader_us"].as_f64().unwrap() > 80_000.0);
}

#[test]
fn a_table_is_filtered_sorted_and_cut() {
    let table = json_of(
        "analyze examples/slow-loader --table steps --rank 1-2 --step 3,5 --sort data-loader -n 3 --json",
    );
    let rows = table["rows"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| row["rank"].as_u64().unwrap()).collect::<Vec<_>>(), [2, 2, 1]);
    assert!(rows.iter().all(|row| row["step"] == "3" || row["step"] == "5"));
}

#[test]
fn names_from_a_trace_stay_text() {
    let folder = tempdir().unwrap();
    let event = json!({"ph": "X", "cat": "cpu_op", "name": "=cmd()\u{1b}[2J", "pid": 1, "tid": 1, "ts": 5, "dur": 8});
    fs::write(folder.path().join("t.json"), json!({"traceEvents": [event]}).to_string()).unwrap();
    for line in ["analyze t.json", "analyze t.json --table operators"] {
        assert!(run_in(&folder, line).out.contains(r"=cmd()\u{1b}[2J"));
    }
    let csv = run_in(&folder, "analyze t.json --table operators --format csv").out;
    assert_eq!(csv.lines().nth(1), Some(r"t,0,'=cmd()\u{1b}[2J,1,8.0,8.0,0.0,0.0"));
}

#[test]
fn other_files_get_a_note_on_standard_error() {
    let folder = tempdir().unwrap();
    fs::copy(
        Path::new(REPOSITORY).join("examples/balanced/rank0.pt.trace.json.gz"),
        folder.path().join("a.json"),
    )
    .unwrap();
    fs::write(folder.path().join("config.json"), "{}").unwrap();
    let outcome = run_in(&folder, "analyze . --json");
    assert!(
        outcome.status == 0 && outcome.err.contains("note: skipped ./config.json"),
        "{}",
        outcome.err
    );
    assert!(serde_json::from_str::<Value>(&outcome.out).is_ok());
}

#[test]
fn failures_say_what_is_wrong_and_exit_as_documented() {
    for (line, status, message) in [
        ("analyze nowhere", 1, "nowhere: No such file"),
        ("analyze LICENSE", 1, "LICENSE: not a JSON trace"),
        ("analyze crates/schema", 1, "holds no PyTorch Profiler trace"),
        ("analyze examples/balanced --html nowhere/x.html", 1, "cannot write nowhere/x.html"),
        ("diff examples/balanced nowhere", 1, "nowhere: No such file"),
        ("analyze examples/balanced --rank 4", 2, "the highest 3"),
        ("analyze examples --run nothing", 2, "the runs are balanced, even-pipeline, slow-loader"),
        ("analyze examples/balanced --table steps --sort speed", 2, "the columns are"),
        ("analyze examples/balanced --step 900", 2, "the steps are"),
        ("analyze examples/balanced --step 900 --html nowhere/x.html", 2, "the steps are"),
        ("analyze examples/balanced --format csv", 2, "--table"),
        ("analyze examples/balanced --communication (", 2, "unclosed group"),
    ] {
        let outcome = run_in(REPOSITORY, line);
        assert!(
            outcome.status == status && outcome.err.contains(message) && outcome.out.is_empty(),
            "{line}: {}",
            outcome.err
        );
    }
}

#[test]
fn every_command_takes_the_same_formats() {
    for (command, headings) in [
        ("analyze examples/balanced --table clocks", "run,rank,offset_us,"),
        ("diff examples/balanced examples/balanced", "section,name,"),
        ("predict examples/balanced", "run,step,measured_us,predicted_us\nbalanced,3,"),
    ] {
        let printed = |flags| output(&format!("{command} {flags}"));
        assert!(printed("--format csv").starts_with(headings), "{command}");
        assert_eq!(printed("--format json"), printed("--json"));
        assert_eq!(printed("--format table"), printed(""));
    }
}

#[test]
fn a_run_does_not_differ_from_itself() {
    let diff = json_of("diff examples/balanced examples/balanced --json");
    let operators = diff["operators"].as_array().unwrap();
    assert!(
        !operators.is_empty() && operators.iter().all(|change| change["verdict"] == "negligible")
    );
}

#[test]
fn findings_and_stacks_are_shown_under_their_rows() {
    assert!(
        output("analyze examples/slow-loader --table findings").contains("\n        Rank 2 is")
    );
    let folder = tempdir().unwrap();
    let event = |category, name, ts, dur| json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur});
    let events =
        [event("python_function", "train.py(3): main", 5, 20), event("cpu_op", "aten::mm", 6, 8)];
    fs::write(folder.path().join("t.json"), json!({"traceEvents": events}).to_string()).unwrap();
    let table = run_in(&folder, "analyze t.json --table operators-by-stack").out;
    assert!(table.ends_with("aten::mm\n        train.py(3): main\n"), "{table}");
}

#[test]
fn a_baseline_splits_communication_in_the_summary() {
    let folder = tempdir().unwrap();
    let row = json!({"collective": "all_reduce", "op": "sum", "dtype": "float32", "ranks": 4, "bytes": 1 << 20,
        "p50_us": 90, "p75_us": 90, "p95_us": 90, "min_us": 90, "max_us": 90, "algbw_gbps": 11, "busbw_gbps": 17, "wrong": 0});
    fs::write(folder.path().join("bench.json"), json!({"schema": 1, "rows": [row]}).to_string())
        .unwrap();
    for rank in 0..4 {
        let name = format!("rank{rank}.pt.trace.json.gz");
        fs::copy(
            Path::new(REPOSITORY).join("examples/balanced").join(&name),
            folder.path().join(name),
        )
        .unwrap();
    }
    assert!(
        run_in(&folder, "analyze . --baseline bench.json")
            .out
            .contains("needed transfer  excess transfer")
    );
}

#[test]
fn text_describes_the_run_that_matters_and_scripts_get_every_run() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("a-worker.json"), crowded_gpu_trace(0)).unwrap();
    let front_end =
        json!([{"ph": "X", "cat": "cpu_op", "name": "aten::tokenize", "ts": 5, "dur": 90_000}]);
    fs::write(folder.path().join("z-front-end.json"), front_end.to_string()).unwrap();
    for line in ["analyze .", "analyze . --table operators", "predict ."] {
        let shown = run_in(&folder, line).out;
        assert!(shown.contains("work2") || shown.contains("a-worker"), "{shown}");
        assert!(!shown.contains("tokenize"), "{shown}");
    }
    let csv = run_in(&folder, "analyze . --table operators --format csv").out;
    assert!(csv.contains("work2") && csv.contains("tokenize"), "{csv}");
}
