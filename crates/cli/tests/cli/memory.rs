//! `rankwise memory`, and commands that are given each other's files.

use std::fs;
use std::path::Path;

use rankwise_testing::needs;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{REPOSITORY, run_in};

/// A folder with the snapshots of ranks that ran out of memory, each with 30 lines.
fn job(ranks: u64) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for rank in 0..ranks {
        let blocks = (0..30).map(|line| {
            let frames = json!([{"filename": "=\x1b[2Jmodel.py", "line": line, "name": "forward"}]);
            let size = (1 + rank) << 24;
            json!({"size": size, "requested_size": size, "state": "active_allocated", "frames": frames})
        });
        let snapshot = json!({
            "segments": [{"total_size": (30 * (1 + rank)) << 24, "blocks": blocks.collect::<Value>()}],
            "device_traces": [[{"action": "oom", "size": 1 << 24, "device_free": (rank % 2) << 30}]],
        });
        fs::write(folder.path().join(format!("rank{rank}.json")), snapshot.to_string()).unwrap();
    }
    folder
}

#[test]
fn the_summary_fits_a_screen_and_names_stay_text() {
    let folder = job(40);
    fs::copy(folder.path().join("rank9.json"), folder.path().join(".later")).unwrap();
    for (paths, expected) in [
        ("rank0.json", "The device was full"),
        (".", "40 devices"),
        ("rank0.json .later", "+4.53 GB"),
    ] {
        let out = run_in(&folder, &format!("memory {paths}")).out;
        assert!(out.contains(expected) && out.contains("[2Jmodel.py"), "{out}");
        assert!(out.lines().count() <= 40 && !out.contains('\x1b'), "{out}");
        assert!(out.lines().all(|line| line.chars().count() <= 100), "{out}");
    }
}

#[test]
fn json_and_tables_have_the_promised_form() {
    let folder = job(3);
    let json: Value = serde_json::from_str(&run_in(&folder, "memory . --json").out).unwrap();
    let first = &json["ranks"][0];
    let fields = ["reserved_bytes", "allocated_bytes", "peak_allocated_bytes", "failed_bytes"];
    assert_eq!(
        json!(fields.map(|field| &first[field])),
        json!([30 << 24, 30 << 24, 30 << 24, 1 << 24])
    );
    assert_eq!(json["schema"], 1);

    let csv = run_in(&folder, "memory . --rank 1 --table lines --format csv --limit 2").out;
    assert!(csv.starts_with("snapshot,rank,device,stack,location,"), "{csv}");
    assert!(csv.lines().skip(1).all(|row| row.starts_with("rank 1,1,0,'=")), "{csv}");
    assert_eq!(csv.lines().count(), 3);
    for wrong in ["--format csv", "--rank 7", "--table lines --sort nothing", "--table nothing"] {
        assert_eq!(run_in(&folder, &format!("memory . {wrong}")).status, 2, "{wrong}");
    }
}

fn assert_redirects(folder: impl AsRef<Path>, path: &str, right: &str) {
    for command in ["analyze", "memory"].into_iter().filter(|&command| command != right) {
        let ended = run_in(&folder, &format!("{command} {path}"));
        assert_eq!(ended.status, 1, "{command} {path}");
        assert!(ended.err.contains(&format!("run `rankwise {right} {path}`")), "{}", ended.err);
    }
}

#[test]
fn json_files_of_another_command_are_named_as_such() {
    let folder = job(1);
    assert_redirects(&folder, ".", "memory");
    assert_redirects(&folder, "rank0.json", "memory");
    let dump = json!({"entries": [{"profiling_name": "nccl:all_reduce"}], "version": "2.10"});
    fs::write(folder.path().join("rank0.json"), dump.to_string()).unwrap();
    assert_redirects(&folder, ".", "hang");
    assert_redirects(REPOSITORY, "examples/balanced", "analyze");
}

#[test]
#[needs(corpus)]
fn pickles_of_another_command_are_named_as_such() {
    let formats = Path::new(&std::env::var_os("RANKWISE_CORPUS").unwrap()).join("formats");
    assert_redirects(&formats, "memory", "memory");
    assert_redirects(&formats, "memory/memory_snapshot.pickle", "memory");
    assert_redirects(&formats, "hangs/held-gil", "hang");
    assert_redirects(&formats, "hangs/held-gil/_dump_9", "hang");
}

#[test]
fn a_comparison_says_whether_the_findings_are_gone() {
    for (first, second, are_gone) in [("before", "after", true), ("after", "before", false)] {
        let examples = Path::new(REPOSITORY).join("examples/out-of-memory");
        let out = run_in(examples, &format!("memory {first} {second}")).out;
        assert!(out.contains("ran out of memory"), "{out}");
        assert_eq!(out.contains("none is left after it"), are_gone, "{out}");
    }
}
