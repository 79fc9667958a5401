"""How soon `rankwise view` shows an overview, and how soon it answers a zoom."""

import contextlib
import gzip
import json
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen

from analysis import GB, numbered_template, write_copies
from harness import corpus, rankwise, section
from playwright.sync_api import sync_playwright

STARTS = 5
# A new tab keeps the processors busy for a while, which is no part of the command's time.
BROWSER_SETTLING_S = 2
ZOOMS = 60
PIXELS = 2000
IS_SHOWN = "() => document.querySelector('.bars') && !document.querySelector('[aria-busy]')"


@contextlib.contextmanager
def viewer(path: Path) -> Iterator[str]:
    """Gives the address, once the command has printed it."""
    command: list[str | Path] = [rankwise(), "view", "--port", "0", path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        assert server.stdout is not None
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def overview_times(trace: Path) -> list[float]:
    times = []
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for _ in range(STARTS):
            with browser.new_page() as page:
                time.sleep(BROWSER_SETTLING_S)
                start = time.perf_counter()
                with viewer(trace) as url:
                    page.goto(url)
                    page.wait_for_function(IS_SHOWN)
                    times.append(time.perf_counter() - start)
    return times


def ask(url: str, question: str, **parameters: object) -> Any:
    with urlopen(f"{url}api/{question}?{urlencode(parameters)}") as response:
        return json.load(response)


def zoom_times(trace: Path) -> list[float]:
    chance = random.Random(0)
    times = []
    with viewer(trace) as url:
        run = ask(url, "catalog")["runs"][0]["name"]
        [rank] = ask(url, "run", run=run)["ranks"]
        tracks = ",".join(f"0.{track}" for track in range(len(rank["tracks"])))
        for zoom in range(ZOOMS):
            length = rank["duration_us"] * 1e-6 ** (zoom / (ZOOMS - 1))
            first = rank["start_us"] + chance.uniform(0, rank["duration_us"] - length)
            start = time.perf_counter()
            ask(
                url,
                "timeline",
                run=run,
                tracks=tracks,
                pixels=PIXELS,
                start_us=first,
                end_us=first + length,
            )
            times.append(time.perf_counter() - start)
    return times


def main() -> None:
    rankwise()
    trace = corpus() / "traces/single/v100-nccl-54mb.json.gz"
    overviews = overview_times(trace)
    head, opening, rest = gzip.decompress(trace.read_bytes()).partition(b'"traceEvents": [')
    template = numbered_template(rest[: rest.rindex(b"]")])
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large.json.zst")
        write_copies(large, head + opening, template, round(GB / len(template)))
        zooms = zoom_times(large)
    cases = {"Overview of the 54 MB trace": overviews, "Zoom in a 1 GB trace": zooms}
    section(
        "The browser view",
        "The overview's time runs from the start of `rankwise view` until a tab that is already "
        f"open shows every figure. It is taken {STARTS} times. A zoom's time is that of asking "
        f"the server for all tracks at a width of {PIXELS:,} pixels, and of reading the answer. "
        f"It is taken for {ZOOMS} ranges, from the whole trace down to a millionth of it.",
        ["", "Median, ms", "Slowest, ms"],
        [[name, 1e3 * statistics.median(times), 1e3 * max(times)] for name, times in cases.items()],
    )


if __name__ == "__main__":
    main()
