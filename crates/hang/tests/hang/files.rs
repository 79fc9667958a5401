//! What a job's folder really holds, and damaged dumps.

use rankwise_hang::{Dumps, Error, Kind, Report};
use serde_json::{Value, json};

use crate::cases::calls;
use crate::written::{Recorder, Setup};
use crate::{Random, ranks};

/// Ranks 0 and 1 wait for rank 2.
fn dump(rank: u32) -> String {
    let setup = Setup::new(Recorder::Nccl, &[&[0, 1, 2]]);
    setup.dump(rank, &calls(if rank == 2 { "0 barrier" } else { "0 barrier; 0 barrier?" }))
}

fn read(files: &[(&str, &str)]) -> Result<Report, Error> {
    let dumps = Dumps::default();
    files.iter().for_each(|(name, text)| dumps.add(name, Ok(text.as_bytes())));
    dumps.diagnose()
}

#[test]
fn other_files_and_second_copies_change_nothing() {
    let [zero, one, two] = [0, 1, 2].map(dump);
    let report = read(&[
        ("a/rank_0.log", "[rank0]: Traceback"),
        ("a/rank_0.err", ""),
        ("a/trace_0", &zero),
        ("a/trace_0.json", &zero),
        ("b/trace_1", &one),
        ("b/trace_2", &format!("\u{feff}\r\n{two}\r\n")),
        ("b/config.json", r#"{"entries": 3}"#),
        ("b/README", "Dumps of job 7"),
    ]);
    let report = report.unwrap();
    assert_eq!((ranks(&report.culprits), report.culprits[0].kind), (vec![2], Kind::NeverJoined));
    assert_eq!(report.warnings, [""; 0]);
}

#[test]
fn a_damaged_dump_counts_as_missing_and_the_reason_is_given() {
    let whole = dump(2);
    for (text, reason) in [
        ("", "empty"),
        (&whole[..whole.len() / 2], "cut short"),
        (&whole.replace("profiling_name", "name"), "no valid profiling_name in entry 0"),
        (&whole.replace("[0, 1, 2]", "[0, 1, x]"), "ranks that are not numbers"),
    ] {
        let report = read(&[("0", &dump(0)), ("1", &dump(1)), ("2", text)]).unwrap();
        assert_eq!((ranks(&report.culprits), report.culprits[0].kind), (vec![2], Kind::NoDump));
        assert!(report.warnings[0].contains(reason), "{:?}", report.warnings);
    }
}

#[test]
fn a_hidden_file_that_is_no_dump_stands_for_no_rank() {
    let dumps = [("0", &*dump(0)), ("1", &*dump(1))];
    for name in ["dumps/.rankwise-a2.request", ".lock-5"] {
        let report = read(&[dumps[0], dumps[1], (name, "")]).unwrap();
        assert_eq!(report.warnings, read(&dumps).unwrap().warnings, "{name}");
    }
}

#[test]
fn files_that_cannot_be_one_job_are_refused_with_the_cause() {
    let (zero, two) = (dump(0), dump(2));
    for (files, cause) in [
        (&[][..], "found no files"),
        (&[("dump", &*zero)], "the file's name must end in that number"),
        (&[("pid_4242", &*zero)], "says rank 4242, but the dump has calls in group 0"),
        (&[("a/0", &*zero), ("b/0", &*two)], "a/0 and b/0 are different dumps of rank 0"),
        (&[("0.json", r#"{"traceEvents": []}"#)], "0.json: the file holds something else"),
    ] {
        let message = read(files).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_line_is_the_innermost_that_the_user_wrote() {
    let frame = |file: &str, line: u32| json!({"filename": file, "line": line, "name": "f"});
    let mut waiting: Value = serde_json::from_str(&dump(0)).unwrap();
    waiting["entries"][1]["frames"] = json!([
        frame("??", 0),
        frame("ProcessGroupNCCL.cpp", 1),
        frame("/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py", 2),
        frame("/src/torch/distributed/c10d_logger.py", 3),
        frame("/usr/lib/python3.12/contextlib.py", 4),
        frame("/env/lib/python3.12/site-packages/accelerate/utils/operations.py", 5),
        frame("/home/me/torch/train.py", 6),
        frame("/home/me/torch/main.py", 7),
    ]);
    let report = read(&[("0", &waiting.to_string()), ("1", &dump(1)), ("2", &dump(2))]).unwrap();
    assert_eq!(report.culprits[0].place.line.as_deref(), Some("/home/me/torch/train.py:6 in f"));
    assert_eq!(report.culprits[0].stack.len(), 3);
}

/// Puts another value in the place of one that lies somewhere inside `value`.
fn damage(value: &mut Value, random: &mut Random, others: &[Value]) {
    let mut inside: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if inside.is_empty() || random.below(24) == 0 {
        *value = others[random.below(others.len())].clone();
    } else {
        // The entries come last, and have the most to damage.
        let index = random.below(inside.len() + 2).min(inside.len() - 1);
        damage(inside[index], random, others);
    }
}

#[test]
fn no_damage_to_the_fields_causes_a_panic() {
    let others = json!([
        null,
        0,
        1,
        2,
        -1,
        u64::MAX,
        i64::MAX,
        i64::MIN,
        (1u64 << 62) - 1,
        true,
        false,
        "",
        "0",
        "1",
        "[]",
        "[0, 0, 1]",
        "[2]",
        "[4294967295, 0, 1, 2]",
        "started",
        "completed",
        "é",
        "nccl:coalesced",
        "nccl:send 0->9",
        "nccl:send 0->0",
        "gloo:recv 1<-?",
        "nccl:send",
        "nccl:all_to_all",
        "sendé",
        [],
        [[]],
        [[u64::MAX, u64::MAX]],
        {},
    ]);
    let setup = Setup::new(Recorder::Nccl, &[&[0, 1, 2], &[0, 1, 2]]);
    let programs = [
        "0 barrier; 1 send 0->1, recv 0<-2?; 0 all_reduce?",
        "0 barrier; 1 recv 1<-0?; 0 all_reduce?",
        "0 barrier; 0 all_reduce?",
    ];
    let whole = (0..).zip(programs).map(|(rank, text)| setup.dump(rank, &calls(text)));
    let whole: Vec<Value> = whole.map(|text| serde_json::from_str(&text).unwrap()).collect();
    let mut reports = 0;
    for seed in 0..crate::seed_count(400) {
        let (mut random, mut files) = (Random(seed), whole.clone());
        for _ in 0..=random.below(12) {
            damage(&mut files[random.below(3)], &mut random, others.as_array().unwrap());
        }
        let texts: Vec<String> = files.iter().map(Value::to_string).collect();
        if let Ok(report) = read(&[("0", &texts[0]), ("1", &texts[1]), ("2", &texts[2])]) {
            rankwise_hang::TABLES.iter().for_each(|table| drop(table.build(&report)));
            reports += 1;
        }
    }
    assert!(reports > 200);
}
