"""Every view, with its figures checked against the JSON."""

import csv
import json
from statistics import mean

import pytest
from playwright.sync_api import expect
from viewer import (
    EXAMPLES,
    VIEWS,
    amount,
    analysis,
    figure,
    open_view,
    rows,
    run,
    settle,
    shown,
    write_trace,
)


@pytest.mark.parametrize(
    ("address", "path"),
    [
        ("file", "single/h100-qwen.json.gz"),
        ("server", "jobs/ddp2-stacks"),
        ("server", "jobs/dlrm8-nccl"),
    ],
    indirect=["address"],
)
def test_every_view_agrees_with_the_json(page, address, traces, path):
    report = analysis(traces / path)
    first = report["ranks"][0]
    page.goto(address(traces / path))
    for view in reversed(VIEWS):
        open_view(page, view)

    steps = [step["duration_us"] for rank in report["ranks"] for step in rank["steps"]]
    assert figure(page, "Step") == shown(mean(steps))
    findings = page.locator(".findings a").all_inner_texts()
    assert findings == [finding["evidence"] for finding in report["findings"]]

    if len(report["ranks"]) > 1:
        open_view(page, "Ranks")
        calls = rows(page.get_by_role("region", name="collective").last)
        for row, call in zip(calls, report["collectives"], strict=False):
            assert int(row["Last rank"]) == call["last_rank"]
            assert amount(row["Transfer"]) == shown(call["transfer_us"])
        assert len(calls) == min(25, len(report["collectives"]))
        open_view(page, "Operators")
        page.get_by_label("Rank", exact=True).select_option("0")
        expect(page.get_by_label("Group by")).to_have_value("")

    for view, table, heading, field in [
        ("Operators", "operators", "Host self", "host_self_us"),
        ("Kernels", "kernels", "Total", "total_us"),
        ("Modules", "modules", "Host total", "host_total_us"),
    ]:
        open_view(page, view)
        if not first[table]:
            expect(page.get_by_text("Nothing to show. This needs")).to_be_visible()
            continue
        page.get_by_role("button", name=heading).click()
        assert amount(rows(page)[0][heading]) == shown(max(row[field] for row in first[table]))

    open_view(page, "Memory")
    if first["memory"]:
        assert figure(page, "Peak") in [shown(memory["peak_bytes"]) for memory in first["memory"]]
    else:
        expect(page.get_by_text("profile_memory=True")).to_be_visible()


def test_a_finding_leads_to_its_evidence(page, address):
    page.goto(address(EXAMPLES / "slow-loader"))
    page.get_by_role("link", name="Rank 2").first.click()
    stragglers = page.get_by_role("region", name="Stragglers")
    expect(stragglers).to_be_visible()
    assert [(row["Rank"], row["Phase"]) for row in rows(stragglers)] == [("2", "data_loading")]
    page.get_by_role("img", name="Lateness by rank and step").hover(position={"x": 340, "y": 30})
    expect(page.get_by_role("tooltip")).to_contain_text("Rank 2, step")


def test_tables_filter_group_and_export(page, serve):
    ranks = analysis(EXAMPLES / "balanced")["ranks"]
    own = [row for rank in ranks for row in rank["operators"] if row["name"] == "aten::addmm"]
    page.goto(serve(EXAMPLES / "balanced") + "#operators")
    settle(page)
    totals = [amount(row["Host self"]) for row in rows(page)]
    assert totals == sorted(totals, reverse=True)
    page.get_by_label("Filter").fill("ATEN::ADDMM")
    page.get_by_label("Group by").select_option("")
    expect(page.get_by_text("4 rows", exact=True)).to_be_visible()
    page.get_by_label("Group by").select_option("name")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    [saved] = csv.DictReader(download.value.path().read_text().splitlines())
    assert int(saved["calls"]) == sum(row["calls"] for row in own)
    assert float(saved["host_self_us"]) == pytest.approx(sum(row["host_self_us"] for row in own))


def test_names_full_of_markup_stay_text(page, address, tmp_path):
    name = "=1+1</script><img src=x onerror=\"console.error('ran')\"><b>&amp;'${x}%SNAPSHOT%"
    page.goto(address(write_trace(tmp_path / "<img src=x>" / "<b>.json", name).parent))
    for view in VIEWS:
        open_view(page, view)
        if view in ("Overview", "Timeline", "Operators", "Kernels", "Modules", "Memory"):
            expect(page.locator("main")).to_contain_text(name)
        expect(page.locator("img, td b, button b")).to_have_count(0)
    open_view(page, "Operators")
    page.get_by_role("cell", name=name).hover()
    expect(page.get_by_role("tooltip")).to_have_text(name)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    saved = csv.DictReader(download.value.path().read_text().splitlines())
    assert f"'{name}" in [row["name"] for row in saved]


def test_a_saved_diff_opens_at_the_change_and_needs_no_network(page, tmp_path):
    runs = [EXAMPLES / "slow-loader", EXAMPLES / "balanced"]
    step = json.loads(run("diff", *runs, "--json", "--html", tmp_path / "diff.html"))["step"]
    requests = []
    page.on("request", lambda request: requests.append(request.url.split(":")[0]))
    page.goto((tmp_path / "diff.html").as_uri())
    settle(page)
    assert figure(page, "Change") == shown(step["change_us"])
    page.get_by_role("button", name="Swap").click()
    expect(page.get_by_role("region", name="The step", exact=True)).to_contain_text("slower")
    assert set(requests) <= {"file", "data"}


def test_a_diff_goes_from_the_first_path_to_the_second(page, serve, tmp_path):
    paths = [EXAMPLES / "balanced", EXAMPLES / "slow-loader"]
    for given, verdict in [(paths, "slower"), (paths[::-1], "faster")]:
        page.goto(serve(*given) + "#diff")
        expect(page.get_by_role("region", name="The step", exact=True)).to_contain_text(verdict)

    ranks = [EXAMPLES / f"slow-loader/rank{rank}.pt.trace.json.gz" for rank in (2, 0)]
    run("diff", *ranks, "--html", tmp_path / "ranks.html")
    page.goto((tmp_path / "ranks.html").as_uri())
    settle(page)
    parts = rows(page.get_by_role("region", name="Parts of the step"))
    assert {row["Name"]: row["Verdict"] for row in parts}["Data loader"] == "faster"


def test_benchmarks_are_overlaid_with_their_link_matrix(page, serve, tmp_path):
    sweep = ["bench", "--np", "2", "--ss", "64,4096", "--n", "3", "--json"]
    (tmp_path / "b.json").write_text(run(*sweep, "--op", "max"))
    saving = ["--html", tmp_path / "a.html", "--baseline", tmp_path / "slow.txt"]
    baseline = json.loads((tmp_path / "b.json").read_text())
    baseline["rows"] = [row | {"op": "sum", "p50_us": 1e8} for row in baseline["rows"]]
    (tmp_path / "slow.txt").write_text(json.dumps(baseline))
    (tmp_path / "a.json").write_text(run(*sweep, *saving))
    (tmp_path / "links.json").write_text(run("bench", "--np", "2", "--matrix", "--json"))
    measured = json.loads((tmp_path / "a.json").read_text())["rows"] + baseline["rows"]

    page.goto((tmp_path / "a.html").as_uri())
    settle(page)
    assert [amount(row["P50"]) for row in rows(page)] == [shown(row["p50_us"]) for row in measured]

    page.goto(serve(*sorted(tmp_path.glob("*.json"))))
    latency = page.get_by_role("region", name="Latency", exact=True)
    expect(latency).to_contain_text("a.json, sum")
    expect(latency).to_contain_text("b.json, max")
    page.get_by_role("img", name="Link bandwidth").hover(position={"x": 200, "y": 30})
    expect(page.get_by_role("tooltip")).to_contain_text("From rank 0 to rank 1")


def test_the_late_one_of_256_ranks_is_named_and_the_page_fits_a_phone(page, serve, tmp_path):
    for rank in range(256):
        write_trace(tmp_path / f"{rank}.json", rank=rank, ranks=256, late_us=4000 * (rank == 201))
    page.goto(serve(tmp_path) + "#ranks")
    heat_map = page.get_by_role("region", name="Who is late")
    expect(heat_map.get_by_role("link").first).to_have_text("rank 201, 4 ms")
    expect(page.get_by_role("img", name="Rank 201 Transfer")).to_be_in_viewport()
    page.set_viewport_size({"width": 390, "height": 800})
    for view in VIEWS:
        open_view(page, view)
        assert page.evaluate("document.documentElement.scrollWidth") == 390, view
        if view == "Ranks":
            assert 256 < heat_map.locator("canvas").bounding_box()["width"] < 390


def test_a_step_that_is_cut_off_changes_no_ranks_mean(page, serve, tmp_path):
    def labels_of_rank_0(folder, more_events):
        folder.mkdir()
        for rank in range(2):
            write_trace(path := folder / f"{rank}.json", rank=rank, ranks=2)
            trace = json.loads(path.read_text())
            trace["traceEvents"] += more_events(trace["traceEvents"])
            path.write_text(json.dumps(trace))
        page.goto(serve(folder) + "#ranks")
        settle(page)
        marks = page.get_by_role("img", name="Rank 0").all()
        return [mark.get_attribute("aria-label") for mark in marks]

    def empty_step(events):
        last = next(event for event in events if event["name"] == "ProfilerStep#2")
        return [last | {"name": "ProfilerStep#3", "ts": last["ts"] + last["dur"], "dur": 5}]

    whole = labels_of_rank_0(tmp_path / "whole", lambda _: [])
    assert any("Compute: 1.5 ms" in label for label in whole)
    assert labels_of_rank_0(tmp_path / "cut", empty_step) == whole


def test_the_keyboard_reaches_views_and_definitions(page, serve):
    page.goto(serve(EXAMPLES / "balanced"))
    settle(page)
    page.keyboard.press("4")
    page.get_by_role("button", name="Host self").focus()
    expect(page.get_by_role("tooltip")).to_contain_text("less the operators")
    background = "getComputedStyle(document.documentElement).backgroundColor"
    light = page.evaluate(background)
    page.get_by_label("Switch between light and dark").press("Enter")
    assert page.evaluate(background) != light
