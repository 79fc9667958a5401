"""What the address holds, and what the page does when it no longer fits the files."""

import json
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from viewer import (
    EXAMPLES,
    Viewer,
    amount,
    analysis,
    exported,
    open_view,
    parse_csv,
    rows,
    run,
    settle,
    write_gpu_trace,
    write_trace,
)

STATE = """() => JSON.stringify({
    text: document.body.querySelector("#app").innerText,
    controls: [...document.querySelectorAll("input, select")].map((control) => control.value),
    pictures: [...document.querySelectorAll(".chart canvas")].map((canvas) => canvas.toDataURL()),
    boxes: [...document.querySelectorAll(".flame button")].map((box) => box.style.width),
    background: getComputedStyle(document.documentElement).backgroundColor,
})"""


def look_often(page):
    """The page looks for new files every two seconds, which is a long time for a test."""
    page.add_init_script("""{
        const plain = setTimeout;
        window.setTimeout = (action, delay) => plain(action, delay === 2000 ? 200 : delay);
    }""")


def drag_over_chart(page, start, end):
    chart = page.locator(".u-over").first
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 50, steps=2)
    page.mouse.up()


def test_every_control_survives_a_reload(page, serve, tmp_path):
    trace = json.loads(write_gpu_trace(tmp_path / "job/0.json", calls=40).read_text())
    for at in range(2):
        module = {"ph": "X", "cat": "python_function", "name": f"nn.Module: Block_{at}"}
        trace["traceEvents"] += [module | {"ts": 1009 + 500 * at, "dur": 500, "pid": 1, "tid": 1}]
    (tmp_path / "job/0.json").write_text(json.dumps(trace))
    page.goto(serve(tmp_path / "job") + "#operators")

    def state():
        page.mouse.move(0, 0)
        page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        settle(page)
        return page.evaluate(STATE)

    def check(*actions):
        """Each action changes the page, and a reload then changes nothing."""
        for at, action in enumerate(actions):
            before = state()
            action()
            assert state() != before, at
        before = state()
        page.reload()
        assert state() == before

    def press(name):
        return lambda: page.get_by_role("button", name=name).first.click()

    def choose(name, value):
        return lambda: page.get_by_label(name).first.select_option(value)

    check(
        press("Operators by stack"),
        press("Host total"),
        press("Host total"),
        lambda: page.get_by_label("Filter").fill("aten::mm"),
        press("Show more rows"),
        press("aten::mm"),
        press("Switch between light and dark"),
    )
    check(choose("Group by", "name"))
    open_view(page, "Modules")
    check(choose("Width is", "host"), press("Block_1"))
    open_view(page, "Memory")
    check(
        choose("Memory of", "1"),
        lambda: drag_over_chart(page, 0.2, 0.4),
        lambda: page.locator(".u-legend th", has_text="Reserved").click(),
    )
    check(press("Zoom out"))


def test_back_returns_to_the_place_on_the_page(page, serve, tmp_path):
    url = serve(write_gpu_trace(tmp_path / "0.json", calls=100))
    page.goto(url + "#operators?table=operators-by-shape&operators-by-shape.rows=100")
    page.get_by_role("button", name="aten::mm").nth(80).click()
    link = page.get_by_role("link", name="Its kernels")
    link.click()
    expect(page.get_by_role("heading", name="Kernels by name")).to_be_in_viewport()
    page.go_back()
    expect(link).to_be_in_viewport()


def test_an_address_that_does_not_fit_says_so(page, serve):
    url = serve(EXAMPLES / "balanced")
    for route, words in [
        ("operators?rank=9", "no rank 9 here, so this shows all ranks"),
        ("operators?table=gone", "no table gone here, so this shows operators"),
        ("gone", "no view gone here, so this shows overview"),
    ]:
        page.goto(f"{url}#{route}")
        expect(page.get_by_role("note")).to_contain_text(words)
    for route in ("diff?before=gone", "operators?run=gone"):
        page.goto(f"{url}#{route}")
        expect(page.locator("main h2")).to_have_text(["There is no run named gone"])
    page.get_by_role("link", name="balanced").click()
    expect(page.get_by_role("cell", name="aten::mm").first).to_be_visible()


def write_windows(folder, *first_steps):
    for first in first_steps:
        for rank in range(2):
            write_trace(folder / f"{first}.{rank}.json", rank=rank, ranks=2, first_step=first)


def test_folders_of_one_name_stay_apart_and_open_as_on_the_command_line(page, serve, tmp_path):
    folders = [tmp_path / "main/logs", tmp_path / "branch/logs"]
    write_windows(folders[0], 10, 20)
    write_windows(folders[1], 30, 40)
    look_often(page)
    page.goto(serve(*folders))
    choice = page.get_by_label("Run", exact=True)
    expect(choice.locator("option")).to_have_text(["main/logs", "branch/logs"])
    assert run("analyze", *folders).count("logs/steps 40-42") > 1
    expect(page.get_by_label("Window")).to_have_value("logs/steps 40-42")

    diff = json.loads(run("diff", *folders, "--json"))
    open_view(page, "Diff")
    write_windows(tmp_path / "later", 50)
    for path in (tmp_path / "later").iterdir():
        path.rename(folders[0] / path.name)
    expect(
        page.get_by_label("Before", exact=True).locator("option", has_text="steps 50-52")
    ).to_have_count(1)
    for _ in range(2):
        expect(page.get_by_label("Before", exact=True)).to_have_value(diff["before"]["name"])
        expect(page.get_by_label("After", exact=True)).to_have_value(diff["after"]["name"])
        page.reload()

    # Of five runs, a saved report compares neighbours and the pair that it opens with.
    run("analyze", *folders, "--html", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri() + "#diff")
    expect(page.get_by_label("Before", exact=True)).to_have_value("logs/steps 50-52")
    expect(page.get_by_role("region", name="Parts of the step")).to_be_visible()


def test_a_diff_gives_the_change_on_the_rank_that_it_names(page, serve):
    jobs = [EXAMPLES / "balanced", EXAMPLES / "slow-loader"]
    page.goto(serve(*jobs) + "#diff")
    settle(page)
    parts = {row["Name"]: row for row in rows(page.get_by_role("region", name="Parts of the step"))}
    loader = parts["Data loader"]
    own = [analysis(job)["ranks"][2]["steps"] for job in jobs]
    before, after = (sum(step["breakdown"]["data_loader_us"] for step in it) / 6 for it in own)
    assert loader["Rank"] == "2"
    assert amount(loader["Change on that rank"]) == pytest.approx(after - before, rel=0.006)
    expected = parse_csv(run("diff", *jobs, "--format", "csv"))
    assert exported(page, button="Export all as CSV") == expected
    page.get_by_role("button", name="enumerate(DataLoader)").click()
    page.get_by_role("link", name="On the timeline after").click()
    expect(page.get_by_text("6 events found")).to_be_visible()


def test_a_run_is_followed_while_its_folder_is_written(page, serve, tmp_path):
    whole = [write_trace(tmp_path / f"{it}.json", rank=it, ranks=2).read_text() for it in range(2)]
    job = tmp_path / "job"
    job.mkdir()
    # Only its last bytes are missing, so completing it adds no event.
    (job / "rank0.json").write_text(whole[0][:-2])
    (job / "rank1.json").write_bytes(bytes(100))
    look_often(page)
    page.goto(serve(job))
    warnings = page.get_by_role("region", name="Warnings")
    expect(warnings).to_contain_text("cut short")
    expect(page.get_by_role("region", name="could not be read")).to_contain_text("rank1.json")

    (job / "rank0.json").write_text(whole[0])
    expect(warnings.get_by_text("cut short")).to_have_count(0)
    first_address = page.url
    assert "run=rank0" in first_address

    # The run is now named after its folder.
    (job / "rank1.json").write_text(whole[1])
    expect(page.get_by_label("Rank", exact=True).locator("option")).to_have_count(3)
    expect(page.get_by_text("could not be read")).to_have_count(0)
    page.goto(first_address)
    page.wait_for_url("**run=job")


def test_the_page_recovers_when_its_server_is_back(browser):
    """It has a page of its own, since failed requests are logged as errors."""
    viewer = Viewer(EXAMPLES / "balanced")
    try:
        with browser.new_context() as context:
            page = context.new_page()
            look_often(page)
            page.goto(viewer.url)
            settle(page)
            viewer.stop()
            page.get_by_role("link", name="Operators").first.click()
            expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
            viewer = Viewer(EXAMPLES / "balanced", port=urlsplit(viewer.url).port)
            expect(page.get_by_role("cell", name="aten::mm").first).to_be_visible()
            settle(page)
    finally:
        viewer.stop()


def test_back_finds_a_zoom_that_was_left_at_once(page, serve, tmp_path):
    page.goto(serve(write_trace(tmp_path / "0.json")) + "#timeline")
    settle(page)
    # No time passes, so the zoom never settles by itself.
    page.evaluate("() => { window.setTimeout = () => 0; }")
    status = page.get_by_role("status")
    tab = page.get_by_role("navigation").get_by_role("link", name="Operators")
    for leave in (tab.click, lambda: page.keyboard.press("4")):
        before = status.inner_text()
        page.get_by_role("button", name="Zoom in").click()
        expect(status).not_to_have_text(before)
        zoomed = status.inner_text()
        leave()
        expect(tab).to_have_attribute("aria-current", "page")
        page.go_back()
        expect(status).to_have_text(zoomed)


def test_a_late_timer_does_not_write_an_old_address_over_a_new_one(page, serve, tmp_path):
    # The page's short pauses end only when the test says so.
    page.add_init_script("""{
        const [plain, clear] = [setTimeout, clearTimeout];
        window.paused = new Map();
        window.setTimeout = (action, delay) => {
            const id = plain(delay === 200 ? () => {} : action, delay);
            if (delay === 200) paused.set(id, action);
            return id;
        };
        window.clearTimeout = (id) => (paused.delete(id), clear(id));
    }""")
    page.goto(serve(write_trace(tmp_path / "0.json")) + "#timeline?search=aten&from=1000&to=2000")
    expect(page.get_by_label("Events found").get_by_role("button").first).to_be_visible()
    settle(page)
    address = page.evaluate("""() => {
        location.hash = "#timeline?search=gloo&from=3000&to=4000";
        for (const action of [...paused.values()]) action();
        return location.hash;
    }""")
    assert address == "#timeline?search=gloo&from=3000&to=4000"
