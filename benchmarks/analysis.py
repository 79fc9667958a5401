"""`rankwise analyze` beside the TensorBoard plugin and HTA, and on very large traces and jobs."""

import gzip
import json
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import peers
from harness import Measured, corpus, in_turn, measure, rankwise, section

MB = 1e6
GB = 1e9
ROUNDS = 3
LARGE_TRACES = ((0.2 * GB, 0), (1 * GB, 0), (5 * GB, 0), (1 * GB, 100))
"""The size of each, and the steps that it skips between its copies."""
JOB_RANKS = (8, 256)
DIGESTED = ("a100-alexnet", "h100-qwen", "a100-nccl-args", "v100-nccl-54mb", "mi300-diffusion-62mb")

# Each peer times itself, so that its imports do not count against it.
PLUGIN = """
import sys, tempfile, time
from torch_tb_profiler.profiler.data import RunProfileData
with tempfile.TemporaryDirectory() as cache:
    start = time.perf_counter()
    RunProfileData.parse("worker", 0, sys.argv[1], cache)
    print(time.perf_counter() - start)
"""
HTA = """
import os, sys, time
from hta.trace_analysis import TraceAnalysis
start = time.perf_counter()
analysis = TraceAnalysis(trace_dir=os.path.dirname(sys.argv[1]))
analysis.get_temporal_breakdown(visualize=False)
print(time.perf_counter() - start)
"""

COPY = b"@@@@"
"""Stands for the number of a copy, in front of each time and id."""


def analyze(path: Path) -> Measured:
    return measure([rankwise(), "analyze", path])


def peer(python: Path, script: str, trace: Path) -> Measured:
    run = measure([python, "-c", script, trace])
    return replace(run, seconds=float(run.stdout.split()[-1]))


def duration_events(text: bytes) -> int:
    return text.count(b'"ph": "X"')


def beside_peers(trace: Path, scratch: Path) -> None:
    # HTA reads a whole folder.
    alone = Path(shutil.copy(trace, tempfile.mkdtemp(dir=scratch)))
    plugin, hta = peers.plugin_python(), peers.hta_python()
    tools: dict[str, Callable[[], Measured]] = {
        "Rankwise": lambda: analyze(alone),
        "torch-tb-profiler 0.4.3": lambda: peer(plugin, PLUGIN, alone),
        "HTA 0.5.0": lambda: peer(hta, HTA, alone),
    }
    medians = {
        name: (
            statistics.median(run.seconds for run in runs),
            statistics.median(run.peak_bytes for run in runs) / MB,
        )
        for name, runs in in_turn(tools, ROUNDS).items()
    }
    our_seconds, our_peak = medians["Rankwise"]
    section(
        "Analysing a trace",
        "Each tool reads the same gzipped trace of a V100, which has 54 MB of text. For "
        "Rankwise, the time is that of the whole `rankwise analyze` command. For TensorBoard's "
        "plugin it is that of `RunProfileData.parse`, and for HTA that of loading the trace and "
        "making its temporal breakdown. Those two leave out starting Python and importing. The "
        f"memory is the peak of the largest process. Each figure is the median of {ROUNDS} rounds.",
        ["Tool", "Seconds", "Ratio to Rankwise", "Peak MB", "Ratio to Rankwise"],
        [
            [name, seconds, seconds / our_seconds, peak, peak / our_peak]
            for name, (seconds, peak) in medians.items()
        ],
    )


def numbered_template(events: bytes) -> bytes:
    """The events with `COPY` in front of their times and ids, so that copies follow one another."""
    time = re.compile(rb'("ts": )(\d+)')
    times = [int(match[2]) for match in time.finditer(events)]
    first, digits = min(times), len(str(max(times) - min(times)))
    events = time.sub(lambda m: b"%b16697%b%0*d" % (m[1], COPY, digits, int(m[2]) - first), events)
    identifier = rb'("(?:External id|correlation|id|Sequence number)": )(\d+)'
    return re.sub(identifier, lambda m: b"%b%b%08d" % (m[1], COPY, int(m[2])), events)


def write_copies(path: Path, head: bytes, template: bytes, copies: int, skipped: int = 0) -> None:
    """If steps are `skipped` between the copies, each is a profiling window of its own."""
    first, *steps = re.split(rb"(?<=ProfilerStep#)(\d+)", template)
    period = len(steps) // 2 + skipped
    with subprocess.Popen(["zstd", "-q", "-1", "-f", "-o", path], stdin=subprocess.PIPE) as zstd:
        assert zstd.stdin is not None
        zstd.stdin.write(head)
        for copy in range(copies):
            renumbered = [
                b"%d%b" % (int(number) + copy * period, rest)
                for number, rest in zip(steps[::2], steps[1::2], strict=True)
            ]
            for part in [first, *renumbered]:
                zstd.stdin.write(part.replace(COPY, b"%d" % (1000 + copy)))
            zstd.stdin.write(b"," if copy + 1 < copies else b"]}")
    if zstd.returncode != 0:
        raise SystemExit("zstd failed")


def large_traces(trace: Path, scratch: Path) -> None:
    head, opening, rest = gzip.decompress(trace.read_bytes()).partition(b'"traceEvents": [')
    template = numbered_template(rest[: rest.rindex(b"]")])
    rows: list[list[str | float]] = []
    for size, skipped in LARGE_TRACES:
        copies = round(size / len(template))
        path = scratch / "large.json.zst"
        write_copies(path, head + opening, template, copies, skipped)
        run = analyze(path)
        path.unlink()
        gigabytes, events = copies * len(template) / GB, copies * duration_events(template)
        times = [run.seconds, run.seconds / gigabytes]
        memory = [run.peak_bytes / MB, run.peak_bytes / events]
        rows.append([gigabytes, str(copies if skipped else 1), f"{events:,}", *times, *memory])
    section(
        "Large traces",
        "These files repeat the same trace with later times and new ids, and are compressed with "
        "zstd. Each row is one run of `rankwise analyze`. The last column is its peak memory "
        "divided by the number of duration events.",
        [
            "GB of text",
            "Profiling windows",
            "Duration events",
            "Seconds",
            "Seconds per GB",
            "Peak MB",
            "Bytes per event",
        ],
        rows,
    )


def write_job(folder: Path, events: bytes, ranks: int) -> None:
    """Gzip members can be joined, so the events are compressed only once."""
    events = re.sub(rb'"Group size": \d+', b'"Group size": %d' % ranks, events)
    events = re.sub(rb'"Process Group Ranks": "[^"]*"', b'"Process Group Ranks": "[]"', events)
    body = gzip.compress(events, compresslevel=3)
    folder.mkdir()
    for rank in range(ranks):
        place = json.dumps({"backend": "nccl", "rank": rank, "world_size": ranks})
        head = f'{{"distributedInfo": {place}, "traceEvents": ['
        (folder / f"rank{rank}.json.gz").write_bytes(gzip.compress(head.encode()) + body)


def large_jobs(trace: Path, scratch: Path) -> None:
    _, _, events = gzip.decompress(trace.read_bytes()).partition(b'"traceEvents": [')
    rows: list[list[str | float]] = []
    for ranks in JOB_RANKS:
        folder = scratch / f"job{ranks}"
        write_job(folder, events, ranks)
        run = analyze(folder)
        shutil.rmtree(folder)
        count = ranks * duration_events(events)
        size = ranks * len(events) / GB
        rows.append(
            [
                str(ranks),
                size,
                f"{count:,}",
                run.seconds,
                run.peak_bytes / MB,
                run.peak_bytes / count,
            ]
        )
    section(
        "Many ranks",
        "These jobs give every rank a gzipped copy of one trace, which comes from an A100 job "
        "with NCCL collectives. Rankwise keeps a rank's events only while it reads that rank, so "
        "the memory that grows with the job is that of its dependency graph.",
        ["Ranks", "GB of text", "Duration events", "Seconds", "Peak MB", "Bytes per event"],
        rows,
    )


def digests(samples: Path, scratch: Path) -> None:
    rows: list[list[str | float]] = []
    for name in DIGESTED:
        trace, out = samples / f"{name}.json.gz", scratch / name
        measure([rankwise(), "digest", trace, "--out", out])
        text = len(gzip.decompress(trace.read_bytes()))
        digest = sum(file.stat().st_size for file in out.rglob("*.digest"))
        rows.append([f"`{name}`", text / 1e3, digest / 1e3, text / digest])
    section(
        "Digests",
        "Each row is a public trace, and the file that `rankwise digest` makes of it.",
        ["Trace", "Text, kB", "Digest, kB", "Ratio"],
        rows,
    )


def main() -> None:
    samples = corpus() / "traces/single"
    rankwise()
    with tempfile.TemporaryDirectory() as scratch:
        beside_peers(samples / "v100-nccl-54mb.json.gz", Path(scratch))
        large_traces(samples / "v100-nccl-54mb.json.gz", Path(scratch))
        large_jobs(samples / "a100-nccl-args.json.gz", Path(scratch))
        digests(samples, Path(scratch))


if __name__ == "__main__":
    main()
