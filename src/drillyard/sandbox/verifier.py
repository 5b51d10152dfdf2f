"""A task's own grading script, made ready once and then run for each episode."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal

from drillyard.core.errors import TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.grader import Outcome
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.image import Image
from drillyard.sandbox.interface import Sandbox
from drillyard.sandbox.rewards import run_script

Opener = Callable[[], AbstractAsyncContextManager[Sandbox]]


@dataclass(frozen=True)
class Verifier:
    guard: Guard
    script: str = "test.sh"
    verdict: Literal["reward file", "pytest summary"] = "reward file"
    timeout_s: float = 600
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None


@dataclass(frozen=True)
class Prepared:
    verifier: Verifier
    open_untouched: Opener

    async def grade(self, sandbox: Sandbox) -> Outcome:
        if isinstance(outcome := await self._run(sandbox), Outcome):
            return outcome
        async with self.open_untouched() as untouched:
            if isinstance(await self._run(untouched), Outcome):
                return Outcome(False, outcome)
        raise TaskError(outcome)

    async def _run(self, sandbox: Sandbox) -> Outcome | str:
        verifier = self.verifier
        return await run_script(
            sandbox, verifier.guard, timeout_s=verifier.timeout_s, env=verifier.env, user=verifier.user
        )


async def prepare(
    verifier: Verifier, image: Image, settings: SandboxSettings, open_untouched: Opener, *, timeout_s: float
) -> Prepared:
    return Prepared(verifier, open_untouched)
