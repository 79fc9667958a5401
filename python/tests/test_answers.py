"""`rankwise.diff`, `rankwise.predict`, and a rank's events."""

import gzip
import json
import shutil
import sys

import pytest
import rankwise
from jobs import ROOT, run_to_end

SLOW, BALANCED = ROOT / "examples/slow-loader", ROOT / "examples/balanced"


def printed(*arguments):
    return json.loads(run_to_end([sys.executable, "-m", "rankwise", *arguments, "--json"]))


def test_a_diff_is_the_commands():
    found = rankwise.diff(BALANCED, SLOW, steps=iter([3, 4]))
    assert found.to_dict() == printed("diff", BALANCED, SLOW, "--step", "3,4")
    chosen = rankwise.diff(ROOT / "examples", ROOT / "examples", run_a="slow", run_b="bal")
    assert chosen.table().verdict[0] == "faster" and "faster" in repr(chosen)
    with pytest.raises(ValueError, match="no run matches 'other'"):
        rankwise.diff(BALANCED, SLOW, run_b="other")


def test_a_prediction_is_the_commands():
    changes = {"without_stragglers": True, "network_speedup": 2, "speedup": {"Work": 1.5}}
    found = rankwise.predict(SLOW, **changes)
    flags = ["--without-stragglers", "--network-speedup", "2", "--speedup", "Work=1.5"]
    assert found.to_dict() == printed("predict", SLOW, *flags)
    assert len(found.table()) > 0 and "would go" in repr(found)
    fixed = printed("predict", SLOW, "--fix", "data_loading", "--balanced")
    assert rankwise.predict(SLOW, fix="data_loading", balanced=True).to_dict() == fixed
    for wrong in ({"speedup": {"nothing": 2}}, {"fix": ["nothing"]}, {"network_speedup": -1}):
        with pytest.raises(ValueError):
            rankwise.predict(SLOW, **wrong)


@pytest.mark.parametrize("name", ["job", "job/rank2.pt.trace.json.gz", "job.tar.gz", "job.zip"])
def test_events_are_found_after_the_working_folder_has_changed(name, tmp_path, monkeypatch):
    shutil.copytree(SLOW, tmp_path / "job")
    for kind in ("gztar", "zip"):
        shutil.make_archive(tmp_path / "job", kind, SLOW)
    monkeypatch.chdir(tmp_path)
    report = rankwise.analyze(name)
    before = report.events(2)
    monkeypatch.chdir(ROOT)
    assert report.events(2).equals(before)


def test_events_are_those_of_the_ranks_file(tmp_path):
    archive = shutil.make_archive(tmp_path / "job", "gztar", SLOW)
    events = rankwise.analyze(archive).events(2)
    recorded = json.loads(gzip.decompress((SLOW / "rank2.pt.trace.json.gz").read_bytes()))
    operators = [event for event in recorded["traceEvents"] if event.get("cat") == "cpu_op"]
    found = events[events.kind == "operator"]
    assert sorted(found.name) == sorted(event["name"] for event in operators)
    assert found.duration_us.sum() == pytest.approx(sum(event["dur"] for event in operators))
    assert set(events.name[found[found.name == "aten::addmm"].parent]) == {"aten::linear"}
    with pytest.raises(ValueError, match="no trace of rank 9"):
        rankwise.analyze(SLOW).events(9)


def test_device_work_leads_to_its_launch_and_operator(tmp_path):
    def event(category, name, start, duration, **args):
        place = {"ph": "X", "pid": 0, "tid": 7, "ts": 1000 + start, "dur": duration}
        return place | {"cat": category, "name": name, "args": args}

    trace = [
        event("user_annotation", "ProfilerStep#3", 0, 50),
        event("cpu_op", "aten::mm", 10, 8, **{"Input Dims": [[4, 8]]}),
        event("cuda_runtime", "cudaLaunchKernel", 12, 3, correlation=1),
        event("kernel", "gemm", 20, 1.5, correlation=1, device=0, stream=7),
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": trace}))
    events = rankwise.analyze(tmp_path).events()
    kernel = events.iloc[-1]
    columns = ["kind", "name", "start_us", "step", "stream", "operator", "input_shapes"]
    assert list(kernel[columns]) == ["kernel", "gemm", 20, "3", 7, "aten::mm", "[[4, 8]]"]
    assert events.name[kernel.parent] == "cudaLaunchKernel"
