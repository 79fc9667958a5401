"""Runs the benchmarks one after another and writes docs/performance.md.

    RANKWISE_CORPUS=… .venv/bin/python benchmarks/run.py [TOPIC…]

It needs `scripts/install-test-tools`, micromamba, and Debian's libmpich-dev, libopenmpi-dev, time
and zstd. Run nothing else meanwhile. With topics, only their sections are written anew.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import peers
from harness import ROOT, rankwise

TOPICS = (
    "analysis",
    "scale",
    "outputs",
    "view",
    "memory",
    "verdicts",
    "prediction",
    "replay",
    "hang",
    "recording",
    "collectives",
    "adasum_cost",
    "oversubscribed",
    "mpi_overhead",
    "pytorch",
    "horovod_step",
    "adasum_gpu",
)
PAGE = ROOT / "docs/performance.md"
INTRODUCTION = """\
# Performance

`benchmarks/run.py` writes this page, and its first lines say how to run it.

The tools in a table took turns in one run, with nothing else running. Different tables may come
from different runs, so each names its processor. Read the ratios within a table, and do not
compare times between tables: on a virtual machine, a time can double from one minute to the
next. The ratios also differ between AMD's processors and Intel's.

"""


def install_release_wheel() -> None:
    """The tests install a wheel that is not fully optimised."""
    tools = Path(sys.executable).parent
    path = f"{tools}{os.pathsep}{os.environ['PATH']}"
    command: list[str | Path] = [
        tools / "uv",
        "pip",
        "install",
        "--quiet",
        "--python",
        sys.executable,
    ]
    command += ["--no-deps", "--no-build-isolation", "--reinstall", ROOT]
    subprocess.run(command, env={**os.environ, "PATH": path}, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    chosen = parser.parse_args().topics or TOPICS
    if unknown := set(chosen) - set(TOPICS):
        parser.error(f"no such topic: {', '.join(unknown)}")

    rankwise()
    peers.install_all()
    if {"replay", "pytorch", "horovod_step", "adasum_gpu"} & set(chosen):
        install_release_wheel()
    parts = re.split(r"<!-- (\w+) -->\n\n", PAGE.read_text()) if PAGE.exists() else []
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    for topic in chosen:
        print(topic, file=sys.stderr)
        script = ROOT / f"benchmarks/{topic}.py"
        sections[topic] = subprocess.check_output([sys.executable, script], text=True)
        body = (f"<!-- {name} -->\n\n{sections[name]}" for name in TOPICS if name in sections)
        PAGE.write_text(INTRODUCTION + "".join(body))


if __name__ == "__main__":
    main()
