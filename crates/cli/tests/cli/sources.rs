//! One job gives the same answers wherever it lies. `tar` and Python's `zipfile` make the archives.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::command::{REPOSITORY, run_in, shell};

/// A folder that holds `job`, with four ranks in a folder for each of two hosts.
pub(crate) fn workplace() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let recorded = Path::new(REPOSITORY).join("crates/analysis/tests/jobs/mesh");
    for rank in 0..4 {
        let (host, name) =
            (format!("job/host {}", rank / 2), format!("rank{rank}.pt.trace.json.gz"));
        fs::create_dir_all(folder.path().join(&host)).unwrap();
        fs::copy(recorded.join(&name), folder.path().join(host).join(name)).unwrap();
    }
    fs::write(folder.path().join("job/host 0/._rank0.pt.trace.json.gz"), "attributes").unwrap();
    folder
}

/// A command's JSON, in which each rank's source is only its trace's name.
pub(crate) fn without_paths(json: &str) -> Value {
    let mut answer: Value = serde_json::from_str(json).unwrap();
    for run in answer.get_mut("runs").and_then(Value::as_array_mut).into_iter().flatten() {
        for rank in run["ranks"].as_array_mut().unwrap() {
            let path = rank["source"].as_str().unwrap().trim_end_matches(".digest");
            rank["source"] = path.rsplit('/').next().into();
        }
    }
    answer
}

pub(crate) fn answer(folder: &TempDir, line: &str) -> Value {
    let ended = shell(folder, line);
    assert_eq!(ended.status, 0, "{line}: {}", ended.err);
    without_paths(&ended.out)
}

#[test]
fn every_kind_of_archive_gives_what_the_folder_gives() {
    let folder = workplace();
    let expected = answer(&folder, "rankwise analyze job --json");
    assert_eq!(expected["runs"][0]["ranks"].as_array().unwrap().len(), 4);
    for line in [
        "tar cf a.tar job; rankwise analyze a.tar",
        "tar czf a.tar.gz job; rankwise analyze a.tar.gz",
        "tar czf job.tgz -C job .; rankwise analyze job.tgz",
        "tar czf misnamed.json.gz --format pax \"$PWD/job\"; rankwise analyze misnamed.json.gz",
        "find job -type f | sort -r | tar czf reversed.tgz -T -; rankwise analyze reversed.tgz",
        "python3 -m zipfile -c a.zip job; rankwise analyze a.zip",
        "tar cz job | rankwise analyze -",
        "cat a.zip | rankwise analyze -",
        "tar c job | rankwise analyze /dev/stdin",
    ] {
        let line = format!("export TMPDIR=/nowhere; {line} --json");
        assert!(answer(&folder, &line) == expected, "{line}");
    }
    for command in ["predict {} --network-speedup 2", "diff {} {}", "replay {} --list"] {
        let [plain, packed] =
            ["job", "a.zip"].map(|path| format!("rankwise {} --json", command.replace("{}", path)));
        assert!(answer(&folder, &plain) == answer(&folder, &packed), "{packed}");
    }
}

#[test]
fn standard_input_serves_commands_that_read_a_trace_twice() {
    let folder = workplace();
    let trace = "job/host\\ 0/rank0.pt.trace.json.gz";
    let piped = answer(&folder, &format!("zcat {trace} | rankwise analyze - --json"));
    let named = answer(&folder, &format!("rankwise analyze {trace} --json"));
    assert_eq!(piped["runs"][0]["ranks"][0]["source"], "stdin");
    assert_eq!(piped["runs"][0]["ranks"][0]["steps"], named["runs"][0]["ranks"][0]["steps"]);
    for command in ["analyze - --html a.html", "diff - job --html b.html", "replay - --list"] {
        answer(&folder, &format!("cat {trace} | rankwise {command} --json"));
    }
    let empty = shell(&folder, "true | rankwise analyze -");
    assert_eq!((empty.status, &*empty.err), (1, "error: stdin: the file is empty\n"));
}

#[test]
fn damage_to_an_archive_is_named() {
    let folder = workplace();
    let pack = "tar cf a.tar job; tar czf a.tgz job; python3 -m zipfile -c a.zip job";
    assert_eq!(shell(&folder, pack).status, 0);
    for name in ["a.tar", "a.tgz", "a.zip"] {
        let whole = fs::read(folder.path().join(name)).unwrap();
        let used = whole.iter().rposition(|&byte| byte != 0).unwrap();
        fs::write(folder.path().join("cut"), &whole[..used * 9 / 10]).unwrap();
        let cut = shell(&folder, "rankwise analyze cut");
        assert!(cut.err.contains("cut short"), "{name}: {}", cut.err);
        // A tar archive has no list at its end, so the ranks before the cut can be used.
        assert_eq!(cut.status, i32::from(name == "a.zip"), "{name}: {}", cut.err);
    }

    let store = "import zipfile; z = zipfile.ZipFile('b.zip', 'w'); z.write('t.json'); z.close()";
    shell(&folder, &format!("zcat job/*1/rank2* > t.json; python3 -c \"{store}\""));
    let mut stored = fs::read(folder.path().join("b.zip")).unwrap();
    let digit = stored.iter().skip(2000).position(|&byte| byte == b'7').unwrap() + 2000;
    stored[digit] = b'8';
    fs::write(folder.path().join("b.zip"), stored).unwrap();
    let changed = shell(&folder, "rankwise analyze b.zip");
    assert!(changed.err.contains("b.zip/t.json: cannot be read: its checksum"), "{}", changed.err);
}

#[test]
fn only_files_that_the_recorder_did_not_write_get_a_note() {
    let folder = tempfile::tempdir().unwrap();
    for (example, name) in [
        ("balanced/rank0.pt.trace.json.gz", "job/steps-6-11/rank0.pt.trace.json.gz"),
        ("hang/rank_0", "dumps/rank_0"),
        ("out-of-memory/after/rank0.pickle.gz", "snapshots/rank0.pickle"),
        ("ddp.py", "job/watch/rank0.jsonl"),
        ("ddp.py", "job/watch/rank10.older.jsonl"),
        ("ddp.py", "metrics/rank0.prom"),
        ("ddp.py", "dumps/stacks/rank0.txt"),
        ("ddp.py", "dumps/train.py"),
    ] {
        let copy = folder.path().join(name);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(Path::new(REPOSITORY).join("examples").join(example), copy).unwrap();
    }
    for command in ["analyze .", "predict .", "memory ."] {
        let ended = run_in(&folder, command);
        let notes: Vec<_> = ended.err.lines().filter(|line| line.contains("skipped")).collect();
        let is_noted = matches!(notes[..], [note] if note.contains("train.py"));
        assert!(ended.status == 0 && is_noted, "{command}: {}", ended.err);
    }
}
