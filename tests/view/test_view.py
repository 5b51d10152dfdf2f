import html
import json
import re
import shutil
import tracemalloc

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import chat_server, cli, write_task
from view.viewing import MARKUP, add_step, client_of, episode_of, evaluation, viewing

from drillyard import (
    Reply,
    Task,
    Tokens,
    check_tasks,
    evaluate_model,
    read_table,
)
from drillyard.core.files import Journal
from drillyard.core.records import Step, ToolCall, Turn
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.view.charts import thinned
from drillyard.view.index import Index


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
        assert "50.0% of 1 tasks" in client.get("/").text  # faults enter no rate
        assert {
            client.get(path).status_code for path in ("/run/1/episodes", "/run/0/episode/3", f"/run/0/episode/{9**30}")
        } == {404}
        assert client.get("/", headers={"host": "elsewhere.example"}).status_code == 400
        assert "Cannot listen" in cli("view", run.path, "--port", httpx.URL(url).port, code=1).stderr


def test_the_index_follows_retries_torn_lines_and_damage(run):
    index, path = Index(run), run.path / "episodes.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    assert index.advance() and len(index.query("*", {})) == 7
    path.write_bytes(whole + b"[1]\n\n" + whole)
    assert index.advance() and not index.advance()
    assert (len(index.query("*", {})), index.damaged, index.episode(0)) == (8, 1, None)


def test_a_large_run_is_never_held_in_memory(run):
    path = run.path / "episodes.jsonl"
    line = json.loads(path.read_text().partition("\n")[0])
    line["episode"]["turns"][0]["reply"]["text"] = "x" * 20_000
    path.write_text("".join(f"{json.dumps(line | {'slot': line['slot'] | {'attempt': n}})}\n" for n in range(1500)))
    index = Index(run)
    tracemalloc.start()
    index.advance()
    assert index.query("*", {}) and index.progress < 0.1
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


def test_every_reject_can_be_browsed(tmp_path):
    with RunFolder.writing(tmp_path, "generate", {"world": "terminal", "num_tasks": 1}):
        for n in range(250):
            line = {
                "index": n,
                "id": f"t{n}",
                "stage": "check",
                "status": "weak",
                "reason": "r",
                "evidence": f"why {n}.",
            }
            Journal(tmp_path / "generation.jsonl").append(line)
    client, address, links = client_of(tmp_path), "/run/0/verdicts?rejected=1", []
    while address:
        text = client.get(html.unescape(address)).text
        links += re.findall(r'href="(/run/0/verdict/\d+)"', text)
        address = next(iter(re.findall(r'href="([^"]*)">Next page', text)), None)
    assert len(set(links)) == 250 and "why 249." in client.get(links[-1]).text
    assert "stopped</b> · 0 of 1 tasks" in client.get("/").text


def test_a_check_keeps_what_each_probe_did(tmp_path):
    write_task(tmp_path / "tasks/sound")
    write_task(tmp_path / "tasks/lax", tests="def test_nothing(): pass")
    for _ in range(2):
        report = check_tasks(tmp_path / "tasks", out_dir=tmp_path / "run", repeats=1)
    assert "probes" not in report["tasks"]["lax"]
    client = client_of(tmp_path / "run")
    assert "finished</b> · 2 of 2 tasks" in client.get("/").text
    pages = {
        name: client.get(link).text
        for link, name in re.findall(r'"(/run/0/verdict/\d+)">(\w+)', client.get("/run/0/verdicts").text)
    }
    assert "passed, but should not have" in pages["lax"]
    assert "touch /tmp/done" in pages["sound"] and "should not have" not in pages["sound"]


def test_the_page_the_table_and_the_report_agree_as_tasks_are_edited_and_dropped(tmp_path):
    tasks, out = tmp_path / "tasks", tmp_path / "run"
    write_task(tasks / "a")
    client = None
    for solution, family, names, attempts in (
        ("true", "x", "ab", 2),
        ("touch /tmp/done", "x", "ab", 2),
        ("true", "y", "ab", 1),
        ("true", "y", "a", 1),
    ):
        shutil.rmtree(tasks / "b", ignore_errors=True)
        write_task(tasks / "b", solution=solution, toml=f'[metadata]\nfamily = "{family}"')
        report = evaluate_model(
            [tasks / "a"] if names == "a" else tasks, model="oracle", num_solutions=attempts, out_dir=out
        )
        text = (client := client or client_of(out)).get("/").text
        assert f"<b>{report['pass_at_k']['1']:.1%}</b><small>pass@1 over {len(names)} tasks" in text
        assert f"finished</b> · {report['episodes']} of {report['episodes']} episodes" in text
        assert len(read_table(out)) == report["episodes"] == attempts * len(names)
        assert list(report["by"].get("family", {})) == re.findall(r'family=(\w)"', text) == [family] * ("b" in names)


def test_a_familys_rate_is_the_mean_over_its_tasks_and_faults_have_causes(tmp_path):
    text = client_of(evaluation(tmp_path, {"a1": [True, None], "a2": [False, False]})).get("/").text
    assert "50.0% of 2 tasks" in text and "Faults by cause" in text


def test_a_folder_that_is_run_again_shows_the_new_run(tmp_path):
    client = client_of(evaluation(tmp_path / "run", {"a": [True], "b": [True]}))
    assert "100.0%" in client.get("/").text
    shutil.rmtree(tmp_path / "run")
    assert "removed" in client.get("/").text and client.get("/run/0/episode/0").status_code == 404
    evaluation(tmp_path / "run", {"a": [False], "b": [False], "c": [False]})
    assert "<b>0.0%</b>" in client.get("/").text and "said False" in client.get("/run/0/episode/0").text


def test_a_replaced_episode_does_not_show_the_tokens_of_the_old_one(run):
    slot, old = next(run.episodes())
    reply = Reply(text="other", tokens=Tokens(prompt_ids=(1,), sampled_ids=(2, 3), logprobs=(0, 0)))
    offset = (run.path / "episodes.jsonl").stat().st_size
    run.save(slot, old.model_copy(update={"turns": (old.turns[0].model_copy(update={"reply": reply}),)}))
    text = client_of(run.path).get(f"/run/0/episode/{offset}").text
    assert "not trained on" in text and 'class="token"' not in text
    credit = Journal(run.path / "credit.jsonl")
    credit.cut_at(lambda line: line["slot"]["step"] > 1)
    assert [line["slot"]["step"] for line in credit] == [1, 1]


def test_a_run_says_whether_it_is_running(tmp_path):
    with RunFolder.writing(tmp_path, "train", {"steps": 2}) as run:
        add_step(run, 1)
        client = client_of(tmp_path)
        assert "running</b> · 1 of 2 steps" in client.get("/").text
    assert "stopped</b> · 1 of 2 steps" in client.get("/").text
    add_step(run, 2)
    assert "finished</b> · 2 of 2 steps" in client.get("/").text


def test_a_training_run_leads_with_the_evaluations_beside_it(run, tmp_path):
    evaluation(tmp_path / "before", {"a": [True], "b": [False]}, model=MARKUP)
    evaluation(tmp_path / "after", {"a": [True], "b": [True]}, model=f"elsewhere/{run.path.name}/model")
    evaluation(tmp_path / "unrelated", {"a": [False], "b": [False]})
    for path in (tmp_path, run.path):
        main = client_of(path).get("/").text.partition("<main>")[2]
        assert "on held-out tasks" in main and main.index("50.0% → 100.0%") < main.index("on average over training")
    assert "holds none" in cli("view", tmp_path / "absent", code=1).stderr


def test_control_characters_are_shown(tmp_path):
    task = Task(id="a\u202eb", env="made-up", spec={})
    with RunFolder.writing(tmp_path, "eval", {}) as run:
        run.save(Slot.of(task, 0), episode_of(task, True, "ihi\x1b[2J:wq\r\u202eevil\x9b"))
    text = client_of(tmp_path).get("/run/0/episode/0").text
    assert "ihi␛[2J:wq␍⟨U+202E⟩evil⟨U+009B⟩" in re.sub("<.*?>", "", text) and not set(text) & set("\x1b\r\u202e\x9b")


@given(st.integers(1, 5000), st.randoms(use_true_random=True))
def test_a_thinned_curve_keeps_its_ends_dips_and_spikes(count, random):
    points = [(step, 0.5) for step in range(count)]
    for step in range(random.randrange(50), count, 50):
        points[step] = (step, random.random())
    kept = thinned(points)
    assert len(kept) <= 300 and list(kept) == sorted(kept)
    assert {points[0], points[-1], *(point for point in points if point[1] != 0.5)} <= set(kept)


def test_a_missing_page_is_a_page(run):
    client = client_of(run.path)
    for path in ("/nothing", "/run/x/episodes", "/run/7", "/run/0/episode/5", "/run/0/verdict/0", "/compare?a=9"):
        answer = client.get(path)
        assert answer.status_code == 404 and answer.headers["content-type"].startswith("text/html"), path


def test_a_report_never_replaces_a_runs_file(run, tmp_path):
    before = (run.path / "episodes.jsonl").read_bytes()
    (tmp_path / "link.html").symlink_to(run.path / "episodes.jsonl")
    for target in (run.path / "episodes.jsonl", tmp_path / "link.html"):
        assert "lies in a run" in cli("view", run.path, "--out", target, code=2).stderr
    assert "is a folder" in cli("view", run.path, "--out", tmp_path, code=2).stderr
    assert (run.path / "episodes.jsonl").read_bytes() == before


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


@pytest.mark.slow
def test_back_restores_filters_and_a_search_follows_the_run(run, page):
    with viewing(run.path) as url:
        page.goto(f"{url}run/0/episodes?q=Zürich&result=passed")
        assert page.inner_text("#count") == "2 episodes match."
        page.select_option("select[name=result]", "fault")
        page.get_by_role("button", name="Filter").click()
        page.wait_for_url("**/*result=fault*")
        page.go_back()
        assert page.input_value("select[name=result]") == "passed"
        add_step(run, 3)
        page.get_by_text("3 episodes match.").wait_for()


@pytest.mark.slow
def test_from_a_folder_to_two_episodes_in_a_narrow_window(tmp_path, page):
    name = "long-" * 30
    evaluation(tmp_path / "before", {name: [True, False], "b": [True, True]})
    evaluation(tmp_path / "after", {name: [True, True], "b": [True, True]})
    page.set_viewport_size({"width": 360, "height": 700})

    def fits():
        return page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")

    with viewing(tmp_path) as url:
        page.goto(url)
        assert "75.0% → 100.0%" in page.inner_text(".highlight") and fits()
        page.get_by_role("link", name="Which tasks changed").click()
        page.wait_for_url("**/compare*")
        assert fits()
        page.locator("#gained a").click()
        page.wait_for_url("**/*task=*")
        assert page.locator(".said").all_inner_texts() == ["before said False", "after said True"] and fits()
        for path in ("run/0", "run/0/episodes", "run/0/episode/0"):
            assert page.goto(url + path).ok and fits()


@pytest.mark.slow
def test_the_whole_of_a_long_screen_is_shown(tmp_path, page):
    task = Task(id="vim", env="made-up", spec={})
    with RunFolder.writing(tmp_path, "eval", {}) as run:
        run.save(Slot.of(task, 0), episode_of(task, True, "~\n" * 30 + ":wq"))
    with viewing(tmp_path) as url:
        page.goto(f"{url}run/0/episode/0")
        assert page.locator(".seen").last.evaluate("screen => screen.scrollHeight <= screen.clientHeight")


def test_reasoning_and_tool_calls_are_shown_and_searched(tmp_path):
    task = Task(id="calls", env="made-up", spec={})
    reply = Reply(text="<think>Let me look.</think>", tool_calls=(ToolCall.of("bash", command=f"ls {MARKUP}"),))
    episode = episode_of(task, True, "seen")
    with RunFolder.writing(tmp_path, "eval", {}) as run:
        run.save(Slot.of(task, 0), episode.model_copy(update={"turns": (Turn(reply=reply, step=Step()),)}))
    client = client_of(tmp_path)
    text = client.get("/run/0/episode/0").text
    assert "Let me look." in text and f"ls {MARKUP}" in html.unescape(text) and "<img id=planted" not in text
    assert "1 episode matches" in client.get("/run/0/episodes", params={"q": "LS </pre>"}).text
