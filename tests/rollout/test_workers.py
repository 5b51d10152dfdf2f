import json
import os
import signal
import subprocess
import sys

import pytest
from support import ROOT, chat_server, make_task, workers, write_to_a_full_disk

from drillyard import (
    DrillyardError,
    EnvSettings,
    Reply,
    Runner,
    check_tasks,
    evaluate_model,
    generate_tasks,
    load_tasks,
)
from drillyard.policies.chat_api import ChatApi


async def test_a_killed_worker_is_a_fault_that_is_run_again_and_none_outlives_its_job():
    class Killer:
        turns = 0

        async def reply(self, prompt, *, max_tokens, previous):
            if (turns := self.turns) == 0:
                os.kill(workers()[0], signal.SIGKILL)
            self.turns += 1
            return Reply(text="<action>done</action>" if turns == 2 else "<command>touch /tmp/done</command>")

    task, settings = make_task(), EnvSettings(workers=1)
    async with Runner() as runner:
        runner.check([task], settings)
        episode = await runner.run(task, Killer(), settings)
    assert episode.passed and len(episode.turns) == 2 and not workers()


def test_a_worker_plays_a_served_models_whole_episode_and_a_killed_one_is_replaced():
    def answer(request):
        if len(server.requests) == 1:
            os.kill(workers()[0], signal.SIGKILL)
        return "<command>touch /tmp/done</command>" if len(request["messages"]) < 3 else "<action>done</action>"

    with chat_server(answer) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(ChatApi, "reply", None)  # in this process only
        report = evaluate_model([make_task()], model="scripted", base_url=server.url, workers=1)
    assert (report["passed"], report["faults"], len(server.requests)) == (1, 0, 3)
    assert server.requests[0]["seed"] == server.requests[1]["seed"] and not workers()


def test_workers_generate_and_check_what_one_process_does(tmp_path):
    for count in (0, 2):
        generate_tasks("terminal", tmp_path / str(count), num_tasks=2, families=["make-file"], workers=count, repeats=1)
    alone, spread = (load_tasks(tmp_path / name) for name in "02")
    assert alone == spread
    tasks = [*spread, make_task("lax", tests="def test_nothing(): pass")]
    assert check_tasks(tasks, workers=1, repeats=1)["causes"] == {"passes untouched": 1}


def test_workers_that_nothing_would_use_are_refused(tmp_path):
    with pytest.raises(DrillyardError, match="use no --workers"):
        generate_tasks("phone", tmp_path, num_tasks=1, workers=2)


@pytest.mark.slow
def test_no_episode_is_lost_doubled_or_scored_wrongly_under_faults():
    command = [sys.executable, ROOT / "benchmarks/faults.py", "--episodes", "300", "--faults", "8"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert len(json.loads(done.stdout)["faults"]) == 5


async def test_a_workers_full_disk_is_the_jobs():
    async with Runner() as runner:
        runner.use_workers(["terminal"], EnvSettings(workers=1))
        with pytest.raises(OSError, match="No space"):
            await runner.spread("terminal", write_to_a_full_disk)
