"""A server that is spread over workers answers as one process does, whichever worker a request reaches."""

import asyncio
import errno
import json
import os
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serve.serving import program, server, start, step, until
from stops import DONE, commands
from support import make_task, workers, write_task

from drillyard.core.errors import DrillyardError
from drillyard.rollout.task_sets import TaskSet
from drillyard.serve.routing import id_prefix, owner
from drillyard.serve.server import Split, serving
from drillyard.serve.settings import ServeSettings

SERVED = Split(None, TaskSet((make_task("a"), make_task("b"))))
[SOLVE] = commands("touch /tmp/done")


@asynccontextmanager
async def spread(**settings):
    """Each request has a connection of its own, and so meets any worker."""
    async with server(SERVED, workers=2, **settings) as client:
        client.headers["Connection"] = "close"
        yield client


async def one_on_each(client):
    started = {}
    while len(started) < 2:
        episode = await start(client)
        if started.setdefault(episode.json()["episode_id"][:4], episode) is not episode:
            assert (await client.post("/api/episode/cancel", json=episode.json())).is_success
    return list(started.values())


async def test_episodes_places_and_statistics_are_shared(image):
    async with spread(max_episodes=2, queue_timeout_s=1, token="secret") as client:
        assert (await start(client)).status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        solved, idle = await one_on_each(client)
        assert (await start(client)).status_code == 429
        assert (await client.get("/health")).json()["active_episodes"] == 2
        for number in range(8):
            assert f"n{number}" in (await step(client, solved, *commands(f"echo n{number}"))).text
        await step(client, solved, SOLVE)
        assert [(await step(client, one, DONE)).json()["reward"] for one in (solved, idle)] == [1, 0]
        assert (await step(client, solved, DONE)).status_code == 404

        tasks = []
        for number in range(8):
            instance = {"instance_id": f"i{number}", "job_id": "job"}
            tasks.append((await client.post("/reset", json=instance)).json()["game_state"]["task"])
            for action in [SOLVE, DONE][number % 4 > 0 :]:
                assert (await client.post("/step", json=instance | {"action": action})).is_success
        stats = (await client.get("/stats", params={"job_id": "job"})).json()
        assert tasks == ["a", "b"] * 4 and (stats["games_in_step"], stats["success_rate"]) == (8, 0.25)

        with pytest.raises(DrillyardError, match="Cannot listen"):
            async with serving(SERVED, None, ServeSettings(port=client.base_url.port, workers=2)):
                pass
    assert not workers()


async def test_a_killed_worker_loses_only_its_own_episodes_and_is_replaced(image):
    async with spread(max_episodes=2) as client:
        started = await one_on_each(client)
        os.kill(killed := workers()[0], signal.SIGKILL)
        await until(lambda: not os.path.exists(f"/proc/{killed}"))
        answers = [await step(client, one, SOLVE) for one in started]
        assert sorted(answer.status_code for answer in answers) == [200, 404]
        assert (await start(client)).is_success and len(workers()) == 2


async def test_a_worker_is_replaced_though_the_first_try_fails(image, monkeypatch):
    def out_of_memory(*_, **__):
        monkeypatch.undo()
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    async with spread() as client:
        monkeypatch.setattr("subprocess.Popen", out_of_memory)
        os.kill(killed := workers()[0], signal.SIGKILL)
        await until(lambda: not os.path.exists(f"/proc/{killed}"))
        await until(lambda: len(workers()) == 2)
        assert len(await one_on_each(client)) == 2


async def test_an_episode_is_counted_before_its_client_hears_that_it_ended(image, tmp_path):
    with program(write_task(tmp_path / "task"), "--workers", 2) as process:
        async with httpx.AsyncClient(base_url=process.at["url"], timeout=120, trust_env=False) as client:
            assert (await client.post("/reset", json={})).is_success
            process.send_signal(signal.SIGSTOP)
            last_step = asyncio.create_task(client.post("/step", json={"action": DONE}))
            answered, _ = await asyncio.wait([last_step], timeout=1.5)
            process.send_signal(signal.SIGCONT)
            assert (await last_step).json()["done"] and not answered


async def test_every_fault_is_logged(image, caplog):
    async with server(Split(None, TaskSet((make_task(setup="RUN false"),))), workers=1) as client:
        assert [(await start(client)).status_code for _ in range(2)] == [500, 500]
    assert caplog.text.count("Fault: ") == 2


async def test_a_killed_server_leaves_no_worker_and_no_file(tmp_path):
    (temporary := tmp_path / "t").mkdir()
    with program(write_task(tmp_path / "task"), "--workers", 2, env={**os.environ, "TMPDIR": temporary}) as process:
        pids = workers(process.pid)
        process.kill()
        await asyncio.to_thread(process.wait)
        await until(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in pids))
    assert len(pids) == 2 and not any(temporary.iterdir())


@given(st.sampled_from(["/step", "/api/episode/step"]), st.binary() | st.text().map(str.encode))
def test_any_body_has_an_owner_or_may_be_refused_anywhere(path, body):
    for sent in (body, json.dumps(dict.fromkeys(["episode_id", "job_id"], body.decode("latin-1"))).encode()):
        assert owner(path, sent, 3) in (None, 0, 1, 2)
    assert owner("/api/episode/step", json.dumps({"episode_id": id_prefix(2) + body.hex()}).encode(), 3) == 2
