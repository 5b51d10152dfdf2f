import asyncio

import pytest
from serve.serving import Door, doors, server, start, step, until

from drillyard.core.errors import DrillyardError
from drillyard.rollout.task_sets import TaskSet
from drillyard.serve.server import Split

URL = "data:image/png;base64,iVBOR//+"


async def test_an_agentbench_episode_pays_its_grade_and_is_then_gone():
    async with server() as client:
        info = (await client.get("/api/task/info")).json()
        assert (info["num_samples"], info["max_episode_length"]) == (2, 3)
        started = await start(client, "b")
        system, picture = started.json()["observation"]["content"]
        assert system == {"role": "system", "content": "Open it."} and picture["content"][1]["image_url"]["url"] == URL
        first, second, last = [(await step(client, started, text)).json() for text in ("push", "look", "open")]
        assert first["observation"] == {"type": "text", "content": "Shut."}
        assert second["observation"]["content"] == [picture]
        assert [state["reward"] for state in (first, second, last)] == [-0.25, -0.25, 1.75]
        assert last["done"] and last["observation"] is None
        assert last["info"] == {"turn": 3, "status": "completed", "success": True, "answer": None, "num_turns": 3}
        assert (await step(client, started, "open")).status_code == 404
        assert {"/reset", "/api/episode/start"} <= set((await client.get("/openapi.json")).json()["paths"])


async def test_limits_of_turns_and_time_end_an_episode_with_a_grade():
    async with server(limits={"episode_timeout_s": 1e9}) as client:
        last = (await step(client, await start(client, max_turns=1), "push")).json()
        assert last["done"] and last["info"]["status"] == "task limit reached"
        assert (await start(client, max_turns=99)).json()["info"]["max_turns"] == 3
    async with server(limits={"episode_timeout_s": 0.01}) as client:
        assert (await step(client, await start(client), "hang")).json()["info"]["status"] == "timeout"


async def test_sample_ids_and_splits_on_one_port_or_two():
    splits = doors("a", "b", split="mine"), doors("c")
    async with server(*splits) as client:
        for sample_id, config, task in [(1, {}, "b"), ("2", {}, "c"), ("c", {}, "c"), (0, {"split": "eval"}, "c")]:
            assert (await start(client, sample_id, **config)).json()["info"]["task_id"] == task
        for sample_id, status in [(3, 404), (-1, 404), ("z", 404), (True, 400), (None, 400), (1.5, 400), ([], 400)]:
            refused = await start(client, sample_id)
            assert refused.status_code == status and isinstance(refused.json()["detail"], str)
        assert (await start(client, "c", split="mine")).status_code == 404
    async with server(*splits, eval_port=0) as client:
        assert (await start(client, "c")).status_code == 404
        assert (await client.get(f"{client.eval_url}/api/task/info")).json()["num_samples"] == 1


@pytest.mark.parametrize("text", ["fault", "bug"])
async def test_a_fault_is_an_http_error_and_closes_the_episode(text):
    async with server() as client:
        failed = await step(client, await start(client), text)
        assert failed.status_code == 500 and set(failed.json()) == {"detail", "retry"}
        await until(lambda: not Door.live)


async def test_health_is_true_only_when_an_episode_can_start(monkeypatch):
    monkeypatch.setattr("drillyard.serve.pool._FRESH_S", -1)
    tasks = doors("x", broken=True).tasks.tasks + doors("a").tasks.tasks
    async with server(Split(None, TaskSet(tasks)), max_episodes=1) as client:
        assert (await client.get("/api/health")).json()["status"] == "healthy"
        with monkeypatch.context() as patch:
            patch.setattr(Door, "down", True)
            sick = await client.get("/health")
        assert (sick.status_code, sick.json()["detail"]) == (503, "the door is down")
        await start(client, "a")
        assert (await client.get("/health")).status_code == 503
    async with server(doors("x", broken=True)) as client:
        assert (await client.get("/health")).status_code == 503


async def test_a_full_server_queues_and_then_refuses():
    async with server(max_episodes=1, queue_timeout_s=100) as client:
        first = await start(client)
        second = asyncio.create_task(start(client))
        assert not (await asyncio.wait([second], timeout=0.2))[0] and len(Door.live) == 1
        assert (await client.post("/api/episode/cancel", json=first.json())).json()["status"] == "cancelled"
        assert (await second).status_code == 200
    async with server(max_episodes=1, queue_timeout_s=0) as client:
        assert (await start(client)).status_code == 200
        refused = await start(client)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")


async def test_idle_episodes_expire_and_shutdown_closes_busy_ones():
    async with server(idle_timeout_s=0.05) as client:
        started = await start(client)
        await until(lambda: not Door.live)
        assert (await step(client, started, "open")).status_code == 404
    async with server() as client:
        started = await start(client)
        hanging = asyncio.create_task(step(client, started, "hang"))
        await until(lambda: any(env.steps for env in Door.live))
        assert (await step(client, started, "open")).status_code == 409
    await asyncio.gather(hanging, return_exceptions=True)
    assert not Door.live


async def test_large_and_malformed_requests_are_refused():
    async def chunks():
        for _ in range(3):
            yield b" " * 4000

    async with server(max_request_bytes=10_000) as client:
        for content, status in [(b" " * 10_001, 413), (chunks(), 413), (b"{", 400), (b"[" * 9000, 400), (b"\xff", 400)]:
            assert (await client.post("/api/episode/start", content=content)).status_code == status
        assert (await client.post("/api/episode/start", content=rb'{"sample_id": "\ud800"}')).status_code in (400, 404)
        assert (await client.post("/api/episode/start", content=b'{"sample_id": 0}')).status_code == 200


async def test_anything_beyond_loopback_needs_the_token():
    with pytest.raises(DrillyardError, match="DRILLYARD_TOKEN"):
        async with server(host="0.0.0.0"):
            pass
    async with server() as client:
        for headers in ({"host": "site.invalid"}, {"origin": "http://site.invalid"}):
            assert (await client.post("/reset", json={}, headers=headers)).status_code == 403
    async with server(token="secret") as client:
        for given, status in [("", 401), ("Bearer secre", 401), ("Bearer secret", 200)]:
            assert (await client.post("/reset", json={}, headers={"authorization": given})).status_code == status


async def test_solutions_are_withheld_where_an_agent_could_ask_for_them():
    async with server(sandbox={"network": True}) as client:
        assert (await client.post("/api/episode/solution", json=(await start(client)).json())).status_code == 403


async def test_opentinker_episodes_and_statistics():
    async with server() as client:

        async def call(route, instance, **body):
            return await client.post(route, json={"instance_id": instance, "job_id": "j", **body})

        opened = (await call("/reset", "one", seed=3)).json()
        assert (opened["observation"], opened["system_prompt"], opened["images"]) == ("Look.", "Open it.", [URL])
        assert opened["game_state"]["task"] == "b"
        last = (await call("/step", "one", action="open")).json()
        assert (last["reward"], last["done"], last["info"]["action_taken"]) == (1.75, True, "open")
        assert (await call("/step", "one", action="open")).status_code == 404
        assert (await call("/reset", "two", task_type="z")).status_code == 404
        for _ in range(2):
            await call("/reset", "two", task_type="a")
        assert len(Door.live) == 1
        await call("/step", "two", action="push")
        assert (await call("/finalize", "two")).json()["reward"] == 0
        stats = (await client.get("/stats?job_id=j")).json()
        assert (stats["total_samples"], stats["incomplete_samples"], stats["mean_sum_reward"]) == (3, 1, 0.75)
        await client.post("/stats/reset?job_id=j")
        assert (await client.get("/stats/step?job_id=j")).json()["total_samples"] == 0
        assert (await client.get("/stats/cumulative?job_id=j")).json()["total_samples"] == 3
        await client.delete("/stats/job/j")
        assert (await client.get("/stats/jobs")).json() == {"jobs": []}


async def test_the_reference_needs_no_network_and_lists_the_codes_that_come():
    async with server() as client:
        page = await client.get("/", follow_redirects=True)
        assert page.url.path == "/docs" and "POST /api/episode/start" in page.text and "//" not in page.text
        paths = (await client.get("/openapi.json")).json()["paths"]
        answers = [
            await start(client, "z"),
            await start(client, None),
            await step(client, await start(client), "fault"),
            await client.post("/step", json={"instance_id": "gone", "action": "x"}),
            await client.get("/api/tasks", headers={"host": "elsewhere.example"}),
        ]
        assert [answer.status_code for answer in answers] == [404, 400, 500, 404, 403]
        for answer in answers:
            listed = paths[answer.url.path][answer.request.method.lower()]["responses"]
            assert str(answer.status_code) in listed and "422" not in listed
