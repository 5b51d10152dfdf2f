"""Time in which a sandbox waited for a core counts against no limit."""

import os
import random
import subprocess
import sys

import pytest
from support import write_task

from drillyard.sandbox.backends.crowding import Crowding

BURN = "python3 -c 'import time\nwhile time.process_time() < 1.5: pass'"


def waited(looks, cores=1, every_s=0.5):
    crowding, cpu_s = Crowding(cores), 0
    for number, (used_s, runnable) in enumerate(looks):
        assert crowding.tick(number * every_s)
        crowding.add(cpu_s := cpu_s + used_s, runnable=runnable)
    return crowding.waited_s


def test_only_what_a_runnable_sandbox_did_not_get_is_a_wait():
    assert waited([(0.125, True)] * 8) == 3
    assert waited([(0, False)] * 8) == 0
    assert waited([(4, True)] * 8) == 0
    assert waited([(0.25, True)] * 8, cores=0.5) == 0


def test_a_program_that_sleeps_half_of_the_time_earns_little():
    rng = random.Random(0)
    assert waited([(0.25, rng.random() < 0.5) for _ in range(10_000)]) < 75


@pytest.mark.parametrize("pause_s", [1, 4, 60])
def test_the_time_between_two_commands_or_before_a_late_tick_is_no_wait(pause_s):
    assert waited([(0.5, True)] * 8, every_s=pause_s) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "passed"),
    [
        ({"solution": f"{BURN}; touch /tmp/done", "toml": "agent.timeout_sec = 4"}, 6),
        ({"tests": f"import os\ndef test_it(): assert not os.system({BURN!r})", "toml": "verifier.timeout_sec = 4"}, 6),
        ({"solution": "while :; do :; done; touch /tmp/done", "toml": "agent.timeout_sec = 2"}, 0),
    ],
    ids=["agent", "verifier", "endless"],
)
def test_six_episodes_on_one_core_are_scored_as_each_would_be_alone(image, tmp_path, parts, passed):
    write_task(tmp_path / "task", **parts)
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-m", "drillyard", "eval"]
    command += [tmp_path / "task", "--model", "oracle", "--num-solutions", "6", "--jobs", "6", "--json"]
    said = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    assert f'"passed":{passed},"faults":0' in said
