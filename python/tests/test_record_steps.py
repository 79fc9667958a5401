"""The recorder's arithmetic, without a job: the alarm, the iterations, and the names of jobs."""

import ast
import gzip
import json
import math
import random
import subprocess
import sys
import time
import types
from pathlib import Path
from unittest import mock

import pytest
import torch.distributed as dist
from rankwise._recording import figures, job, stalls, trace_file
from rankwise._recording.alarm import Alarm, Slowdown, next_slow_step
from rankwise._recording.iterations import Iterations
from rankwise._recording.pace import Pace
from rankwise._recording.session import Session, Step
from rankwise._recording.settings import Settings

SEEDS = range(30)


def drifting(rng):
    level = 0.0
    while True:
        level = 0.8 * level + rng.gauss(0, 0.09)
        yield math.exp(level)


def bursty(rng):
    while True:
        is_burst = rng.random() < 0.02
        yield from [rng.uniform(1.5, 3) if is_burst else rng.gauss(1, 0.02)] * (1 + 3 * is_burst)


def each(draw):
    return lambda rng: (draw(rng, step) for step in range(1, 1 << 30))


# Each gives the factors by which successive steps differ from the usual one.
NOISES = {
    "steady": each(lambda rng, _: rng.gauss(1, 0.01)),
    "uniform": each(lambda rng, _: rng.uniform(0.5, 1.5)),
    "lognormal": each(lambda rng, _: rng.lognormvariate(0, 0.3)),
    "spikes": each(lambda rng, _: 10 if rng.random() < 0.03 else rng.gauss(1, 0.05)),
    "two lengths": each(lambda rng, _: rng.choice([1, 1, 1.6])),
    "checkpoints": each(lambda rng, step: 200 if step % 150 == 0 else rng.gauss(1, 0.05)),
    "drifting": drifting,
    "bursty": bursty,
}


def alarms(noise, seed, steps, added_us=lambda _: 0, usual_us=20_000):
    alarm, factors = Alarm(), NOISES[noise](random.Random(seed))
    times = ((step, next(factors) * usual_us + added_us(step)) for step in range(1, steps + 1))
    return [step for step, step_us in times if alarm.add(step_us)]


@pytest.mark.parametrize("usual_us", [20_000, 2_000_000])
@pytest.mark.parametrize("noise", NOISES)
def test_a_noisy_job_raises_no_alarm(noise, usual_us):
    assert [alarms(noise, seed, 2000, usual_us=usual_us) for seed in SEEDS] == [[]] * len(SEEDS)


@pytest.mark.parametrize("noise", NOISES)
def test_a_slowdown_raises_one_alarm_soon(noise):
    added_us = 6000 if noise in ("steady", "spikes", "checkpoints") else 30_000
    for seed in SEEDS:
        [step] = alarms(noise, seed, 400, lambda step: added_us * (step > 200))
        assert 200 < step <= 218


@pytest.mark.parametrize(
    ("added_us", "latest"),
    [
        pytest.param(lambda step: 1e6 * (step > 3000 and step % 5 == 0), 3130, id="every fifth"),
        pytest.param(lambda step: 70_000 * (step > 3000), 4000, id="small"),
        pytest.param(lambda step: 50 * max(step - 3000, 0), 6000, id="creeping"),
    ],
)
def test_a_loss_that_single_steps_hide_is_found_later(added_us, latest):
    for seed in SEEDS[:5]:
        assert alarms("steady", seed, latest, added_us, usual_us=1_000_000)[0] > 3000


@pytest.mark.parametrize("interval", [9, 16, 25, 32])
def test_a_large_loss_in_rare_steps_is_found_early(interval):
    def added_us(step):
        return 15_000 * interval * (step > 290 and step % interval == 0)

    for seed in SEEDS[:5]:
        [step] = alarms("steady", seed, 700, added_us)
        assert 290 < step <= 450


def test_a_window_is_aimed_only_at_slow_steps_that_keep_a_rhythm():
    def due(slow):
        steps = [(number, 500.0 if number in slow else 60.0) for number in range(100)]
        return next_slow_step(steps, Slowdown(60.0, 120.0), after=105)

    assert [due(range(first, 100, 16)) for first in (2, 9, 10)] == [114, 105, 106]
    assert due(range(50, 100)) == due([20, 45, 60, 90]) == due([]) == 105


@pytest.mark.parametrize("noise", ["uniform", "lognormal", "two lengths", "drifting"])
def test_a_large_loss_is_found_early_in_a_noisy_job(noise):
    assert all(alarms(noise, seed, 110, lambda step: 30_000 * (step > 50)) for seed in SEEDS)


def test_a_job_that_has_recovered_is_watched_at_its_old_speed():
    found = alarms("steady", 0, 700, lambda step: 10_000 * (200 < step <= 400 or step > 500))
    assert found == [214, 514]


def test_the_watcher_hurries_only_while_steps_are_slow():
    pace = Pace(ranks=8)

    def interval_after(steps_ms):
        for ms in steps_ms:
            pace.add_step(ms * 1_000_000, time.monotonic_ns() + 10**12)
        return pace.interval_s(0.03, longest_s=1)

    assert interval_after([20] * 50) == 1
    pace.wake()
    pace.sleep(0.02, longest_s=1)
    assert interval_after([21, 90, 90, 20] * 5 + [20] * 8) == 1
    assert interval_after([30] * 6) == 0.06
    assert Pace(ranks=1000).interval_s(0.03, longest_s=1) == 2


class Optimizer:
    pass


def step_ends(loop, rounds=6):
    """In `loop`, `f` is a forward pass and other letters are updates. `|` marks where steps end."""
    iterations, optimizers, forward_count, shown = Iterations(), {}, 0, ""
    last = 0
    for letter in loop * rounds:
        shown += letter
        if letter == "f":
            forward_count += 1
        elif number := iterations.update(optimizers.setdefault(letter, Optimizer()), forward_count):
            shown += "|" * (number - last)
            last = number
    return shown


@pytest.mark.parametrize("loop", ["fA", "fffA", "fAB", "fAfB", "fAAA", "fABCABC", "A", "AB"])
def test_each_round_of_a_loop_is_one_step_that_ends_at_its_last_update(loop):
    shown = step_ends(loop)
    assert shown.count("|") == 6
    assert shown.endswith("|" + f"{loop}|" * 4)


def test_an_optimizer_that_updates_less_often_adds_no_steps():
    assert step_ends("fDfDfDfG").count("|") == 18


def test_steps_go_on_with_a_new_optimizer_and_without_visible_forward_passes():
    iterations = Iterations()
    assert [iterations.update(Optimizer(), count) for count in range(1, 5)] == [1, 2, 3, 4]
    assert step_ends("f" + "A" * 50, rounds=1).endswith("A|" * 16)


def settings(out):
    return Settings(str(out), f"{out}/log", 5, 6, "auto", False, True, None, False)


def test_ranks_agree_on_a_name_that_is_new_after_a_restart(tmp_path):
    store = dist.HashStore()
    first, second = (
        {job.of_group(settings(tmp_path), store, rank, 3).name for rank in order}
        for order in ([2, 0, 1], [1, 2, 0])
    )
    assert len(first) == len(second) == 1 and first != second


def test_an_earlier_jobs_dumps_are_set_aside_and_kept(tmp_path):
    (tmp_path / "dumps").mkdir()
    for name in ("rank_0", "rank_1", "rank_7", "notes"):
        (tmp_path / "dumps" / name).write_text(name)
    for rank in range(2):
        job.Job(settings(tmp_path), "new", rank, 2).prepare_folders()
    assert sorted(path.name for path in (tmp_path / "dumps").iterdir()) == [".before-new", "notes"]
    kept = sorted(path.read_text() for path in (tmp_path / "dumps/.before-new").iterdir())
    assert kept == ["rank_0", "rank_1", "rank_7"]


def test_the_figures_of_a_long_job_take_two_files_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "_MOST_BYTES", 2000)
    written = figures.Figures(job.Job(settings(tmp_path), "long", 0, 1))
    for number in range(2, 200):
        written.add_step(Step(number, 0, 1000, None, False))
        written.add_event("resumed")
        written.write_if_due()
    newer, older = sorted((tmp_path / "long/watch").iterdir())
    assert max(older.stat().st_size, newer.stat().st_size) < 2300
    files = [[*map(json.loads, path.read_text().splitlines())] for path in (older, newer)]
    assert [lines[0]["kind"] for lines in files] == ["start", "start"]
    steps = [line["step"] for lines in files for line in lines if line["kind"] == "step"]
    assert steps == list(range(steps[0], 200))


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1 << 20])
def test_only_our_whole_steps_are_marked_in_the_copy(chunk_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(trace_file, "_CHUNK_BYTES", chunk_bytes)
    names = ["ProfilerStep#6", "RankwiseStep#6", "MyStep#6", "RankwiseStep#70", "RankwiseStep#7"]
    exported, copy = tmp_path / "exported", tmp_path / "copy"
    exported.write_text(json.dumps({"traceEvents": [{"ph": "X", "name": it} for it in names]}))
    trace_file.write(exported, copy, [], unfinished_step=7)
    events = json.loads(gzip.decompress(copy.read_bytes()))["traceEvents"]
    spans = [event["name"] for event in events if event["ph"] == "X"]
    assert spans == ["ProfilerStep#6", "MyStep#6", "ProfilerStep#70", "unfinished step"]


@pytest.mark.parametrize("work", ["nothing", "batches", "short calls of a model"])
def test_a_rank_that_waits_at_one_line_stands_still_only_if_it_does_no_work(work, tmp_path):
    """The rank is at that line at every check, and time passes only when it is slept."""
    now, events = 0.0, []
    session = Session(job.Job(settings(tmp_path), "job", 0, 1), "optimizer", lambda: False)
    session.step, session.step_end_ns = 10, 0
    code = types.SimpleNamespace(co_filename="module.py", co_name="_call_impl")

    def sleep(seconds):
        nonlocal now
        now += seconds

    def frames_of(_):
        is_in_call = work == "short calls of a model" and 0.25 <= now % 0.5 < 0.252
        return [types.SimpleNamespace(f_code=code, f_lasti=0)] * is_in_call

    clock = types.SimpleNamespace(monotonic=lambda: now, sleep=sleep)
    with mock.patch.multiple(stalls, time=clock, frames_of=frames_of, dumps=mock.Mock()):
        watched = stalls.Stalls(session, math.inf, None, lambda kind, **_: events.append(kind))
        while now < 60:
            now = math.floor(now) + 1.0
            session.batches += work == "batches"
            watched.check()
    assert events == ["stalled"] * (work == "nothing")


def test_the_package_needs_only_python_3_9_and_pytorch():
    for path in Path(job.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            assert {name.split(".")[0] for name in names} <= {"torch", *sys.stdlib_module_names}


SAMPLED_UNDER_STRESS = """
import faulthandler, gc, sys, time, types
faulthandler.dump_traceback_later(60, exit=True)
sys.modules["torch"] = types.SimpleNamespace(__file__="/torch/__init__.py")
from rankwise._recording.sampler import Sampler

def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0)

# Nearly every allocation starts a collection, in which the training thread gets to run.
gc.callbacks.append(lambda *_: time.sleep(0.0001))
gc.freeze()
gc.set_threshold(1)
sampler, end = Sampler(), time.monotonic() + 0.5
while time.monotonic() < end:
    descend(400)
sampler.stop()
assert any("descend" in span.name for span in sampler.spans()) and gc.isenabled()
"""


def test_other_threads_frames_are_read_only_through_the_guard():
    package = Path(job.__file__).parents[1]
    readers = [path.name for path in package.rglob("*.py") if "_current_frames" in path.read_text()]
    assert readers == ["sampler.py"]


def test_sampling_is_safe_when_it_sets_off_the_collector():
    subprocess.run([sys.executable, "-c", SAMPLED_UNDER_STRESS], check=True)
