"""The pool and the android_world drivers, against the real bridge in processes of its own."""

import asyncio
import io
import json
import signal
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import httpx
import PIL.Image
import pytest
from phones import Watcher, bridges, play, process, settings, standin_env, world_task
from support import cli, seen

from drillyard.core.errors import UsageError
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.android.leasing import addresses_of
from drillyard.worlds.android.options import AndroidOptions
from drillyard.worlds.android.pool import Shard
from drillyard.worlds.android.ports import MAX_SHARDS, Ports, free_port
from drillyard.worlds.android.spec import spec_of

SOLVE = ("open Settings", "click 0", "click 0", "done")


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    with bridges(1, tmp_path_factory.mktemp("bridge")) as (only,):
        yield only


async def test_the_seeded_goal_is_shown_and_the_answer_arrives(bridge):
    task, on = world_task("SayTheOrder", 5), {"shards": [bridge.url]}
    first = await play(task, observation="both", **on)
    order = first.opening[1].text.split("order ")[1].split(".")[0]
    assert "34 steps" in first.opening[1].text
    assert PIL.Image.open(io.BytesIO(first.opening[1].content[1].png)).size == (360, 800)
    episode = await play(task, f"answer {order}", "done", **on)
    assert episode.passed and episode.grade.info["device"] == "android_world"
    assert not (await play(world_task("SayTheOrder", 6), f"answer {order}", "done", **on)).passed


async def test_text_arrives_whole_and_an_unknown_app_is_the_agents_mistake(bridge):
    typed = "it's $5; 100%s *"
    episode = await play(world_task(), "open x; y", "open contacts", f"type 0 {typed}", shards=[bridge.url])
    assert "no such app" in seen(episode, 0) and f'"Search" = "{typed}"' in seen(episode, 2)


async def test_a_partial_score_fails_and_a_broken_check_is_a_fault(bridge):
    assert (await play(world_task("HalfDone"), "done", shards=[bridge.url])).grade.reward == -1
    broken = await play(world_task("BrokenCheck"), "done", shards=[bridge.url])
    assert broken.grade is None and "no such table" in broken.outcome.error


async def test_a_misspelt_task_is_refused_and_the_device_stays_well(bridge):
    outcome = (await play(world_task("WifiOnn"), shards=[bridge.url])).outcome
    assert "Did you mean 'WifiOn'" in outcome.error and not outcome.retry
    assert Shard(bridge.url).sick_for_s is None


async def test_episodes_take_turns_on_one_connection_and_each_is_torn_down(bridge):
    await play(world_task(), shards=[bridge.url])
    before, order = len(bridge.log.read_text().split()), []

    async def episode(number):
        policy = Watcher(lambda turn: order.append(number) or SOLVE[turn])
        return await run_episode(
            world_task(), policy, settings=settings(shards=[bridge.url], bind=0, outage_timeout_s=0.01)
        )

    assert all(done.passed for done in await asyncio.gather(*map(episode, range(5))))
    assert order == [number for number in range(5) for _ in SOLVE]
    events = bridge.log.read_text().split()
    assert events[before:] == ["initialize", "tear_down"] * 5
    assert [event for event in events if event.startswith("connect")] == ["connect:3"]


async def test_a_lease_holds_across_processes_and_ends_with_its_holder(bridge):
    code = f"from drillyard.worlds.android.pool import Shard; s = Shard({bridge.url!r}); print(s.try_lock(), flush=True); input()"
    with process([sys.executable, "-c", code], stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline().strip() == b"True"
        waiting = asyncio.create_task(play(world_task(), *SOLVE, shards=[bridge.url]))
        assert not (await asyncio.wait([waiting], timeout=0.5))[0]
    assert (await waiting).passed


async def test_a_dead_device_is_a_fault_and_a_dead_shard_costs_no_episode(bridge, tmp_path):
    dead, mark = f"http://127.0.0.1:{free_port()}", tmp_path / "restarted"
    restart = [sys.executable, "-c", "import sys; open(sys.argv[1], 'w').write(sys.argv[2])", str(mark), "{address}"]
    episode = await play(world_task(), *SOLVE, shards=[dead], restart_command=restart)
    assert episode.grade is None and f"android_world device at {dead}" in episode.outcome.error
    assert mark.read_text() == dead
    assert (await play(world_task(), *SOLVE, shards=[dead, bridge.url])).grade.info["shard"] == bridge.url


async def test_a_shard_that_was_set_aside_comes_back_when_it_answers(bridge):
    on = {"shards": [bridge.url], "rest_s": 0.2}
    assert (await play(world_task("BrokenCheck"), "done", **on)).stop == "fault"
    assert Shard(bridge.url).sick_for_s is not None
    assert (await play(world_task(), *SOLVE, **on)).passed and Shard(bridge.url).sick_for_s is None


@pytest.mark.slow
async def test_eight_shards_with_one_killed_and_one_hung(tmp_path):
    with bridges(8, tmp_path) as shards:
        # The agent's own clock is the shorter one, and must not turn a hang into a graded failure.
        own = settings(
            {"episode_timeout_s": 1},
            shards=[s.url for s in shards],
            call_timeout_s=15,
            rest_s=600,
            trace_dir=str(tmp_path),
            job="j",
        )
        under_way, struck = asyncio.Barrier(8), asyncio.Event()

        async def episode(number):
            async def answer(turn):
                if turn == 2 and not struck.is_set():
                    if await under_way.wait() == 0:
                        shards[2].kill()
                        shards[5].send_signal(signal.SIGSTOP)
                        struck.set()
                    await struck.wait()
                return "click 1" if turn == 2 and number % 2 else SOLVE[turn]

            return await run_episode(world_task(seed=number), Watcher(answer), settings=own)

        episodes = await asyncio.gather(*map(episode, range(32)))
    faults = sorted(episode.outcome.error for episode in episodes if not episode.grade)
    assert len(faults) == 2 and any(shards[2].url in fault for fault in faults)
    assert any(f"{shards[5].url} failed in `act`: No answer in 15 s" in fault for fault in faults)
    for number, episode in enumerate(episodes):
        assert not episode.grade or episode.grade.reward == pytest.approx(-1.03 if number % 2 else 9.97)
    well = {shard.url for shard in shards} - {shards[2].url, shards[5].url}
    assert {episode.grade.info["shard"] for episode in episodes if episode.grade} == well
    traces = [json.loads(line) for line in (tmp_path / "job_j/traces.jsonl").read_text().splitlines()]
    assert sorted(trace["fault"] for trace in traces if "reward" not in trace) == faults


def test_the_bridge_listens_on_loopback_and_refuses_web_pages(bridge):
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    assert {row[1] for row in rows if row[1].endswith(f":{bridge.port:04X}") and row[3] == "0A"} == {
        f"0100007F:{bridge.port:04X}"
    }
    post = httpx.Client(base_url=bridge.url, trust_env=False, timeout=60).post
    assert post("/health", json={}, headers={"Origin": "null"}).status_code == 403
    assert post("/input", json={"calls": [["reboot"]]}).status_code == 400


def test_shards_have_ports_of_their_own_and_a_worker_can_be_bound_to_one(monkeypatch):
    ports = [port for index in range(MAX_SHARDS) for port in (*Ports().of_shard(index), Ports().of_shard(index).adb)]
    assert len(set(ports)) == 5 * MAX_SHARDS
    spec = spec_of(world_task().spec)
    monkeypatch.setenv("DRILLYARD_WORKER", "11")
    assert addresses_of(spec, AndroidOptions(shards=8, bind="worker")) == ("http://127.0.0.1:8085",)
    assert addresses_of(spec, AndroidOptions(shards=1, bind="worker")) == ("http://127.0.0.1:8082",)
    with pytest.raises(UsageError, match="from 0 to 7"):
        addresses_of(spec, AndroidOptions(shards=8, bind=8))


def test_android_world_lists_its_own_tasks(tmp_path):
    command = "emulators", "tasks", "--android-world", sys.executable, "--out-dir", tmp_path / "tasks", "--json"
    assert cli(*command, "--per-type", 3, env=standin_env()).json == {"tasks": 12, "types": 4}
    tasks = load_tasks(tmp_path / "tasks").tasks
    assert {task.spec["max_steps"] for task in tasks} == {10, 34} and len({task.spec["seed"] for task in tasks}) == 12


@contextmanager
def stock_server():
    """The routes of android_world's own server, with a screen of 3 by 2 pixels."""
    answers = {
        "/screenshot": {"pixels": [[[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[10, 11, 12], [0, 0, 0], [255, 254, 253]]]},
        "/suite/task_list": {"task_list": ["WifiOn"]},
        "/task/goal": {"goal": "Turn on Wi-Fi."},
        "/task/score": {"score": 1.0},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.calls.append((self.command, path, json.loads(body) if body else dict(parse_qsl(query))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers.get(path, {"status": "success"})).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


async def test_the_stock_server_gets_points_and_no_text_that_it_would_leave_unquoted():
    with stock_server() as server:
        on = {"shards": [server.url], "server": "stock"}
        with pytest.raises(UsageError, match="no UI tree"):
            await play(world_task(), **on)
        replies = "click 2 1", "open a; b", "answer $(b)", "open Simple SMS", "done"
        episode = await play(world_task(seed=7), *replies, observation="screenshot", **on)
    assert episode.passed and episode.grade.info["device"] == "android_world-stock"
    picture = PIL.Image.open(io.BytesIO(episode.opening[1].content[1].png))
    assert (picture.size, picture.getpixel((0, 1)), picture.getpixel((2, 1))) == ((3, 2), (10, 11, 12), (255, 254, 253))
    assert [sent for _, path, sent in server.calls if path == "/execute_action"] == [
        {"action_type": "click", "x": 2, "y": 1},
        {"action_type": "open_app", "app_name": "Simple SMS"},
    ]
    assert ("GET", "/suite/reinitialize", {"n_task_combinations": "1", "seed": "7"}) in server.calls
    assert server.calls[-1] == ("POST", "/task/tear_down", {"task_type": "WifiOn", "task_idx": "0"})
