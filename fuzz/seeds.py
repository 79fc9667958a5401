"""Writes small inputs for the fuzz targets to start from: `seeds.py FOLDER`.

They are made from the tests' fixtures and from the public files in RANKWISE_CORPUS. A fuzzer tries
more of them in a second when they are short, so long files are cut down.
"""

import gzip
import io
import json
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CRATES = ROOT / "crates"
CORPUS = Path(os.environ["RANKWISE_CORPUS"])
STEP = CRATES / "trace/tests/fixtures/step.json"
MOST_BYTES = 100_000


def content(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def job(files: Iterable[bytes]) -> bytes:
    return b"\n--next file--\n".join(files)


def as_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=str).encode()


def traces() -> Iterator[bytes]:
    yield STEP.read_bytes()
    for kind in ("damaged", "misread", "single"):
        for path in (CORPUS / "traces" / kind).iterdir():
            yield job(map(content, sorted(path.glob("*.gz")))) if path.is_dir() else content(path)


def files() -> Iterator[bytes]:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as zip_archive:
        zip_archive.write(STEP, "job/rank0.json")
        zip_archive.write(STEP, "job/rank1.json", zipfile.ZIP_DEFLATED)
    yield packed.getvalue()
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar_archive:
        tar_archive.add(STEP, "job/rank0.json")
    yield packed.getvalue()
    yield gzip.compress(packed.getvalue())
    yield from map(shortened_export, (CORPUS / "formats/nsys").glob("*.sqlite"))


def shortened_export(path: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        database = sqlite3.connect(shutil.copyfile(path, f"{folder}/export"), isolation_level=None)
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in tables:
            if table.startswith(("CUPTI", "NVTX", "String", "TARGET_INFO_GPU", "META_DATA_EXPORT")):
                first = f"SELECT rowid FROM {table} LIMIT 30"
                database.execute(f"DELETE FROM {table} WHERE rowid NOT IN ({first})")
            else:
                database.execute(f"DROP TABLE {table}")
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
        database.close()
        return Path(folder, "export").read_bytes()


def digests() -> Iterator[bytes]:
    command = ["zstd", "-d", "-D", str(CRATES / "analysis/src/digest/dictionary-v1.txt")]
    for path in CRATES.glob("cli/tests/fixtures/digests-v1/*/rank0*"):
        stored = subprocess.check_output(command, input=path.read_bytes().split(b"\n", 1)[1])
        yield as_json(shortened(json.loads(stored)["ranks"][0]))


def shortened(value: object) -> object:
    """Keeps the first few objects of each list of objects."""
    if isinstance(value, dict):
        is_column = "column" in value
        return value if is_column else {key: shortened(it) for key, it in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [shortened(it) for it in value[:2]]
    return value


def dumps() -> Iterator[bytes]:
    yield from map(content, CRATES.glob("pickle/tests/fixtures/*.pickle"))
    for folder in (CORPUS / "formats/hangs").iterdir():
        ranks = [content(folder / f"_dump_{rank}") for rank in range(16)]
        for count in (1, 4, 16):
            yield job(ranks[:count])
            yield job(as_json(pickle.loads(it)) for it in ranks[:count])


def snapshots() -> Iterator[bytes]:
    for path in (CORPUS / "formats/memory").glob("*.pickle"):
        snapshot = pickle.loads(content(path))
        yield content(path)
        snapshot["segments"] = snapshot["segments"][:4]
        snapshot["device_traces"] = [events[:30] for events in snapshot["device_traces"]]
        yield from (pickle.dumps(snapshot, protocol) for protocol in (2, 5))
        yield job([pickle.dumps(snapshot)] * 2)


def results() -> Iterator[bytes]:
    yield from map(content, (CORPUS / "formats/nccl-tests").iterdir())
    yield content(CRATES / "schema/tests/fixtures/results-1.json")
    # The tests hold logs of other layouts. The reader passes over the code around them.
    yield from content(CRATES / "schema/src/logs/tests.rs").split(b"#[test]")


def schedules() -> Iterator[bytes]:
    yield content(CRATES / "schema/tests/fixtures/schedule-1.json")
    yield (param := content(CORPUS / "replay/param-basic.json"))
    yield job([param] * 2)
    folder = CORPUS / "formats/execution-traces"
    yield only_calls(content(folder / "resnet_2gpu_et.json.gz"))
    with tarfile.open(folder / "dlrm_pytorch_et.tar.gz") as archive:
        members = [archive.extractfile(it) for it in archive if it.name.endswith(".json")]
        ranks = [only_calls(member.read()) for member in members[:2] if member]
    yield from (ranks[0], job(ranks))


def only_calls(execution_trace: bytes) -> bytes:
    trace = json.loads(execution_trace)
    words = ("comms", "nccl", "c10d", "process_group", "ProfilerStep")
    trace["nodes"] = [it for it in trace["nodes"] if any(w in it["name"] for w in words)][:24]
    return as_json(trace)


def watch_logs() -> Iterator[bytes]:
    manual = (ROOT / "docs/record.md").read_bytes().splitlines(keepends=True)
    yield (log := b"".join(line for line in manual if line.startswith(b'{"schema"')))
    yield gzip.compress(log)
    yield job([log, log.replace(b'"rank":0', b'"rank":1'), log.replace(b":211", b":5000")])


def aws_profiles() -> Iterator[bytes]:
    yield b"[default]\naws_access_key_id = key\n\n[profile other]\nregion=eu-west-1\n"


TARGETS = (traces, files, digests, dumps, snapshots, results, schedules, watch_logs, aws_profiles)


def main() -> None:
    for target in TARGETS:
        folder = Path(sys.argv[1], target.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(it for it in target() if len(it) <= MOST_BYTES):
            (folder / f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    main()
