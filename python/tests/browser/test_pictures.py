"""The account, predictions, the job's shape, the pipeline and the roofline, against the command."""

import json
import re
import shlex
from itertools import pairwise

import pytest
from playwright.sync_api import expect
from viewer import (
    EXAMPLES,
    amount,
    analysis,
    drag,
    figure,
    open_view,
    rows,
    run,
    settle,
    shown,
    table,
    write_trace,
)
from written import Fault, Job, write_job

JOB = Job(Fault.SLOW_GPU, tensor=2, pipeline=2, data=2, microbatches=4, layers=1)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write_job(JOB, folder)
    return folder


def predicted(path, *flags):
    return json.loads(run("predict", path, "--json", *flags))["predicted_step_us"]


def assert_predicts(page, path, *flags):
    """The page names the command that gives its figure."""
    card = page.get_by_role("region", name="What if")
    expect(card.locator(".code")).to_contain_text(flags[-1])
    words = shlex.split(card.locator(".code").inner_text())
    assert words == ["rankwise", "predict", "PATH", "--run", path.name, *flags]
    assert figure(card, "Predicted step") == shown(predicted(path, *words[3:]))


def boxes(shapes):
    """Each shape's name, and where it is drawn."""
    return shapes.evaluate_all(
        "all => all.map(it => [it.ariaLabel, it.children[0].getBoundingClientRect().toJSON()])"
    )


def cells_of(page):
    """Each rank's place on the screen and its figure."""
    cells = page.get_by_label("Ranks by stage and copy").locator("g")
    return {
        int(re.match(r"Rank (\d+)", text)[1]): (box["x"], box["y"], amount(text.split(": ")[1]))
        for text, box in boxes(cells)
    }


# The server's answers are made by the same code, and the tests below ask for each of them.
@pytest.mark.parametrize("address", ["file"], indirect=True)
def test_the_pictures_of_a_pipelined_job_agree_with_the_command(page, address, job):
    report = analysis(job)
    account = report["account"]
    [slow] = json.loads((job / "truth.json").read_text())["ranks"]
    page.goto(address(job))
    page.get_by_role("button", name="Show the losses under").click()
    losses = page.get_by_label("Losses").get_by_role("listitem")
    expect(losses).to_have_count(len(account["losses"]))
    assert [amount(text) for text in losses.locator("b").all_inner_texts()] == [
        shown(loss["us_per_step"]) for loss in account["losses"]
    ]
    assert figure(page, "Useful") == shown(account["useful_us"])

    page.get_by_role("checkbox", name="Slow rank").check()
    page.get_by_role("checkbox", name="Pipeline bubble").check()
    page.reload()
    assert_predicts(page, job, "--fix", "pipeline_bubble", "--fix", "slow_rank")

    losses.get_by_role("link", name="Slow rank").click()
    expect(page.get_by_role("heading", name=f"Rank {slow}")).to_be_visible()
    cells = cells_of(page)
    assert max(cells, key=lambda rank: cells[rank][2]) == slow
    xs, ys = (sorted({cell[axis] for cell in cells.values()}) for axis in (0, 1))
    assert {rank: (xs.index(x), ys.index(y)) for rank, (x, y, _) in cells.items()} == {
        rank: (rank % 4, JOB.stage(rank)) for rank in range(JOB.ranks)
    }
    page.get_by_label("Colour by").select_option("waiting")
    page.reload()
    settle(page)
    assert {rank: cell[2] for rank, cell in cells_of(page).items()} == {
        rank["rank"]: shown(rank["waiting_us"]) for rank in account["ranks"]
    }

    open_view(page, "Overview")
    losses.get_by_role("link", name="Pipeline bubble").click()
    page.get_by_label("Pipeline", exact=True).select_option("3")
    page.reload()
    settle(page)
    assert figure(page, "Bubble") == pytest.approx(report["pipeline"]["bubble_share"], abs=0.005)
    for stage, order in enumerate(["F1 F2 B1 F3 B2 F4 B3 B4", "F1 B1 F2 B2 F3 B3 F4 B4"]):
        passes = page.get_by_role("group", name=f"Stage {stage}").get_by_label("microbatch")
        drawn = sorted((box["x"], box["width"], text) for text, box in boxes(passes))
        assert [text[0] + text.split()[2] for *_, text in drawn] == order.split()
        assert all(f"rank {3 + 4 * stage}:" in text for *_, text in drawn)
        assert all(a[0] + a[1] <= b[0] for a, b in pairwise(drawn))
    drag(page, page.get_by_label("Passes by stage"), 0.06, 0.3)
    page.reload()
    expect(page.get_by_role("button", name="Show all")).to_be_visible()
    first = page.get_by_label("Forward, microbatch 1").last
    length = amount(first.get_attribute("aria-label").split(": ")[1])
    expect(page.get_by_label("Backward, microbatch 4")).to_have_count(0)
    first.click()
    expect(page.get_by_label("Rank", exact=True)).to_have_value("7")
    span = page.get_by_role("status").inner_text().removesuffix(" shown")
    assert amount(span) == pytest.approx(2 * length, rel=0.01)

    open_view(page, "Roofline")
    operators = [
        row for row in table("roofline", job, "--rank", "7") if row["tflops"] and row["bytes"]
    ]
    expect(page.locator(".point")).to_have_count(len(operators))
    page.locator("a:has(.point)").first.press("Enter")
    page.reload()
    picture = page.get_by_role("region", name="The roofline")
    assert figure(picture, "TFLOP/s") == shown(operators[0]["tflops"])
    # A point lies as far below its roof as the table says, on the axis's own scale.
    ticks = picture.locator(".axes g:has(text[text-anchor=end])").evaluate_all(
        "all => all.map(it => [it.textContent, it.transform.baseVal[0].matrix.f])"
    )
    (low, bottom), (high, top) = [(amount(text), y) for text, y in ticks[:2]]
    point = float(picture.locator(".chosen").get_attribute("cy"))
    roof = float(picture.locator("line.roof").first.get_attribute("y1"))
    assert (high / low) ** ((roof - point) / (bottom - top)) == shown(operators[0]["peak_share"])


def test_the_passes_of_a_recorded_pipeline_follow_one_another(page, serve, traces):
    page.goto(serve(traces / "causes/pipeline-4") + "#pipeline")
    settle(page)
    for number in range(1, 5):
        drawn = boxes(page.get_by_label(f"microbatch {number}"))
        # Forward down the four stages and backward up again, each after the one before.
        forward = [box for text, box in drawn if "Forward" in text]
        backward = [box for text, box in drawn if "Backward" in text]
        way = forward + backward[::-1]
        assert len(way) == 8
        assert all(a["right"] <= b["left"] + 5 for a, b in pairwise(way))


def test_no_rank_is_blamed_for_waiting_on_one_without_a_trace(page, serve, tmp_path):
    write_job(Job(Fault.SLOW_GPU, pipeline=3, data=2, microbatches=3, layers=1), tmp_path)
    # It is of the middle stage, so no message joins the rest of its pipeline.
    assert json.loads((tmp_path / "truth.json").read_text())["ranks"] == [3]
    (tmp_path / "rank3.pt.trace.json.gz").unlink()
    address = serve(tmp_path)
    page.goto(address + "#ranks")
    expect(page.get_by_text("Only 5 of 6 ranks have a trace, so one copy")).to_be_visible()
    cells = cells_of(page)
    assert max(late for *_, late in cells.values()) < 5000
    assert cells[0][0] == cells[2][0] == cells[4][0] < cells[1][0] == cells[5][0]

    page.goto(address + "#pipeline?through=3&step=99")
    expect(page.get_by_role("note")).to_have_text(
        [re.compile("There is no rank 3 here"), re.compile("There is no step 99 here")]
    )
    page.goto(address + "#pipeline?through=5")
    expect(page.get_by_role("group", name="Stage 2")).to_contain_text("123")
    expect(page.get_by_role("note")).to_have_count(0)


def test_a_loss_leads_to_its_longest_instance(page, serve):
    page.goto(serve(EXAMPLES / "slow-loader"))
    page.get_by_label("Losses").get_by_role("link", name="Data loading").click()
    measured = page.get_by_role("region", name="Range")
    expect(measured.get_by_role("table")).to_be_visible()
    longest = rows(measured)[0]
    assert "DataLoader" in longest["Name"]
    assert amount(longest["Total"]) == pytest.approx(80_000, rel=0.05)
    assert "_2.0-2.0" in page.url
    expect(page.get_by_role("button", name="Rank 2")).to_be_in_viewport()


def test_any_changes_are_predicted_as_the_command_does(page, serve, tmp_path):
    path = EXAMPLES / "slow-loader"
    page.goto(serve(path))
    page.get_by_label("Backward").select_option("4")
    page.get_by_label("Network").select_option("inf")
    page.get_by_role("checkbox", name="All uneven work").check()
    changes = ["--speedup", "backward=4", "--balanced", "--network-speedup", "inf"]
    assert_predicts(page, path, *changes)
    changed = page.url.split("#")[1]

    # One step is too few to find a straggler in, and a prediction goes by all of them.
    step = analysis(path)["ranks"][0]["steps"][1]["name"]
    options = ["--step", step, "--communication=it's $(not) `here`"]
    page.goto(serve(path, *options) + "#overview?if=without-stragglers")
    assert_predicts(page, path, *options, "--without-stragglers")
    assert figure(page, "Predicted step") < 0.8 * figure(page, "Measured step")

    run("analyze", path, "--html", tmp_path / "report.html")
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#{changed}")
    expect(page.get_by_role("alert")).to_contain_text("not in the saved report")
    expect(page.get_by_text(" ".join(changes))).to_be_visible()


def test_the_late_one_of_1024_ranks_is_in_sight_on_any_screen(page, serve, tmp_path):
    for rank in range(1024):
        write_trace(tmp_path / f"{rank}.json", rank=rank, ranks=1024, late_us=4000 * (rank == 777))
    page.goto(serve(tmp_path) + "#ranks?colour=late_to_calls")
    grid = page.get_by_label("Ranks by stage and copy")
    expect(grid.locator("g")).to_have_count(1024)
    expect(grid).to_be_in_viewport(ratio=1)
    late = {rank: cell[2] for rank, cell in cells_of(page).items() if cell[2]}
    assert late == {777: shown(4000)}
    page.set_viewport_size({"width": 390, "height": 800})
    grid.locator("g").nth(777).click()
    grid.press("ArrowRight")
    expect(page.locator("h2", has_text="Rank 778")).to_be_visible()
    assert max(x for x, *_ in cells_of(page).values()) < 390 - 14
