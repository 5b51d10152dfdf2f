"""Real servers on loopback, and a world from outside drillyard that shows pictures and can be made to fail."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, contextmanager
from typing import ClassVar

import httpx
from support import PROGRAM

from drillyard import Env, FaultError, Grade, Image, Message, Step, Task, TaskError, Text, World
from drillyard.rollout.task_sets import TaskSet
from drillyard.serve.server import Split, serving
from drillyard.serve.settings import ServeSettings

PICTURE = Message(role="user", content=(Text(text="Look."), Image(png=b"\x89PNG\xff\xfe")))


class Door(Env):
    """Each step costs 0.25, and `open` earns 2."""

    live: ClassVar[set] = set()
    down = False

    async def reset(self):
        self.steps, self.opened = 0, False
        self.live.add(self)
        self.resources.callback(self.live.remove, self)
        if self.down or self.task.spec.get("broken"):
            raise FaultError("the door is down") if self.down else TaskError("no such door")
        self.settings = self.settings.with_limits(**self.task.spec.get("limits", {}))
        self.opening_brief = [Message.of("user", "A door.")]
        return [Message.of("system", "Open it."), PICTURE]

    async def step(self, text):
        self.steps += 1
        if text in ("fault", "bug"):
            raise FaultError("the hinge fell off") if text == "fault" else KeyError("oops")
        await asyncio.sleep({"hang": 1000, "dawdle": 0.5}.get(text, 0))
        self.opened = text == "open"
        shown = PICTURE if text == "look" else Message.of("user", "Shut.")
        return Step(observation=(shown,), reward=-0.25, done=self.opened, action=text or None, info={"n": self.steps})

    async def grade(self):
        return Grade(passed=self.opened, reward=2 * self.opened - self.steps / 4, evidence="Say open.")

    async def solution(self):
        yield "open"


WORLD = World(env=Door, load=lambda path, split: None, max_turns=3)


def doors(*names, split=None, **spec):
    return Split(split, TaskSet(tuple(Task(id=name, env="door", spec={"name": name, **spec}) for name in names)))


@asynccontextmanager
async def server(main=None, evaluation=None, token=None, **settings):
    async with (
        serving(main or doors("a", "b"), evaluation, ServeSettings(port=0, **settings), token) as at,
        httpx.AsyncClient(base_url=at.url, timeout=120, verify=False, trust_env=False) as client,
    ):
        client.url, client.eval_url = at.url, at.eval_url
        yield client


async def start(client, sample_id=0, **config):
    return await client.post("/api/episode/start", json={"sample_id": sample_id, "config": config})


async def step(client, started, text):
    action = {"type": "text", "content": text}
    return await client.post("/api/episode/step", json={"episode_id": started.json()["episode_id"], "action": action})


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


@contextmanager
def program(*args, **options):
    """The real `drillyard serve`, with its addresses in `.at`."""
    command = [*PROGRAM, "serve", *map(str, args), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            process.at = json.loads(process.stdout.readline())
            yield process
        finally:
            process.terminate()
