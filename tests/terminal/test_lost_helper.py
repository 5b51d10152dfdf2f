"""An episode whose sandbox dies with drillyard's own helper is a fault, at once."""

import asyncio
import os
import signal
from pathlib import Path

import pytest
from support import make_task

from drillyard import EnvSettings, Runner
from drillyard.core.errors import FaultError
from drillyard.sandbox.backends import launcher
from drillyard.worlds.terminal.probes.snapshot import listing

WAITS = "import time\ndef test_waits():\n    open('/tmp/grading', 'w').close()\n    time.sleep(60)"


async def kill_helper():
    outer = launcher._warden.process
    os.kill(int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()), signal.SIGKILL)
    await asyncio.to_thread(outer.wait)


async def test_a_helper_that_is_killed_between_commands_is_a_fault():
    async with Runner() as runner, runner.session(make_task(), EnvSettings()) as session:
        await session.start()
        await kill_helper()
        await asyncio.sleep(0.1)
        with pytest.raises(FaultError):
            await asyncio.wait_for(session.env.shell.run("true", timeout_s=600), 20)
        with pytest.raises(FaultError):
            await listing(session.env.sandbox)


async def test_a_helper_that_is_killed_during_grading_is_a_fault():
    async with Runner() as runner, runner.session(make_task(tests=WAITS), EnvSettings()) as session:
        await session.start()
        grading = asyncio.create_task(session.grade())
        await session.env.sandbox.exec(["sh", "-c", "until [ -e /tmp/grading ]; do sleep 0.02; done"], timeout_s=60)
        await kill_helper()
        with pytest.raises(FaultError):
            await grading
