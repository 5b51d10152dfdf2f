import io
import json
import shutil
import signal
import subprocess
import tracemalloc
from contextlib import contextmanager

import httpx
import PIL.Image
import pytest
from support import PROGRAM, chat_server, cli

from drillyard import Episode, Fault, Grade, Image, Message, Reply, Step, Task, Text
from drillyard.core.files import Journal
from drillyard.core.records import Turn
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.view.index import Index

MARKUP = (
    "</pre></title>\"'><img id=planted src=x onerror=\"document.title='owned'\"><script>document.title='owned'</script>"
)


def screenshot():
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (200, 400), "skyblue").save(buffer, "PNG")
    return Image(png=buffer.getvalue())


def episode_of(task, passed, said=MARKUP):
    step = Step(observation=(Message.of("user", said),), action=said, done=True, info={"tap": [0.25, 0.5], "x": MARKUP})
    opening = Message(role="user", content=(Text(text="Tap it."), screenshot()))
    outcome = Fault(error=MARKUP) if passed is None else Grade(passed=passed, reward=float(passed), evidence=MARKUP)
    turns = [Turn(reply=Reply(text=said), step=step)]
    return Episode(task=task, opening=[opening], turns=turns, stop="done", outcome=outcome, seconds={"step": 1})


def add_step(run, step):
    """Two groups: `odd` passes one attempt of two, and the other has a failure and a fault."""
    for group, (family, results) in enumerate({"odd": (True, False), MARKUP: (False, None)}.items()):
        task = Task(id=f"{family}-task", env="made-up", spec={"group": group}, labels={"family": family})
        for attempt, passed in enumerate(results):
            slot = Slot.of(task, attempt, phase="train", step=step, group=group)
            run.save(slot, episode_of(task, passed, f"Zürich {step} {MARKUP}"))
            if not group:
                turns = [{"tokens": ["tap", MARKUP], "advantages": [1 if passed else -1] * 2}]
                Journal(run.path / "credit.jsonl").append({"slot": slot.model_dump(), "turns": turns})
    run.metrics.append({"step": step, "pass_rate": 1 / 3, "reward_mean": step / 10, "loss": float("nan")})


@pytest.fixture
def run(tmp_path):
    with RunFolder.writing(tmp_path / "a run é", "train", {"model": MARKUP}) as folder:
        for step in (1, 2):
            add_step(folder, step)
        yield folder


@contextmanager
def viewing(*paths):
    with subprocess.Popen([*PROGRAM, "view", *paths, "--port", "0", "--json"], stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_pages_filter_search_and_escape(run):
    with viewing(run.path) as url, httpx.Client(base_url=url, timeout=60) as client:

        def count(**filters):
            return client.get("/run/0/episodes", params=filters).raise_for_status().text.count('href="/run/0/episode/')

        assert (count(), count(step=2), count(result="fault"), count(family=MARKUP, result="failed")) == (8, 4, 2, 2)
        assert (count(q="ZÜRICH 1"), count(failure="wrong_done"), count(q="base64"), count(step="' or 1 --")) == (
            4,
            4,
            0,
            0,
        )
        for path in ("/", "/run/0/episodes?phase=train&step=1", "/run/0/episode/0"):
            text = client.get(path).raise_for_status().text
            assert "&lt;img id=planted" in text and "<img id=planted" not in text
        assert "50% of 4" in client.get("/").text  # faults enter no rate
        assert {
            client.get(path).status_code for path in ("/run/1/episodes", "/run/0/episode/3", f"/run/0/episode/{9**30}")
        } == {404}
        assert client.get("/", headers={"host": "elsewhere.example"}).status_code == 400
        assert "Cannot listen" in cli("view", run.path, "--port", httpx.URL(url).port, code=1).stderr


def test_the_index_follows_retries_torn_lines_and_damage(run):
    index, path = Index(run.path), run.path / "episodes.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    assert index.advance() and len(index.search({}, 99)) == 7
    path.write_bytes(whole + b"[1]\n\n" + whole)
    assert index.advance() and not index.advance()
    assert (len(index.search({}, 99)), index.damaged, index.episode(0)) == (8, 1, None)


def test_a_large_run_is_never_held_in_memory(run):
    path = run.path / "episodes.jsonl"
    line = json.loads(path.read_text().partition("\n")[0])
    line["episode"]["turns"][0]["reply"]["text"] = "x" * 20_000
    path.write_text("".join(f"{json.dumps(line | {'slot': line['slot'] | {'attempt': n}})}\n" for n in range(1500)))
    index = Index(run.path)
    tracemalloc.start()
    index.advance()
    assert index.search({}, 10) and index.progress < 0.1
    while index.advance():
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert index.query("count(*)", {})[0][0] == 1500 and peak < path.stat().st_size / 8


def test_a_generation_run_shows_its_yield_and_rejects(tmp_path):
    with chat_server(lambda _: MARKUP) as server:
        model = ("--model", "scripted", "--base-url", server.url, "--max-attempts", 2)
        cli("generate", "terminal", *model, "--num-tasks", 1, "--out-dir", tmp_path, code=1)
    cli("view", tmp_path, "--out", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    assert "0 of 2" in report and "final tests" in report and report.count('<td class="failed">') == 2


def test_a_folder_that_is_no_run_names_those_inside(run):
    assert "a run é" in cli("view", run.path.parent, code=1).stderr


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "Run .ci/prepare/browser."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        page.set_default_timeout(90_000)
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        yield page


def shows_markup_as_text(page):
    return MARKUP in page.inner_text("main") and not page.locator("#planted").count() and page.title() != "owned"


@pytest.mark.slow
def test_from_a_live_curve_to_a_trained_token(run, page):
    with viewing(run.path) as url:
        page.goto(url)
        assert shows_markup_as_text(page)
        add_step(run, 3)
        page.locator("svg[aria-label='Mean reward'] a[href$='step=3']").click()  # appears without a reload
        page.get_by_role("link", name="group 0").click()
        page.select_option("select[name=result]", "failed")
        page.get_by_role("button", name="Filter").click()
        page.wait_for_url("**/*result=failed*")
        page.locator("#episodes a").click()
        assert page.locator(".token").first.get_attribute("title") == "advantage -1.000"
        assert "Zürich 3" in page.inner_text("main") and shows_markup_as_text(page)
        picture, mark = page.locator(".shot img").bounding_box(), page.locator(".tap").bounding_box()
        centre = mark["x"] + mark["width"] / 2 - picture["x"], mark["y"] + mark["height"] / 2 - picture["y"]
        assert centre == pytest.approx((50, 200), abs=1)
        assert all(address.startswith((url, "data:")) for address in page.requested)


@pytest.mark.slow
def test_a_report_of_two_runs_is_one_file(run, page, tmp_path):
    shutil.copytree(run.path, tmp_path / "other")
    cli("view", run.path, tmp_path / "other", "--out", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("svg[aria-label='Mean reward'] polyline").count() == 2
    left, right = (page.locator(f"h1 .run{number}").bounding_box() for number in (0, 1))
    assert left["y"] == right["y"] and left["x"] < right["x"]
    page.locator("summary", has_text="passed").first.click()
    assert page.locator(".shot img").first.is_visible() and shows_markup_as_text(page)
    assert len([address for address in page.requested if not address.startswith("data:")]) == 1
