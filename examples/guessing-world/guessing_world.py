"""Find a number from 1 to 100, told only "higher" or "lower". Each line of a .secrets file is one task."""

import re
from collections.abc import AsyncIterator
from pathlib import Path

from drillyard import DrillyardError, Env, Grade, Message, Step, Task, World


class Guessing(Env):
    async def reset(self) -> list[Message]:
        self.secret, self.low, self.high, self.found = int(str(self.task.spec["secret"])), 1, 100, False
        return [Message.of("user", "I am thinking of a number from 1 to 100. Reply with your guess alone.")]

    async def step(self, text: str) -> Step:
        if not re.fullmatch(r"[0-9]{1,3}", text.strip()):
            return Step(observation=(Message.of("user", "Reply with one number."),))
        guess = int(text)
        self.found = guess == self.secret
        self.low, self.high = (guess + 1, self.high) if guess < self.secret else (self.low, guess - 1)
        hint = "Right." if self.found else "Higher." if guess < self.secret else "Lower."
        return Step(observation=(Message.of("user", hint),), done=self.found, action=str(guess))

    async def grade(self) -> Grade:
        return Grade(passed=self.found, reward=float(self.found), evidence=f"The number was {self.secret}.")

    async def solution(self) -> AsyncIterator[str]:
        while not self.found:
            yield str((self.low + self.high) // 2)


def load(path: Path, split: str | None) -> list[Task] | None:
    if path.suffix != ".secrets":
        return None  # not ours; another world may know it
    tasks = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if re.fullmatch(r"[1-9][0-9]?|100", line.strip()):
            tasks.append(Task(id=f"line-{number}", env="guessing", spec={"secret": int(line)}))
        elif line.strip():
            raise DrillyardError(f"{path}, line {number}: write a number from 1 to 100.")
    return tasks


WORLD = World(env=Guessing, load=load, max_turns=7)
