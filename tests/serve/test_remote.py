import asyncio
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from agentbench.problems import write_data_set
from serve.serving import Door, doors, program, server, until
from support import EXAMPLES, cli

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Fault, Reply
from drillyard.core.settings import EnvSettings, Limits
from drillyard.evaluate.contract import check_contract
from drillyard.policies.scripted import Oracle, Script
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks


async def remote(source, **options):
    return (await asyncio.to_thread(load_tasks, source, **options)).tasks


class Opens:
    """Awaits `first()` before each reply."""

    def __init__(self, first):
        self.first = first

    async def reply(self, prompt, **_):
        await self.first()
        return Reply(text="open")


async def test_a_remote_episode_is_the_local_one(runner):
    async with server() as client:
        task = (await remote(client.url))[0]
        await check_contract(task, EnvSettings(), runner)
        for policy, limits in [(Script("", "look", "x"), None), (Script("x"), Limits(max_turns=1)), (Oracle(), None)]:
            there, here = [await run_episode(one, policy, limits) for one in (task, doors("a").tasks.tasks[0])]
            assert there.model_dump(exclude={"task", "seconds"}) == here.model_dump(exclude={"task", "seconds"})
        late = await run_episode(task, Script("hang"), Limits(episode_timeout_s=0.5))
        assert late.stop == "timeout" and not late.grade.passed
        await until(lambda: not Door.live)


async def test_limits_that_an_environment_fits_to_its_task_hold_on_both_sides():
    fitted, hurried = doors("a", limits={"max_turns": 2, "episode_timeout_s": 60}), Limits(episode_timeout_s=0.1)
    async with server(fitted, limits=hurried) as client:
        episode = await run_episode((await remote(client.url))[0], Script("dawdle", "x", "open"), hurried)
    assert (episode.stop, len(episode.turns), episode.grade.reward) == ("max_turns", 2, -0.5)


@pytest.mark.parametrize("replies", [("open",), ("x",)])
async def test_a_server_that_keeps_its_solutions_keeps_its_evidence(replies):
    async with server(solutions=False) as client:
        episode = await run_episode((await remote(client.url))[0], Script(*replies))
    assert episode.passed == (replies == ("open",)) and not episode.grade.evidence


async def test_faults_stay_faults_and_broken_tasks_are_not_retried():
    async with server() as good, server(doors("x", broken=True)) as bad:
        sound, _, broken = await remote(f"{good.url},{bad.url}")
        assert (await run_episode(sound, Script("fault"))).outcome.retry
        assert (await run_episode(broken, Oracle())).outcome == Fault(
            error="no such door", retry=False, cause="malformed"
        )


async def test_tasks_do_not_depend_on_the_address_and_are_selected_like_any(tmp_path):
    (index := tmp_path / "one.jsonl").write_text('{"index": "b"}')
    async with server(doors("a", "b"), doors("c")) as one, server() as two, server(doors("a", other=1)) as odd:
        assert (await remote(one.url))[0].digest == (await remote(Path(two.url)))[0].digest
        assert [task.id for task in await remote(one.url, split="eval")] == ["c"]
        assert [task.id for task in await remote(one.url, split=str(index))] == ["b"]
        with pytest.raises(DrillyardError, match="Did you mean 'eval'"):
            await remote(one.url, split="evl")
        with pytest.raises(DrillyardError, match="differ on a"):
            await remote(f"{one.url},{odd.url}")


async def test_the_token_comes_from_the_environment(monkeypatch):
    async with server(token="secret") as client:
        with pytest.raises(DrillyardError, match="Set DRILLYARD_TOKEN"):
            await remote(client.url)
        monkeypatch.setenv("DRILLYARD_TOKEN", "secret")
        assert (await run_episode((await remote(client.url))[0], Oracle())).passed


async def test_clients_wait_for_a_place_on_a_full_server():
    async with server(max_episodes=1, queue_timeout_s=0) as client:
        task = (await remote(client.url))[0]
        assert all(episode.passed for episode in await asyncio.gather(*(run_episode(task, Oracle()) for _ in "ab")))


@pytest.mark.slow
async def test_a_slow_model_keeps_its_episode():
    async with server(idle_timeout_s=6) as client:
        assert (await run_episode((await remote(client.url))[0], Opens(lambda: asyncio.sleep(8)))).passed


async def test_the_work_of_a_server_that_stops_moves_to_another(caplog, runner):
    async with AsyncExitStack() as doomed, server() as other:
        first = await doomed.enter_async_context(server())
        task, both_playing = (await remote(f"{first.url},{other.url}"))[0], asyncio.Event()

        async def stop_one():
            if len(Door.live) == 2 and not both_playing.is_set():
                both_playing.set()
                await doomed.aclose()
                stopped.set()
            await stopped.wait()

        stopped = asyncio.Event()
        episodes = await asyncio.gather(*(runner.run(task, Opens(stop_one), EnvSettings()) for _ in "ab"))
        assert all(episode.passed for episode in episodes) and caplog.text.count("trying again after a fault") == 1
    assert (await run_episode(task, Oracle())).stop == "fault"


def test_the_program_serves_another_package_and_its_client_needs_no_sandbox(tmp_path):
    (info := tmp_path / "guessing-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: guessing\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[drillyard.worlds]\nguessing = guessing_world:WORLD\n")
    paths = f"{tmp_path}:{EXAMPLES / 'guessing-world'}:{os.environ.get('PYTHONPATH', '')}"
    with program(EXAMPLES / "guessing-world/few.secrets", env={**os.environ, "PYTHONPATH": paths}) as served:
        code = (
            "import sys; sys.modules['drillyard.sandbox'] = None; from drillyard.cli.main import main; sys.exit(main())"
        )
        arguments = ["eval", served.at["url"], "--model", "oracle", "--json"]
        report = json.loads(subprocess.check_output([sys.executable, "-c", code, *arguments]))
        assert report["passed"] == report["episodes"] == 3
    assert served.returncode == 0


@pytest.mark.slow
def test_train_takes_a_step_on_one_server_and_evaluates_on_another(tmp_path, tiny_model):
    data = write_data_set(tmp_path / "data")
    with program(data, "--split", "os-train") as training, program(data, "--split", "os-eval") as held_out:
        small = ["--steps", 1, "--max-tokens", 4, "--set", "tasks_per_step=2", "--set", "group_size=2", "--json"]
        common = ["train", training.at["url"], "--model", tiny_model, "--out-dir", tmp_path / "run", *small]
        report = cli(*common, "--eval-tasks", held_out.at["url"]).json
    assert (report["steps"], report["eval_pass_rate"]) == (1, 0)
    episodes = (tmp_path / "run/episodes.jsonl").read_text()
    assert "train-00" in episodes and "eval-007-more-00001" in episodes and '"stop":"fault"' not in episodes
