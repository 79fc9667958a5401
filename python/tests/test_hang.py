"""`rankwise.hang` on the dumps of real jobs that hung, as PyTorch and our backend write them."""

import json
import os
import pickle
import sys
import weakref
from datetime import timedelta
from pathlib import Path

import pytest
import rankwise
import torch
import torch.distributed as dist
from jobs import on_ranks, run_to_end
from pytorch_versions import GLOO_DUMPS, NEEDS_GLOO_DUMPS

SCRIPT = Path(__file__).with_name("hung_jobs.py")
BOTH = ("gloo", "rankwise")
# Each case's backends, culprits and kind, and the comment on the line to be named. Gloo ends the
# process when sizes or types differ, and our backend notices a finished receive by itself.
CASES = {
    "never_joined": (BOTH, [2], "never_joined", "missed"),
    "never_sent": (BOTH, [2], "never_joined", "never_sent"),
    "never_finished": (["gloo"], [2], "never_finished", "never_finished"),
    "no_dump": (BOTH, [2], "no_dump", "missed"),
    "different_operation": (BOTH, [1], "different_operation", "different_operation"),
    "different_size": (["rankwise"], [1], "different_size", "different_size"),
    "different_type": (["rankwise"], [1], "different_type", "different_type"),
    "different_order": (BOTH, [1], "different_order", "different_order"),
    "cycle": (BOTH, [0, 1, 2], "cycle", "cycle"),
}
JOBS = [f"{backend}:{case}" for case, (backends, *_) in CASES.items() for backend in backends]


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    root = tmp_path_factory.mktemp("hangs")
    jobs = [job for job in (*JOBS, "gloo:healthy") if GLOO_DUMPS or "gloo" not in job]
    run_to_end([sys.executable, SCRIPT, root, *jobs])
    return lambda job: root / job / "dumps"


def comment_at(line):
    file, number = line.split(" in ")[0].rsplit(":", 1)
    assert file == str(SCRIPT)
    return SCRIPT.read_text().splitlines()[int(number) - 1].partition("# ")[2]


@pytest.mark.parametrize(
    "job", [pytest.param(job, marks=[NEEDS_GLOO_DUMPS] * ("gloo" in job)) for job in JOBS]
)
def test_names_the_rank_and_the_line(dumps, job):
    _, ranks, kind, comment = CASES[job.partition(":")[2]]
    report = rankwise.hang(dumps(job)).to_dict()
    assert [(it["rank"], it["kind"]) for it in report["culprits"]] == [(it, kind) for it in ranks]
    assert {comment_at(it["line"]) for it in report["culprits"]} == {comment}
    assert (report["verdict"], report["suspects"], report["warnings"]) == ("hung", [], [])


@pytest.mark.parametrize(
    ("backend", "comment"),
    [pytest.param("gloo", "last call", marks=NEEDS_GLOO_DUMPS), ("rankwise", "stopped here")],
)
def test_says_where_a_rank_that_never_joined_was_last_seen(dumps, backend, comment):
    (culprit,) = rankwise.hang(dumps(f"{backend}:never_joined")).to_dict()["culprits"]
    assert comment_at(culprit["last_line"]) == comment


@NEEDS_GLOO_DUMPS
def test_accuses_nobody_in_a_healthy_job(dumps):
    report = rankwise.hang(dumps("gloo:healthy")).to_dict()
    assert (report["verdict"], report["culprits"], report["suspects"]) == ("healthy", [], [])


@NEEDS_GLOO_DUMPS
def test_our_dumps_have_the_fields_of_pytorchs(dumps):
    theirs, ours = (
        pickle.loads((dumps(f"{it}:never_joined") / "rank_3").read_bytes()) for it in BOTH
    )
    assert theirs.keys() <= ours.keys()
    assert theirs["pg_config"] == ours["pg_config"]
    assert theirs["entries"][-1].keys() <= ours["entries"][-1].keys()
    same = (
        "process_group",
        "collective_seq_id",
        "input_sizes",
        "output_dtypes",
        "state",
        "retired",
    )
    for field in same:
        assert ours["entries"][-1][field] == theirs["entries"][-1][field]


def test_the_report_is_the_commands(dumps):
    folder = dumps("rankwise:never_joined")
    report = rankwise.hang(*folder.iterdir())
    printed = run_to_end([sys.executable, "-m", "rankwise", "hang", folder, "--json"])
    assert report.to_dict() == json.loads(printed)
    assert list(report.table("ranks").state) == ["waiting", "waiting", "culprit", "waiting"]
    assert "Rank 2 holds the job up" in repr(report)


def test_errors_have_pythons_types(tmp_path):
    with pytest.raises(FileNotFoundError):
        rankwise.hang(tmp_path / "absent")
    (tmp_path / "rank_0").write_bytes(pickle.dumps(os.getcwd, protocol=2))
    with pytest.raises(ValueError, match="rank_0: refused"):
        rankwise.hang(tmp_path)


@on_ranks(2, backends=["rankwise"])
@pytest.mark.parametrize(
    "setting", ["", "TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_FR_BUFFER_SIZE", "nccl"]
)
def test_dumps_unless_turned_off_or_another_backend_has(setting, tmp_path):
    rank, store = dist.get_rank(), dist.group.WORLD.get_group_store()
    dist.destroy_process_group()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_FR_DUMP_TEMP_FILE", f"{tmp_path}/dump_")
        if setting.startswith("TORCH"):
            patch.setenv(setting, "0")
        dist.init_process_group("rankwise", store=store, rank=rank, world_size=2)
    file = tmp_path / f"dump_{rank}"
    if setting == "nccl":
        file.write_text("NCCL's dump")
        os.utime(file, (2**32, 2**32))
    if rank == 0:
        # A call with wrong arguments takes no number.
        with pytest.raises(ValueError, match="root"):
            dist.group.WORLD._get_backend(torch.device("cpu")).broadcast([torch.ones(1)], rooted(7))
    with pytest.raises(dist.DistBackendError, match="ranks disagree"):
        dist.all_reduce(torch.ones(1 + rank))
    if setting == "nccl":
        assert file.read_text() == "NCCL's dump"
    elif setting:
        assert not file.exists()
    else:
        entries = pickle.loads(file.read_bytes())["entries"]
        assert [(it["collective_seq_id"], it["input_sizes"]) for it in entries] == [
            (1, [[1 + rank]])
        ]


def rooted(root):
    options = dist.BroadcastOptions()
    options.rootRank, options.asyncOp = root, False
    return options


@on_ranks(2, backends=["rankwise"])
def test_recording_keeps_no_tensor_alive():
    values = torch.ones(4)
    dist.all_reduce(values)
    (dist.send if dist.get_rank() else dist.recv)(values, 1 - dist.get_rank())
    dist.group.WORLD.barrier(timeout=timedelta(minutes=5)).wait()
    reference = weakref.ref(values)
    del values
    assert reference() is None
