"""`rankwise.record()` in many kinds of loop, and in trouble. The command runs the same code."""

import ctypes
import os
import random
import resource
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import rankwise
import torch
import torch.distributed as dist
from pytorch_versions import FSDP2, NEEDS_GLOO_DUMPS, needs
from recordings import event_names, finding, forked, line_of, logged, run_forked, steps_in, words
from torch import nn
from waiting import until

WINDOW = [*range(6, 12)]


def loop(steps=13, each_step=lambda step: None, model=None):
    model = model or nn.Linear(8, 8)
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, steps + 1):
        each_step(step)
        model(torch.randn(4, 8)).mean().backward()
        optimizer.step()


def fsdp():
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(nn.Linear(8, 8), mesh=dist.init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5)
    rankwise.record()
    for _ in range(13):
        model(torch.randn(4, 8)).mean().backward()
        optimizer.step()
        scheduler.step()


def pipeline():
    """The second stage has two optimizers."""
    from torch.distributed import pipelining

    rankwise.record()
    rank, part = dist.get_rank(), nn.Linear(8, 8)
    stage = pipelining.PipelineStage(part, rank, 2, torch.device("cpu"))
    schedule = pipelining.Schedule1F1B(stage, 2, loss_fn=nn.functional.mse_loss)
    groups = [[part.weight], [part.bias]] if rank else [part.parameters()]
    optimizers = [torch.optim.SGD(group, lr=0.01) for group in groups]
    for _ in range(13):
        schedule.step(target=torch.randn(4, 8)) if rank else schedule.step(torch.randn(4, 8))
        for optimizer in optimizers:
            optimizer.step()


def scaler_that_skips_on_one_rank():
    rankwise.record()
    model, scaler = nn.Linear(8, 8), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 14):
        dist.all_reduce(torch.ones(step))
        overflow = torch.inf if dist.get_rank() == 1 and step in (1, 2, 8) else 1
        optimizer.zero_grad()
        scaler.scale(model(torch.randn(4, 8)).mean() * overflow).backward()
        scaler.step(optimizer)
        scaler.update()


def wrapping_optimizer():
    from rankwise.torch import AdasumOptimizer

    rankwise.record()
    model = nn.Linear(8, 8)
    optimizer = AdasumOptimizer(torch.optim.SGD(model.parameters(), lr=0.01))
    for _ in range(13):
        model(torch.randn(4, 8)).mean().backward()
        optimizer.step()


def optimizers_in_backward():
    rankwise.record()
    model = nn.Linear(8, 8)
    for parameter in model.parameters():
        optimizer = torch.optim.SGD([parameter], lr=0.01)
        parameter.register_post_accumulate_grad_hook(lambda _, it=optimizer: it.step())
    for _ in range(13):
        model(torch.randn(4, 8)).mean().backward()


def updates_by_hand():
    rankwise.record()
    model = nn.Linear(8, 8)
    for _ in range(13):
        model(torch.randn(4, 8)).mean().backward()
        model.weight.data -= model.weight.grad


def inference():
    rankwise.record()
    model = nn.Sequential(nn.Linear(8, 8), *[nn.ReLU()] * 2)
    with torch.no_grad():
        for _ in range(13):
            dist.all_reduce(model(torch.randn(4, 8)))


def collectives_alone():
    rankwise.record()
    values = torch.ones(2, 2)
    for _ in range(13):
        dist.all_reduce(values @ values)
        dist.all_to_all_single(torch.empty(2, 2), values)


def evaluation_on_one_rank_before_training():
    rankwise.record()
    for _ in range(8):
        dist.all_reduce(torch.ones(1))
    model = nn.Linear(8, 8)
    for _ in range(20 * (dist.get_rank() == 0)):
        model(torch.randn(4, 8))
    loop(model=model)


@pytest.mark.parametrize(
    ("train", "once_a_step"),
    [
        pytest.param(fsdp, "Optimizer.step#AdamW.step", marks=FSDP2),
        pytest.param(
            pipeline,
            "Optimizer.step#SGD.step",
            marks=needs(torch.__version__ >= "2.7", "a 1F1B schedule that ends on Gloo"),
        ),
        (wrapping_optimizer, "Optimizer.step#SGD.step"),
        (optimizers_in_backward, "aten::linear"),
        (updates_by_hand, "aten::linear"),
        (inference, "aten::linear"),
        (collectives_alone, "aten::mm"),
        (evaluation_on_one_rank_before_training, "Optimizer.step#SGD.step"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_steps_are_found(train, once_a_step, tmp_path):
    log = run_forked(train, tmp_path)
    assert "Where the time goes" in log and "2 ranks" in log and "rankwise: warning" not in log
    first, second = (event_names(tmp_path / "traces", rank) for rank in (0, 1))
    assert steps_in(first) == steps_in(second) == WINDOW
    assert first.count(once_a_step) == len(WINDOW)


def test_steps_that_a_scaler_skips_on_one_rank_still_count(tmp_path):
    run_forked(scaler_that_skips_on_one_rank, tmp_path)
    [run] = rankwise.analyze(tmp_path / "traces").to_dict()["runs"]
    assert [call["bytes"] // 4 for call in run["collectives"]] == WINDOW
    assert event_names(tmp_path / "traces", 1).count("Optimizer.step#SGD.step") == 5


def compiled():
    rankwise.record(watch=True)
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compile(nn.Sequential(nn.Linear(8, 8)), backend="eager", fullgraph=True)(torch.ones(8))
    model = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    @torch.compile(backend=backend)
    def step(rows):
        model(rows).mean().backward()
        optimizer.step()

    for number in range(13):
        step(torch.randn(4, 8))
        if number == 1:
            at_first = len(graphs)
    assert len(graphs) == at_first >= 2


def test_a_compiled_step_is_recorded_and_not_compiled_again(tmp_path):
    assert "rankwise: warning" not in run_forked(compiled, tmp_path, ranks=1)
    assert steps_in(event_names(tmp_path / "traces", 0)) == WINDOW


class SlowToPickle:
    def __reduce__(self):
        time.sleep(0.1)
        return int, ()


def saves_checkpoints():
    def save(step):
        if dist.get_rank() == 0:
            torch.save(SlowToPickle(), "checkpoint")

    rankwise.record(warmup=2, steps=4)
    loop(6, save)


def test_saving_is_marked(tmp_path):
    run_forked(saves_checkpoints, tmp_path)
    assert finding(tmp_path / "traces", "checkpointing")["ranks"] == [0]


def pauses_twice():
    def pause(step):
        time.sleep(0.15)
        torch.ones(1)
        time.sleep(0.1 * dist.get_rank())  # late

    rankwise.record(warmup=2, steps=4)
    loop(6, pause)


def test_a_late_ranks_line_is_the_one_that_the_others_lack(tmp_path):
    run_forked(pauses_twice, tmp_path)
    found = finding(tmp_path / "traces", "untraced_host_time")
    assert found["ranks"] == [1] and line_of(__file__, "late") in found["evidence"]


def profiles_itself(first, last):
    profiler = torch.profiler.profile()

    def drive(step):
        if step == first:
            profiler.start()
        if step == last:
            profiler.stop()

    rankwise.record()
    loop(each_step=drive)
    assert sum(event.name == "aten::linear" for event in profiler.events()) == last - first


@pytest.mark.parametrize(
    ("first", "last", "recorded"), [(1, 3, WINDOW), (2, 8, []), (5, 7, []), (9, 11, [6, 7, 8])]
)
def test_the_scripts_own_profiler_comes_first(first, last, recorded, tmp_path):
    log = run_forked(profiles_itself, tmp_path, first, last, ranks=1, backend=None)
    assert ("the profiler itself" in log) == (recorded != WINDOW)
    if recorded:
        assert steps_in(event_names(tmp_path / "traces", 0)) == recorded
    else:
        assert "nothing was recorded" in log


def has_a_profiler_that_waits():
    """Its steps have other numbers and other bounds than ours."""
    rankwise.record()
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=99, warmup=1, active=1)
    ) as it:
        loop(each_step=lambda _: it.step())


def test_the_steps_of_a_profiler_that_waits_are_not_taken_for_ours(tmp_path):
    log = run_forked(has_a_profiler_that_waits, tmp_path, ranks=1, backend=None)
    assert "the mean of 6 steps" in log and "impossible_times" not in log
    assert steps_in(event_names(tmp_path / "traces", 0)) == WINDOW


def short():
    rankwise.record()
    loop(5)


def test_a_job_that_ends_in_the_warm_up_is_told_so(tmp_path):
    assert "ended after 5 steps" in run_forked(short, tmp_path, ranks=1, backend=None)


def fills_the_disk():
    rankwise.record(watch=True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    loop(100)
    print("trained")


def test_a_full_disk_gets_a_warning(tmp_path):
    log = run_forked(fills_the_disk, tmp_path, ranks=1, backend=None)
    assert "trained" in log and "cannot save" in log and "cannot write its figures" in log
    assert not [*tmp_path.glob("traces/*/steps-*/*")]


def loses_its_helper():
    def kill_helper(step):
        if step == 3:
            [helper] = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
            os.kill(int(helper), signal.SIGKILL)

    rankwise.record()
    loop(each_step=kill_helper)


def test_a_dead_helper_costs_only_the_verdict(tmp_path):
    assert "has ended early" in run_forked(loses_its_helper, tmp_path, ranks=1, backend=None)
    assert steps_in(event_names(tmp_path / "traces", 0)) == WINDOW


def forks_a_child_that_trains():
    def fork(step):
        if step == 8:
            child = torch.multiprocessing.get_context("fork").Process(
                target=updates_without_autograd
            )
            child.start()
            child.join()
            assert child.exitcode == 0

    def updates_without_autograd():
        optimizer = torch.optim.SGD([torch.ones(1)])
        for _ in range(13):
            optimizer.step()

    rankwise.record(watch=True)
    loop(each_step=fork)


def test_a_ranks_children_are_left_alone(tmp_path):
    run_forked(forks_a_child_that_trains, tmp_path, ranks=1)
    assert len([*tmp_path.glob("traces/2*")]) == 1
    assert steps_in(event_names(tmp_path / "traces", 0)) == WINDOW


def runs_out_of_memory():
    """There is no device, so CUDA's part is played by mocks."""
    observers = []
    snapshot = {"segments": [], "device_traces": [[]]}
    with (
        mock.patch("torch.cuda._lazy_call", lambda call: call()),
        mock.patch("torch.cuda.memory._record_memory_history") as history,
        mock.patch("torch.cuda.memory._snapshot", return_value=snapshot),
        mock.patch("torch._C._cuda_attach_out_of_memory_observer", observers.append, create=True),
    ):
        rankwise.record(memory=True)
        history.assert_called_once()
        if dist.get_rank() == 1:
            observers[0](0, 1, 2, 3)


def test_a_snapshot_is_left_under_the_ranks_name(tmp_path):
    run_forked(runs_out_of_memory, tmp_path)
    assert [rank["rank"] for rank in rankwise.memory(tmp_path / "traces").to_dict()["ranks"]] == [1]


def with_played_times(steps, step_ms):
    """Steps take no real time, and the clock that times them is set, so no load can disturb it."""
    now_ns, noise = time.monotonic_ns(), random.Random(0)

    def advance(step):
        nonlocal now_ns
        now_ns += int(step_ms(step) * 1e6 * noise.lognormvariate(0, 0.25))
        time.sleep(0.0002)

    with mock.patch("time.monotonic_ns", lambda: now_ns):
        rankwise.record(watch=True, hang_after=600)
        loop(steps, advance)


def noisy():
    with_played_times(2000, lambda step: 400 if step % 100 == 0 else 20)


def test_a_noisy_job_of_2000_steps_raises_no_alarm(tmp_path):
    run_forked(noisy, tmp_path, ranks=1, backend=None)
    out = tmp_path / "traces"
    assert len(logged(out, "step")) == 1999 and logged(out, "slowdown") == []
    assert [window["reason"] for window in logged(out, "window")] == ["first"]


def is_asked_for_many_windows():
    def ask(step):
        if len(logged("traces", "window")) < 7:
            Path("traces/record-now").touch() if step > 2 else None
        elif step > logged("traces", "window")[-1]["last_step"]:
            sys.exit()
        time.sleep(0.02)

    rankwise.record(watch=True, warmup=2, steps=1, hang_after=1)
    loop(10_000, ask)


def test_only_the_first_and_the_latest_windows_are_kept(tmp_path):
    run_forked(is_asked_for_many_windows, tmp_path, ranks=1, backend=None)
    planned = [window["folder"] for window in logged(tmp_path / "traces", "window")]
    kept = {path.name for path in tmp_path.glob("traces/*/steps-*")}
    assert kept == {planned[0], *planned[-4:]}


def slows_at_a_line_that_is_not_its_slowest():
    def wait(step):
        windows = logged("traces", "window")
        if step == 6:
            Path("traces/record-now").touch()
        if len(windows) == 2 and step > windows[1]["last_step"]:
            sys.exit()
        is_recorded = step <= 4 or (len(windows) == 2 and step >= windows[1]["first_step"])
        time.sleep(0.15 if is_recorded else 0.02)
        time.sleep(0.1 * (is_recorded and step > 4))  # grown

    rankwise.record(watch=True, warmup=2, steps=2, hang_after=4)
    loop(10_000, wait)


def test_a_slowdown_is_put_down_to_the_line_that_grew(tmp_path):
    log = run_forked(slows_at_a_line_that_is_not_its_slowest, tmp_path, ranks=1, backend=None)
    assert f"than before in `wait`, {line_of(__file__, 'grown')}" in words(log)


def hangs(how):
    def stop(step):
        if step == 8 and dist.get_rank() == 1:
            if how == "holding the GIL":
                ctypes.PyDLL(None).sleep(600)  # held
            while not os.path.exists("go on"):
                time.sleep(0.001)

    rankwise.record(watch=True, hang_after=1, warmup=100)
    loop(each_step=stop)
    until(lambda: "steps have resumed" in Path("log").read_text())


def test_a_rank_that_polls_is_named_and_cleared_when_it_goes_on(tmp_path):
    with forked(hangs, tmp_path, "polling", backend="rankwise") as ranks:
        until(
            lambda: (
                logged(tmp_path / "traces", "stalled")[-1:]
                and "in stop" in (tmp_path / "log").read_text()
            )
        )
        assert "Rank 1 holds the job up." in (tmp_path / "log").read_text()
        (tmp_path / "go on").touch()
        for rank in ranks:
            rank.join()
    assert logged(tmp_path / "traces", "resumed")[-1]["pause_us"] >= 1e6


@NEEDS_GLOO_DUMPS
def test_a_rank_that_holds_the_gil_is_named_with_its_line(tmp_path):
    with forked(hangs, tmp_path, "holding the GIL"):
        until(lambda: "in stop, holding the GIL" in (tmp_path / "log").read_text())
    log = words((tmp_path / "log").read_text())
    assert "Rank 1 holds the job up." in log and line_of(__file__, "held") in log


def pauses():
    """Rank 0 evaluates, and then saves, each for longer than a hang may last."""

    class Slow:
        def __reduce__(self):
            time.sleep(2.5)
            return int, ()

    def pause(step):
        if step == 3 and dist.get_rank() == 0:
            model, end = nn.Sequential(nn.Linear(8, 8), nn.ReLU()), time.monotonic() + 2.5
            while time.monotonic() < end:
                model(torch.randn(4, 8))
            torch.save(Slow(), "checkpoint")

    rankwise.record(watch=True, hang_after=2, warmup=100)
    loop(5, pause)


def test_evaluating_and_saving_on_one_rank_are_no_hang(tmp_path):
    run_forked(pauses, tmp_path)
    assert [logged(tmp_path / "traces", "stalled", rank) for rank in (0, 1)] == [[], []]
    assert len(logged(tmp_path / "traces", "step", 1)) == 4


@pytest.mark.parametrize(
    "options",
    [{"warmup": 0}, {"steps_from": "x"}, {"hang_after": 0}, {"stop": True, "watch": True}],
)
def test_wrong_arguments_are_refused(options):
    with pytest.raises(ValueError):
        rankwise.record(**options)
