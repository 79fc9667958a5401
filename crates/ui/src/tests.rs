//! The library on files that come, go and change. python/tests/browser tests the page.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rankwise_analysis::tables::TableKind;
use rankwise_analysis::{Options, Progress};
use rankwise_schema::BenchResults;
use serde_json::{Value, json};

use crate::answers::{Part, parts_of};
use crate::saved::SavedTable;
use crate::{Error, Library};

fn open(path: &Path) -> Result<Library, Error> {
    Library::open(&[path], &Options::default(), &Progress::default())
}

/// One step of one of two ranks, with an all-reduce. Later steps come an hour later.
fn write_trace(path: &Path, rank: u32, step: u64) {
    write_trace_at(path, rank, step, step);
}

fn write_trace_at(path: &Path, rank: u32, step: u64, hour: u64) {
    let event = |name: &str, tid: u32, after: u64, dur: u64| {
        let ts = 3_600_000_000 * hour + after;
        json!({ "ph": "X", "cat": "user_annotation", "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur })
    };
    let trace = json!({
        "distributedInfo": { "backend": "gloo", "rank": rank, "world_size": 2 },
        "traceEvents": [event(&format!("ProfilerStep#{step}"), 1, 0, 900), event("gloo:all_reduce", 2, 100, 500)],
    });
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, trace.to_string()).unwrap();
}

/// All that the page is told, but for the runs' names.
fn contents(library: &Library) -> Value {
    let runs = library.runs().into_iter().map(|view| {
        json!([view.run.folder, view.summary(), view.table("collectives", None).unwrap()])
    });
    json!([runs.collect::<Vec<_>>(), library.unreadable, library.benchmarks])
}

#[test]
fn following_changes_gives_what_opening_gives_and_leaves_other_runs_alone() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    write_trace(&at("a/job/0.json"), 0, 1);
    write_trace(&at("a/job/1.json"), 1, 1);
    let mut library = open(folder.path()).unwrap();
    let first_events = library.runs()[0].timeline(0).unwrap();

    let results = serde_json::to_vec(&BenchResults::default()).unwrap();
    let changes: [&dyn Fn(); 10] = [
        &|| write_trace(&at("a/job/later0.json"), 0, 2),
        &|| fs::write(at("a/job/later1.json"), "{\"traceEv").unwrap(),
        &|| write_trace(&at("a/job/later1.json"), 1, 2),
        &|| write_trace(&at("b/job/host0/0.json"), 0, 30),
        &|| write_trace(&at("b/job/host1/1.json"), 1, 30),
        &|| fs::write(at("broken.json"), "").unwrap(),
        &|| fs::write(at("results.json"), &results).unwrap(),
        &|| write_trace(&at("b/job/host1/1.json.gz"), 1, 30),
        &|| fs::remove_file(at("b/job/host1/1.json")).unwrap(),
        &|| fs::remove_dir_all(at("b")).unwrap(),
    ];
    for (number, change) in changes.iter().enumerate() {
        change();
        library = library.reopened().unwrap();
        assert_eq!(contents(&library), contents(&open(folder.path()).unwrap()), "change {number}");
        assert!(Arc::ptr_eq(&first_events, &library.runs()[0].timeline(0).unwrap()));
    }
    let names: Vec<_> = library.runs().iter().map(|view| view.run.name.clone()).collect();
    assert_eq!(names, ["a/job", "a/job/steps 2"]);

    write_trace(&at(".ipynb_checkpoints/0.json"), 0, 1);
    fs::write(at("train.log"), "loss 0.1").unwrap();
    assert!(library.reopened().is_none());
}

#[test]
fn a_replaced_archive_is_read_again() {
    for packing in ["tar cf", "tar czf", "python3 -m zipfile -c"] {
        let folder = tempfile::tempdir().unwrap();
        let archive = folder.path().join("packed");
        let pack = |step| {
            write_trace(&folder.path().join("job/0.json"), 0, step);
            let mut shell = Command::new("sh");
            shell.arg("-c").arg(format!("{packing} packed job && touch -d @{step} packed"));
            assert!(shell.current_dir(&folder).status().unwrap().success());
        };
        pack(1);
        let before = open(&archive).unwrap();
        assert!(before.reopened().is_none());
        // The trace keeps its name and its size.
        pack(2);
        let after = contents(&before.reopened().unwrap());
        assert!(after == contents(&open(&archive).unwrap()) && after != contents(&before));
    }
}

#[test]
fn a_watched_jobs_lines_read_the_same_however_they_were_saved() {
    let start = json!({"schema": 1, "kind": "start", "rank": 0, "job": "job", "ranks": 1});
    let step = |step| json!({"schema": 1, "kind": "step", "rank": 0, "step": step, "step_us": 5});
    let read = |saving: &str| {
        let folder = tempfile::tempdir().unwrap();
        let text = format!("{start}\n{}\n{}\n", step(1), step(2));
        fs::write(folder.path().join("rank0.jsonl"), text).unwrap();
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("{saving} rank0.jsonl")).current_dir(&folder);
        assert!(shell.status().unwrap().success());
        open(folder.path()).unwrap().others.current().watched("job", 0..=9).unwrap()
    };
    let clean = read("true");
    assert_eq!(clean["steps_in_window"], 2);
    let compressing = ["gzip", "gzip --suffix .1", "gzip rank0.jsonl && mv rank0.jsonl.gz"];
    let editing = ["sed -i 's/$/\r/'", "sed -i '1s/^/\u{feff}/'", "sed -i G"];
    for saving in compressing.into_iter().chain(editing) {
        assert_eq!(read(saving), clean, "{saving}");
    }
}

#[test]
fn a_restarted_jobs_ranks_do_not_stay_with_a_stale_file() {
    let folder = tempfile::tempdir().unwrap();
    write_trace_at(&folder.path().join("crashed0.json"), 0, 1, 1);
    let mut library = open(folder.path()).unwrap();
    for rank in [1, 0] {
        write_trace_at(&folder.path().join(format!("restarted{rank}.json")), rank, 1, 2);
        library = library.reopened().unwrap();
        assert_eq!(contents(&library), contents(&open(folder.path()).unwrap()), "rank {rank}");
    }
}

#[test]
fn dropped_events_are_read_again_unless_their_file_has_changed() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.json");
    write_trace(&trace, 0, 1);
    let mut library = open(&trace).unwrap();
    let kept = library.runs()[0].timeline(0).unwrap();

    library.cache = Arc::default();
    let read_again = library.runs()[0].timeline(0).unwrap();
    assert!(!Arc::ptr_eq(&kept, &read_again) && kept.profile.trace == read_again.profile.trace);

    library.cache = Arc::default();
    write_trace(&trace, 0, 2);
    assert!(matches!(library.runs()[0].timeline(0), Err(Error::Changed(_))));
}

#[test]
fn a_collective_is_linked_without_reading_the_other_ranks() {
    let folder = tempfile::tempdir().unwrap();
    write_trace(&folder.path().join("0.json"), 0, 1);
    write_trace(&folder.path().join("1.json"), 1, 1);
    let mut library = open(folder.path()).unwrap();
    library.cache = Arc::default();
    fs::remove_file(folder.path().join("1.json")).unwrap();

    let view = library.runs()[0];
    let Part { index, event, .. } = parts_of(&view.run.collectives[0]).next().unwrap();
    let details = view.event(index, event.key(&view.timeline(index).unwrap().profile)).unwrap();
    let link = &details["links"][0];
    assert_eq!((&link["index"], &link["name"]), (&json!(1), &json!("gloo:all_reduce")));
}

#[test]
fn results_of_a_later_release_are_refused_as_such() {
    let folder = tempfile::tempdir().unwrap();
    let results = folder.path().join("results.json");
    fs::write(&results, r#"{"schema": 99, "rows": []}"#).unwrap();
    assert!(open(&results).unwrap_err().to_string().contains("upgrade Rankwise"));
    write_trace(&folder.path().join("0.json"), 0, 1);
    assert!(open(folder.path()).unwrap().unreadable[0].contains("upgrade Rankwise"));
}

#[test]
fn the_baseline_curve_has_only_rows_that_a_job_can_be_compared_with() {
    let row = |collective: &str, op: &str| {
        json!({
            "collective": collective, "op": op, "ranks": 2, "bytes": 8, "p50_us": 1, "p75_us": 1,
            "p95_us": 1, "min_us": 1, "max_us": 1, "algbw_gbps": 2, "busbw_gbps": 3.0,
        })
    };
    let rows = [row("all_reduce", "adasum"), row("reduce_scatter_base", "sum")];
    let results = json!({ "schema": 1, "rows": rows }).to_string();
    let mut library = Library::default();
    library.options.baseline = Some(BenchResults::from_json(results.as_bytes()).unwrap());
    let expected = json!([{ "op": "reduce_scatter", "bytes": 8, "busbw_gbps": 3.0 }]);
    assert_eq!(library.catalog()["baseline"], expected);
}

#[test]
fn a_benchmarks_log_is_shown_by_name_or_from_a_folder_without_traces() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("slurm-1.out");
    let mut library = open(folder.path()).unwrap();
    fs::write(&log, "world_size: 2\nCOMMS-RES-reduce-float32 8 2 5 5 5 5 5 0 0 0").unwrap();
    library = library.reopened().unwrap();
    for library in [library, open(&log).unwrap()] {
        assert_eq!(library.catalog()["benchmarks"][0]["results"]["rows"][0]["p50_us"], 5.0);
    }
}

#[test]
fn a_file_that_should_be_a_trace_is_named_whatever_is_wrong_with_it() {
    let folder = tempfile::tempdir().unwrap();
    write_trace(&folder.path().join("0.json"), 0, 1);
    let broken =
        [("1.json", "\0\0\0"), ("2.json.gz", "<Error>"), ("3.pt.trace.json", "{\"a\": 1}")];
    let others = [("config.json", "{\"a\": 1}"), ("train.log.gz", "loss 0.1")];
    for (name, content) in broken.iter().chain(&others) {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let unreadable = open(folder.path()).unwrap().unreadable;
    assert_eq!(unreadable.len(), broken.len(), "{unreadable:?}");
    assert!(broken.iter().zip(unreadable).all(|((name, _), message)| message.contains(name)));
}

#[test]
fn a_saved_table_that_is_too_large_holds_whole_ranks_and_says_which() {
    let folder = tempfile::tempdir().unwrap();
    write_trace(&folder.path().join("0.json"), 0, 1);
    write_trace(&folder.path().join("1.json"), 1, 1);
    let library = open(folder.path()).unwrap();
    let view = library.runs()[0];
    let save = |name, bytes| {
        let saved = SavedTable::new(&view, TableKind::named(name).unwrap(), bytes);
        (saved.table, saved.last_rank)
    };
    for name in ["steps", "lateness"] {
        let (of_first, whole) =
            (view.table(name, Some(0)).unwrap(), view.table(name, None).unwrap());
        assert_eq!((of_first.rows.len(), whole.rows.len()), (1, 2));
        assert_eq!(save(name, 10), (of_first, Some(0)));
        assert_eq!(save(name, 10_000), (whole, None));
    }
    assert_eq!(save("collectives", 10), (view.table("collectives", None).unwrap(), None));
}

#[test]
fn a_diff_opens_across_the_given_paths_then_across_folders_then_across_windows() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for (job, step) in [("x/a", 1), ("x/a", 2), ("x/b", 3), ("x/b", 4), ("y/c", 5)] {
        for rank in 0..2 {
            write_trace(&at(&format!("{job}/{step}.{rank}.json")), rank, step);
        }
    }
    let opening_diff = |paths: &[&str]| {
        let paths: Vec<_> = paths.iter().map(|path| at(path)).collect();
        let library = Library::open(&paths, &Options::default(), &Progress::default());
        let catalog = library.unwrap().catalog();
        let mut runs = catalog["runs"].as_array().unwrap().iter();
        runs.find(|run| run["name"] == catalog["opening"]).unwrap()["usual_diff"].clone()
    };
    assert_eq!(opening_diff(&["y", "x"]), json!(["c", "b/steps 4"]));
    assert_eq!(opening_diff(&["x"]), json!(["a/steps 2", "b/steps 4"]));
    assert_eq!(opening_diff(&["x/a"]), json!(["a/steps 1", "a/steps 2"]));
    assert_eq!(opening_diff(&["y"]), Value::Null);
}
