"""Find a number from 1 to 100, told only "higher" or "lower". Each line of a .secrets file is one task."""

import re
from collections.abc import AsyncIterator
from pathlib import Path

from drillyard import (
    Env,
    EnvSettings,
    Exporter,
    ExportJob,
    Generator,
    Grade,
    Message,
    Shared,
    Step,
    Task,
    Unreadable,
    Verdict,
    World,
)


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


def load(path: Path, split: str | None) -> list[Task | Unreadable] | None:
    files = sorted(path.rglob("*.secrets")) if path.is_dir() else [path] if path.suffix == ".secrets" else []
    tasks: list[Task | Unreadable] = []
    for file in files:
        for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1):
            name = f"line-{number}" if file == path else f"{file.stem}-{number}"
            if re.fullmatch(r"[1-9][0-9]?|100", line.strip()):
                tasks.append(Task(id=name, env="guessing", spec={"secret": int(line)}))
            elif line.strip():
                tasks.append(Unreadable(name, f"{file}, line {number}: write a number from 1 to 100."))
    return tasks if files else None  # None: not ours; another world may know it


def make(family: str, seed: int) -> Task:
    return Task(id=f"{family}-{seed:x}", env="guessing", spec={"secret": 1 + seed % 100})


def write(task: Task, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{task.id}.secrets").write_text(f"{task.spec['secret']}\n")


async def export(job: ExportJob) -> None:
    write(job.task, job.folder)


async def probe(task: Task, settings: EnvSettings, shared: Shared) -> Verdict | None:
    return Verdict(status="weak", reason="Everyone's first guess passes.") if task.spec["secret"] == 50 else None


WORLD = World(
    env=Guessing,
    load=load,
    max_turns=7,
    probes=probe,
    generator=Generator(families=lambda: {"number": "easy"}, make=make, write=write),
    exporters={"secrets": Exporter(export)},
)
