"""A grader that dies with drillyard's own helper gives no score."""

import asyncio
import os
import signal
from pathlib import Path

import pytest
from support import make_task

from drillyard import EnvSettings, Runner
from drillyard.core.errors import FaultError
from drillyard.sandbox.backends import launcher

WAITS = "import time\ndef test_waits():\n    open('/tmp/grading', 'w').close()\n    time.sleep(60)"


async def test_a_helper_that_is_killed_during_grading_is_a_fault():
    async with Runner() as runner, runner.session(make_task(tests=WAITS), EnvSettings()) as session:
        await session.start()
        grading = asyncio.create_task(session.grade())
        await session.env.sandbox.exec(["sh", "-c", "until [ -e /tmp/grading ]; do sleep 0.02; done"], timeout_s=60)
        outer = launcher._warden.process
        os.kill(int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()), signal.SIGKILL)
        with pytest.raises(FaultError):
            await grading
        outer.wait()
