"""One episode of a terminal task. The tests exist only in the grader's own view, after the agent has acted."""

import dataclasses
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import PurePosixPath

from drillyard.core.errors import TaskError
from drillyard.core.protocols import Env
from drillyard.core.records import Grade, Message, Step
from drillyard.core.settings import SandboxSettings
from drillyard.envs.terminal import protocol, reference
from drillyard.envs.terminal.spec import INITIAL_TESTS, SOLUTION, TEST_SCRIPT, Spec
from drillyard.sandbox.backends import open_sandbox, require
from drillyard.sandbox.build import build_recipe
from drillyard.sandbox.grader import Outcome, run_tests
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.image import Image
from drillyard.sandbox.interface import Sandbox
from drillyard.sandbox.rewards import run_script
from drillyard.sandbox.shell import Shell, ShellLost

_images: dict[tuple[str, SandboxSettings], Image] = {}
"""Those whose initial tests have passed in this process, by task digest."""
_MAX_REMEMBERED = 4096
_MIN_MEMORY_MB = 64  # the grader needs room too


class TerminalEnv(Env):
    async def reset(self) -> list[Message]:
        self.spec = Spec.from_task(self.task)
        image = await self._image()
        self.sandbox = await self.resources.enter_async_context(self._open(image))
        user = self.spec.config.agent.user
        try:
            shell = Shell(self.sandbox, user=None if user is None else str(user))
            self.shell = await self.resources.enter_async_context(shell)
        except ShellLost as error:
            raise TaskError(f"The agent's shell does not start: {error}") from None
        self._command_timeout_s = self.settings.sandbox.command_timeout_s
        return protocol.opening(self.spec.text("instruction.md"))

    async def step(self, text: str) -> Step:
        return await protocol.act(self.shell, text, timeout_s=self._command_timeout_s)

    async def grade(self) -> Grade:
        if self.spec.reward_file == TEST_SCRIPT:
            outcome = await self._script_outcome()
        else:
            outcome = await self._test(self.sandbox, self.spec.reward_file)
        return Grade(passed=outcome.passed, reward=outcome.reward, evidence=outcome.evidence)

    def solution(self) -> AsyncIterator[str] | None:
        return self._solve() if SOLUTION in self.spec.files else None

    def give_up(self) -> str:
        return protocol.DONE

    def spell_out(self, typed: str) -> str:
        if protocol.parse(typed) != protocol.Action():
            return typed
        return protocol.DONE if typed.strip() == "done" else protocol.command_reply(typed)

    async def _solve(self) -> AsyncIterator[str]:
        commands = reference.commands(self.spec, self.settings.limits.max_turns or 1)
        if commands is None:
            files = self.spec.under("solution").items()
            await self.sandbox.write_files(
                {f"/solution/{name}": dataclasses.replace(f, mode=0o755) for name, f in files}
            )
            commands = [f"/{SOLUTION}"]
        if len(commands) == 1:  # a whole script may take as long as a whole episode
            self._command_timeout_s = max(self._command_timeout_s, self.settings.limits.episode_timeout_s)
        for command in commands:
            yield protocol.command_reply(command)
        yield protocol.DONE

    async def _image(self) -> Image:
        key = self.task.digest, self.settings.sandbox
        if key in _images:
            return _images[key]
        if self.spec.config.agent.user not in (None, "root", "0", 0):
            if re.search(r"\bsudo\b", self.spec.text("instruction.md") + self.spec.text(SOLUTION)):
                require("sudo", self.settings.sandbox)
            require("several users", self.settings.sandbox)
        wanted = self.spec.config.environment
        image = await build_recipe(self.spec.recipe, self.settings.sandbox, timeout_s=wanted.build_timeout_sec)
        image = dataclasses.replace(image, env={**image.env, **wanted.env}, workdir=wanted.workdir or image.workdir)
        if self.spec.text(INITIAL_TESTS).strip():
            # In a sandbox of their own, so that nothing they write is left for the agent to find.
            async with self._open(image) as sandbox:
                outcome = await self._test(sandbox, INITIAL_TESTS)
            if not outcome.passed:
                raise TaskError(f"The initial tests fail. {outcome.evidence}")
        if len(_images) >= _MAX_REMEMBERED:
            _images.clear()
        return _images.setdefault(key, image)

    @asynccontextmanager
    async def _open(self, image: Image) -> AsyncIterator[Sandbox]:
        """A task may lower the limits, but not raise them."""
        settings, wanted = self.settings.sandbox, self.spec.config.environment
        memory_mb = min(settings.memory_mb, max(wanted.memory_mb or settings.memory_mb, _MIN_MEMORY_MB))
        sizes = {"memory_mb": memory_mb, "disk_mb": min(settings.disk_mb, wanted.storage_mb or settings.disk_mb)}
        async with open_sandbox(image, settings.model_copy(update=sizes)) as sandbox:
            await sandbox.start_services()
            yield sandbox

    def _guard(self, sandbox: Sandbox) -> Guard:
        """To start the agent in a folder such as /usr/src/app hands it over, as naming it would."""
        metadata, asked = self.spec.config.metadata, f"{self.spec.text('instruction.md')}\n{sandbox.image.workdir}"
        listed = "agent_paths" in metadata.model_fields_set
        return Guard(self.spec.under("tests"), metadata.agent_paths, None if listed else asked)

    async def _test(self, sandbox: Sandbox, path: str) -> Outcome:
        verifier, name = self.spec.config.verifier, PurePosixPath(path).name
        return await run_tests(sandbox, name, self._guard(sandbox), timeout_s=verifier.timeout_sec, env=verifier.env)

    async def _script(self, sandbox: Sandbox) -> Outcome | str:
        verifier = self.spec.config.verifier
        user = None if verifier.user is None else str(verifier.user)
        return await run_script(
            sandbox, self._guard(sandbox), timeout_s=verifier.timeout_sec, env=verifier.env, user=user
        )

    async def _script_outcome(self) -> Outcome:
        """A missing reward is the agent's doing only if test.sh gives one in a sandbox that nobody has touched."""
        if isinstance(outcome := await self._script(self.sandbox), Outcome):
            return outcome
        async with self._open(self.sandbox.image) as untouched:
            if isinstance(await self._script(untouched), Outcome):
                return Outcome(False, outcome)
        raise TaskError(outcome)
