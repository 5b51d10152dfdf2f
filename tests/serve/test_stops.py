"""An episode stops for the same reason, and earns the same, whoever drives its session.

The same cases run on Ray in tests/cluster, and in SkyRL's step-wise environment in tests/engines.
"""

import asyncio

import pytest
from serve.serving import server, start, step
from stops import CASES, DONE, EXPECTED, LIMITS, TASK, commands, pulled
from support import make_task

from drillyard import Limits, run_episode
from drillyard.policies.scripted import Script
from drillyard.rollout.task_sets import TaskSet, load_tasks
from drillyard.serve.server import Split

STOPS = {"completed": "done", "task limit reached": "max_turns"}
SERVED = Split(None, TaskSet((TASK,)))


async def test_in_this_process():
    assert await pulled(TASK, limits=LIMITS) == EXPECTED


async def test_in_worker_processes():
    assert await pulled(TASK, limits=LIMITS, workers=2) == EXPECTED


async def test_on_a_task_server_whose_limits_the_client_does_not_know():
    async with server(SERVED, limits=LIMITS) as client:
        [task] = (await asyncio.to_thread(load_tasks, client.url)).tasks
        assert task.servers == (client.url,) and not task.labels
        assert await pulled(task) == EXPECTED


async def by_agentbench(client, name, replies):
    started = await start(client)
    return [(await step(client, started, reply)).json() for reply in replies]


async def by_opentinker(client, name, replies):
    await client.post("/reset", json={"instance_id": name})
    return [(await client.post("/step", json={"instance_id": name, "action": reply})).json() for reply in replies]


@pytest.mark.parametrize("push", [by_agentbench, by_opentinker])
async def test_pushed_step_by_step(push):
    async with server(SERVED, limits=LIMITS) as client:
        played = await asyncio.gather(*(push(client, str(n), case[0]) for n, case in enumerate(CASES)))
    ends = [(answers[-1]["info"]["status"], sum(answer["reward"] for answer in answers)) for answers in played]
    assert [[STOPS.get(status, status), reward] for status, reward in ends] == EXPECTED


async def test_a_client_can_lower_the_time_that_a_served_task_gives_itself():
    roomy = make_task(toml="[agent]\ntimeout_sec = 20\n")
    async with server(Split(None, TaskSet((roomy,)))) as client:
        [task] = (await asyncio.to_thread(load_tasks, client.url)).tasks
        episode = await run_episode(task, Script(*commands("sleep 5"), DONE), Limits(episode_timeout_s=0.5))
    assert episode.stop == "timeout"


async def test_the_grade_of_an_episode_that_timed_out_can_still_be_fetched():
    async with server(SERVED, limits={"episode_timeout_s": 0.2}) as client:
        last = (await step(client, await start(client), *commands("sleep 600"))).json()
        answer = await client.post("/api/episode/grade", json={"episode_id": last["episode_id"]})
    assert last["done"] and answer.json()["passed"] is False
