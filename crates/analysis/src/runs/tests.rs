use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::tempdir;

use crate::written_trace::WrittenTrace;
use crate::{Error, Options, Progress, Run, Source, Sources, analyze, analyze_sources};

const SECOND: i64 = 1_000_000;

fn window(trace: WrittenTrace, step: u32, at: i64) -> WrittenTrace {
    trace.step(step, at..at + 1000).operator("aten::mm", at..at + 10)
}

fn rank(rank: u32, world_size: u32, step: u32, at: i64) -> WrittenTrace {
    window(WrittenTrace::of_rank(rank, world_size), step, at)
}

/// Each run as its name and its ranks, such as `job [0, 1]`.
fn runs(path: &Path) -> Vec<String> {
    let runs = analyze(path, &Options::default()).unwrap().runs;
    runs.iter()
        .map(|run| {
            format!("{} {:?}", run.name, run.ranks.iter().map(|rank| rank.rank).collect::<Vec<_>>())
        })
        .collect()
}

#[test]
fn a_log_directory_has_a_run_per_job_and_window() {
    let logs = tempdir().unwrap();
    for (job, step, at) in [("a", 9, 0), ("a", 19, 1000), ("b", 9, 0)] {
        for number in 0..2 {
            rank(number, 2, step, at)
                .save(logs.path().join(format!("{job}/host{}.{step}.pt.trace.json", 1 - number)));
        }
    }
    assert_eq!(runs(logs.path()), ["a/steps 9 [0, 1]", "a/steps 19 [0, 1]", "b [0, 1]"]);
}

#[test]
fn a_job_whose_files_give_no_ranks_is_one_run_and_says_what_it_guessed() {
    let cases: [(&[&str], &[u32], Option<&str>); 5] = [
        (&["rank0/report", "rank1/report", "rank2/report"], &[0, 1, 2], None),
        (&["node0/report", "node1/report"], &[0, 1], Some("guessed_ranks")),
        (&["report_7000", "report_7001"], &[0, 1], Some("guessed_ranks")),
        (&["a_rank0", "a_rank1", "b_rank0", "b_rank1"], &[0, 1, 2, 3], Some("guessed_ranks")),
        (&["rank_0", "rank_1", "rank_3"], &[0, 1, 3], Some("missing_ranks")),
    ];
    for (names, ranks, warning) in cases {
        let job = tempdir().unwrap();
        for (at, name) in (0..).zip(names) {
            let trace = window(WrittenTrace::new(), 5, at).kernel("ncclKernel_AllReduce", at..500);
            trace.save(job.path().join(format!("{name}.json")));
        }
        let runs = analyze(job.path(), &Options::default()).unwrap().runs;
        let [run] = &runs[..] else { panic!("{names:?} gave {} runs", runs.len()) };
        assert_eq!(run.ranks.iter().map(|rank| rank.rank).collect::<Vec<_>>(), ranks);
        let of_ranks = |code| run.warnings.iter().any(|warning| warning.code == code);
        assert_eq!(
            ["guessed_ranks", "missing_ranks"].into_iter().find(|&it| of_ranks(it)),
            warning
        );
    }
}

#[test]
fn clocks_that_disagree_do_not_split_a_job() {
    let logs = tempdir().unwrap();
    for (number, at) in [(0, 0), (1, SECOND / 10), (2, -90 * SECOND)] {
        rank(number, 3, 5, at).save(logs.path().join(format!("job/{number}.json")));
    }
    assert_eq!(runs(&logs.path().join("job")), ["job [0, 1, 2]"]);
}

#[test]
fn unrelated_files_are_separate_runs() {
    let logs = tempdir().unwrap();
    let files = [
        ("first", rank(0, 8, 5, 0)),
        ("other-size", rank(1, 4, 5, 1)),
        ("other-steps", rank(2, 8, 50, 2)),
        ("alone", window(WrittenTrace::new(), 5, 3)),
        ("also-alone", window(WrittenTrace::new(), 5, 4)),
        ("next-month", rank(3, 8, 5, 30 * 86_400 * SECOND)),
    ];
    for (name, trace) in &files {
        trace.save(logs.path().join(format!("{name}.json")));
    }
    let expected = [
        "first [0]",
        "other-size [1]",
        "other-steps [2]",
        "alone [0]",
        "also-alone [0]",
        "next-month [3]",
    ];
    assert_eq!(runs(logs.path()), expected);
}

#[test]
fn a_job_with_a_rank_missing_does_not_take_one_from_its_rerun() {
    let logs = tempdir().unwrap();
    for (name, number, at) in
        [("old", 1, 0), ("new0", 0, 60 * SECOND), ("new1", 1, 60 * SECOND + 5)]
    {
        rank(number, 2, 5, at).save(logs.path().join(format!("job/{name}.json")));
    }
    assert_eq!(runs(logs.path()), ["old [1]", "job/steps 5 [0, 1]"]);
}

#[test]
fn one_host_has_one_clock() {
    for (at, expected) in [(SECOND / 10, 1), (20 * SECOND, 2)] {
        let logs = tempdir().unwrap();
        for (number, at) in [(0, 0), (1, at)] {
            rank(number, 2, 5, at)
                .header("host_name", "node".into())
                .save(logs.path().join(format!("{number}.json")));
        }
        assert_eq!(runs(logs.path()).len(), expected);
    }
}

#[test]
fn choosing_a_step_drops_the_windows_without_it() {
    let logs = tempdir().unwrap();
    for (step, at) in [(5, 0), (15, SECOND)] {
        rank(0, 1, step, at).save(logs.path().join(format!("step{step}.json")));
    }
    let report =
        analyze(logs.path(), &Options { steps: vec![4..=6], ..Options::default() }).unwrap();
    assert_eq!(report.runs.iter().map(|run| &run.name).collect::<Vec<_>>(), ["step5"]);
}

#[test]
fn ranks_may_have_a_folder_each() {
    let logs = tempdir().unwrap();
    for number in 0..2 {
        rank(number, 2, 5, 0).save(logs.path().join(format!("job/node{number}/trace.json")));
    }
    assert_eq!(runs(&logs.path().join("job")), ["job [0, 1]"]);
    assert_eq!(runs(logs.path()), ["job [0, 1]"]);
}

#[test]
fn hosts_may_have_a_folder_and_a_clock_each() {
    for place in ["node{host}/{rank}.json", "node{host}/rank{rank}/trace.json"] {
        let logs = tempdir().unwrap();
        for (number, host) in [(0, 0), (1, 0), (2, 1), (3, 1)] {
            let place = place.replace("{host}", &host.to_string());
            let place = place.replace("{rank}", &number.to_string());
            rank(number, 4, 5, host * 20 * SECOND).save(logs.path().join("job").join(place));
        }
        assert_eq!(runs(&logs.path().join("job")), ["job [0, 1, 2, 3]"], "{place}");
    }
}

#[test]
fn a_copy_of_one_rank_does_not_split_its_job() {
    for (copy, count) in [("1.json.gz", 1), ("1 (1).json", 2)] {
        let logs = tempdir().unwrap();
        for number in 0..4 {
            rank(number, 4, 5, 10 * i64::from(number))
                .save(logs.path().join(format!("{number}.json")));
        }
        rank(1, 4, 5, 10).save(logs.path().join(copy));
        let runs = runs(logs.path());
        assert!(runs.len() == count && runs[0].ends_with("[0, 1, 2, 3]"), "{runs:?}");
    }
}

#[test]
fn files_that_are_given_by_name_keep_it() {
    let logs = tempdir().unwrap();
    let paths = ["a/before.json", "b/after.json"].map(|name| logs.path().join(name));
    paths.iter().for_each(|path| rank(0, 1, 5, 0).save(path));
    assert_eq!(runs(&paths[0]), ["before [0]"]);
    let sources = Sources::find(&paths).unwrap();
    let (report, _) =
        analyze_sources(&sources, &Options::default(), &Progress::default(), |_, _| ()).unwrap();
    assert_eq!(
        report.runs.iter().map(|run| &run.name).collect::<Vec<_>>(),
        ["a/before", "b/after"]
    );
}

#[test]
fn files_without_a_rank_take_one_from_their_names() {
    for (names, expected) in [
        (["worker10", "worker9"], "job [0, 1]"),
        (["trace_rank-3", "trace_rank-12"], "job [3, 12]"),
    ] {
        let logs = tempdir().unwrap();
        for (at, name) in [0, SECOND / 10].into_iter().zip(names) {
            let trace =
                window(WrittenTrace::new(), 5, at).operator("nccl:all_reduce", at + 20..at + 30);
            trace.save(logs.path().join(format!("job/{name}.json")));
        }
        assert_eq!(runs(logs.path()), [expected]);
    }
}

#[test]
fn other_files_and_broken_ones_spoil_nothing() {
    let logs = tempdir().unwrap();
    let path = |name| logs.path().join(name);
    fs::write(path("notes.txt"), "notes").unwrap();
    fs::write(path("rank0_et.json"), r#"{"schema": "1.0.1", "nodes": []}"#).unwrap();
    assert!(matches!(analyze(logs.path(), &Options::default()), Err(Error::NoTraces(_))));
    assert!(matches!(analyze(path("notes.txt"), &Options::default()), Err(Error::Load(_))));
    fs::write(path("rank1.json"), "").unwrap();
    assert!(matches!(analyze(logs.path(), &Options::default()), Err(Error::Load(_))));

    rank(0, 2, 5, 0).save(path("rank0.json"));
    let report = analyze(logs.path(), &Options::default()).unwrap();
    assert_eq!(
        report.skipped.iter().map(|file| file.unreadable).collect::<Vec<_>>(),
        [false, false, true]
    );
    assert!(report.runs[0].warnings.iter().any(|warning| warning.code == "unreadable_file"));
}

#[test]
fn what_is_kept_lines_up_with_the_ranks() {
    let logs = tempdir().unwrap();
    for number in 0..12 {
        rank(number, 12, 5, 0).save(logs.path().join(format!("{number}.json")));
    }
    let progress = Progress::default();
    let keep = |_: &Source, profile: Option<crate::Profile>| {
        profile.unwrap().trace.info.distributed.rank.unwrap()
    };
    let sources = Sources::find(&[logs.path()]).unwrap();
    let (_, kept) = analyze_sources(&sources, &Options::default(), &progress, keep).unwrap();
    assert_eq!(kept, [Vec::from_iter(0..12)]);
    assert!(matches!(progress.bytes(), (read @ 1.., total) if read == total));
}

#[test]
fn the_run_that_matters_has_the_most_ranks_then_device_work_then_the_latest_time() {
    let worker = |at: i64, work: i64| {
        window(WrittenTrace::new(), 5, at).launch(at..at + 5).kernel("gemm", at..at + work)
    };
    let front_end = WrittenTrace::new().host("python_function", "api.py(1): serve", 0..99 * SECOND);
    let logs = tempdir().unwrap();
    for (file, trace, chosen) in [
        ("z-front-end", front_end, "z-front-end"),
        ("y-on-a-cpu", window(WrittenTrace::new(), 5, 90 * SECOND), "y-on-a-cpu"),
        ("window9", worker(9 * SECOND, 900), "window9"),
        ("window10", worker(10 * SECOND, 800), "window10"),
        ("x-nearly-idle", worker(20 * SECOND, 10), "window10"),
        ("a-job/0", rank(0, 2, 5, 0), "window10"),
        ("a-job/1", rank(1, 2, 5, 0), "a-job"),
    ] {
        trace.save(logs.path().join(format!("{file}.json")));
        let runs = analyze(logs.path(), &Options::default()).unwrap().runs;
        let name = &runs[Run::most_relevant(&runs).unwrap()].name;
        assert!(name.ends_with(chosen), "{name} after {file}");
    }
}

#[test]
fn each_window_in_a_file_is_a_run() {
    let windows = |trace: WrittenTrace, firsts: &[u32]| {
        (0..).zip(firsts).fold(trace, |trace, (index, &first)| {
            let at = index * SECOND;
            let trace = window(window(trace, first, at), first + 1, at + 1000);
            // This work runs after the window's last step.
            trace.launch(at + 1500..at + 1505).kernel("gemm", at + 2500..at + 2600 + index)
        })
    };
    let logs = tempdir().unwrap();
    for rank in 0..2 {
        windows(WrittenTrace::new(), &[2, 12, 22])
            .save(logs.path().join(format!("job/rank{rank}.json")));
    }
    let job = logs.path().join("job");
    assert_eq!(
        runs(&job),
        ["job/steps 2-3 [0, 1]", "job/steps 12-13 [0, 1]", "job/steps 22-23 [0, 1]"]
    );
    let report = analyze(&job, &Options::default()).unwrap();
    let times: Vec<f64> =
        report.runs.iter().map(|run| run.ranks[0].kernels[0].times.total_us).collect();
    assert_eq!(times, [100.0, 101.0, 102.0]);

    let file = logs.path().join("t.json");
    for (firsts, expected) in [
        ([2, 2], vec!["t/steps 2-3 [0]", "t/steps 2-3 (2) [0]"]),
        // A long pause between two steps is the job's own.
        ([2, 4], vec!["t [0]"]),
    ] {
        windows(WrittenTrace::new(), &firsts).save(&file);
        assert_eq!(runs(&file), expected);
    }
}

#[test]
fn a_merged_file_gives_the_ranks_that_its_labels_name() {
    for (labels, expected) in [
        (vec!["TP00", "TP01", "TP03"], "merged [0, 1, 3]"),
        (vec!["TP00-PP00", "TP01-PP00", "TP00-PP01", "TP01-PP01"], "merged [0, 1, 2, 3]"),
        (vec!["TP00-DP00-EP00", "TP01-DP01-EP01"], "merged [0, 1]"),
    ] {
        let mut file: Value = serde_json::from_str(&rank(0, 4, 5, 0).json()).unwrap();
        let events = file["traceEvents"].take();
        let labelled = labels.iter().flat_map(|label| {
            events.as_array().unwrap().iter().cloned().map(move |mut event| {
                event["pid"] = format!("[{label}] 100").into();
                event
            })
        });
        file["traceEvents"] = labelled.collect();
        let logs = tempdir().unwrap();
        let folder = logs.path().join("merged");
        // One rank's own file is there too.
        rank(1, 4, 5, 0).save(folder.join("own.json"));
        fs::write(folder.join("merged.json"), file.to_string()).unwrap();
        assert_eq!(runs(&folder), [expected]);
        assert_eq!(runs(&folder.join("merged.json")), [expected]);
    }
}
