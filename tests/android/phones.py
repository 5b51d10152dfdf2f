"""What the Android tests share."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import wait_until

from drillyard.core.records import Reply
from drillyard.core.settings import EnvSettings, Limits
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import run_episode
from drillyard.worlds.android.actions import spell_out
from drillyard.worlds.android.ports import free_port
from drillyard.worlds.android.spec import AndroidWorldSpec, task_of
from drillyard.worlds.android.suite import BRIDGE

STANDINS = Path(__file__).parent / "standins"


def settings(limits=None, **options):
    return EnvSettings(limits=Limits(**limits or {}), options={"android": options})


async def play(task, *typed, limits=None, **options):
    """An episode of these replies, which may be the short forms of `drillyard play`."""
    return await run_episode(task, Script(*map(spell_out, typed)), settings=settings(limits, **options))


class Watcher:
    """A policy that keeps its prompts. `answer(turn)` gives each reply, and may be async."""

    def __init__(self, answer):
        self.answer, self.prompts = answer, []

    async def reply(self, prompt, *, max_tokens, previous):
        self.prompts.append(prompt)
        typed = self.answer(len(self.prompts) - 1)
        return Reply(text=spell_out(typed if isinstance(typed, str) else await typed))


def world_task(task_type="WifiOn", seed=0):
    return task_of(f"{task_type}-{seed}", AndroidWorldSpec(task_type=task_type, seed=seed), {})


def standin_env():
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(STANDINS), os.environ.get("PYTHONPATH", "")])}


@contextmanager
def process(argv, **options):
    with subprocess.Popen(argv, **options) as running:
        try:
            yield running
        finally:
            running.kill()


def distinct_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    return list(ports)


@contextmanager
def bridges(count, folder):
    """The real bridge, as processes, on a stand-in for android_world. Each has `.url`, and `.log` for what it was asked."""
    with ExitStack() as stack:
        started = []
        for port in distinct_ports(count):
            log = folder / f"{port}.log"
            argv = [sys.executable, BRIDGE, "serve", f"--port={port}", "--adb=adb", "--console-port=1", "--grpc-port=2"]
            env = standin_env() | {"STANDIN_LOG": str(log)}
            bridge = stack.enter_context(process([*argv, "--adb-server-port=3"], env=env))
            bridge.port, bridge.url, bridge.log = port, f"http://127.0.0.1:{port}", log
            started.append(bridge)
        wait_until(lambda: all(bridge.log.exists() and listens(bridge.port) for bridge in started), 300)
        yield started


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
