"""A world that a tiny random model can learn: say something with a given text in it. A task is a line of a .toy file."""

import json

from drillyard import Env, FaultError, Grade, Message, Step, Task, World


class Toy(Env):
    async def reset(self):
        self.said = []
        return [Message.of("user", f"Say {self.task.spec['want']}.")]

    async def step(self, text):
        self.said.append(text)
        done = len(self.said) == self.task.spec.get("turns", 1)
        return Step(observation=(Message.of("user", "Go on."),), done=done, action=text)

    async def grade(self):
        if self.task.spec.get("fault"):
            raise FaultError("the grader is down")
        passed = bool(self.said) and self.task.spec["want"] in self.said[-1]
        return Grade(passed=passed, reward=float(passed))

    async def solution(self):
        for _ in range(self.task.spec.get("turns", 1)):
            yield self.task.spec["want"]


def toy(name, want="e", family="toy", **spec):
    return Task(id=name, env="toy", spec={"name": name, "want": want, **spec}, labels={"family": family})


def load(path, split):
    if path.suffix == ".toy":
        return [toy(**json.loads(line)) for line in path.read_text().splitlines()]
    return None


WORLD = World(env=Toy, load=load)
