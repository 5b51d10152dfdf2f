"""One episode for each way of stopping. Every driver of a session must end each with the same reason and reward.

As a program, it prints what `run_episode` makes of them on the Ray cluster at the given address.
"""

import asyncio
import json
import sys

from support import make_task

from drillyard.core.settings import EnvSettings
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import Runner

LIMITS = {"max_turns": 3, "episode_timeout_s": 4}
DONE = "<action>done</action>"
TASK = make_task()


def commands(*texts):
    return [f"<command>{text}</command>" for text in texts]


CASES = [
    ([*commands("touch /tmp/done"), DONE], "done", 1),
    ([DONE], "done", 0),
    ([*commands("true", "touch /tmp/done"), DONE], "done", 1),
    (["no command", *commands("true", "touch /tmp/done")], "max_turns", 1),
    (commands("touch /tmp/done; sleep 600"), "timeout", 1),
    (commands("touch /tmp/done; rm /bin/bash; exit", "true"), "wrecked", 1),
]
EXPECTED = [[stop, reward] for _, stop, reward in CASES]


async def pulled(task, **settings):
    async with Runner() as runner:
        runner.check([task], EnvSettings(**settings))
        runs = (runner.attempt(task, Script(*replies), EnvSettings(**settings)) for replies, _, _ in CASES)
        return [[episode.stop, episode.grade.reward] for episode in await asyncio.gather(*runs)]


if __name__ == "__main__":
    print(json.dumps(asyncio.run(pulled(TASK, limits=LIMITS, ray=sys.argv[1]))))
