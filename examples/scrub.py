"""Copies a folder of traces or Flight Recorder dumps without this machine's names and paths.

    python examples/scrub.py traces/dumps examples/hang

Run it with the job's Python and in the job's working folder. It unpickles dumps, so give it only
your own.
"""

import argparse
import gzip
import json
import pickle
import re
import sys
from pathlib import Path
from typing import Any

# An allow-list, since PyTorch keeps adding keys that describe the machine and its user.
KEPT = ("schemaVersion", "deviceProperties", "distributedInfo", "baseTimeNanoseconds")


def without_local_paths(text: str) -> str:
    text = re.sub(r'/[^\s"]*/site-packages/', "/env/site-packages/", text)
    return text.replace(f"{sys.base_prefix}/", "/env/").replace(f"{Path.cwd()}/", "/job/")


def scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item) for item in value]
    return without_local_paths(value) if isinstance(value, str) else value


def scrubbed_trace(data: bytes) -> bytes:
    """Takes a trace's text, and gives it gzipped."""
    trace = json.loads(data)
    kept = {key: trace[key] for key in (*KEPT, "traceEvents") if key in trace}
    text = without_local_paths(json.dumps(kept, separators=(",", ":")))
    return gzip.compress(text.encode(), mtime=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for file in filter(Path.is_file, arguments.source.iterdir()):
        if file.name.startswith("."):
            continue
        data = file.read_bytes()
        if file.suffix == ".gz":
            data = scrubbed_trace(gzip.decompress(data))
        else:
            data = pickle.dumps(scrubbed(pickle.loads(data)), protocol=2)
        (arguments.out / file.name).write_bytes(data)


if __name__ == "__main__":
    main()
