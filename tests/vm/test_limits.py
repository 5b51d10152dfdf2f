"""Run by scripts/vm, whose scenario says in EXPECT how the limits should be kept."""

import os
from pathlib import Path

import pytest
from support import make_task, play

from drillyard.sandbox.backends import limits
from drillyard.upkeep.trials import TRIALS

pytestmark = [
    pytest.mark.vm,
    pytest.mark.slow,
    pytest.mark.skipif("EXPECT" not in os.environ, reason="needs scripts/vm"),
]


async def test_replacing_a_folder_of_the_image_is_scored_right():
    tests = "import os, shutil\ndef test_it():\n  assert not os.listdir('/var/log')\n  shutil.rmtree('/etc/skel'); os.mkdir('/etc/skel')"
    assert (await play(make_task(tests=tests), "rm -rf /var/log && mkdir /var/log")).passed


async def test_the_memory_limit_holds_for_a_whole_sandbox(image):
    found = limits.available()
    way = "scope" if found.scope_command else "cgroup" if "memory" in found.homes else "measuring"
    assert (way, found.unified) == (os.environ["EXPECT"], True)
    assert await TRIALS["memory limit"].run(image, "bubblewrap")
    assert way != "scope" or Path("/proc/self/cgroup").read_text().endswith("session-1.scope\n")
