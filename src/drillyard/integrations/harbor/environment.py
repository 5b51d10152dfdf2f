"""Our sandbox as a Harbor environment. The tests that Harbor uploads exist only in the grader's view."""

import json
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.options import EnvironmentOptions

from drillyard.core.errors import TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.integrations.harbor import transfer
from drillyard.integrations.lifetime import loop_runner
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.backends.shell import Shell
from drillyard.sandbox.file import File
from drillyard.sandbox.grading.grader import Outcome
from drillyard.sandbox.grading.verifier import Verifier, prepare
from drillyard.worlds.terminal import config
from drillyard.worlds.terminal.files import read_files
from drillyard.worlds.terminal.grading import guard_of
from drillyard.worlds.terminal.machine import BuiltEnv
from drillyard.worlds.terminal.setup import build_machine
from drillyard.worlds.terminal.spec import TEST_SCRIPT, Spec

_TESTS, _VERIFIER_LOGS = "/tests", "/logs/verifier"
_RUNS_TESTS = re.compile(rf"\({_TESTS}/test\.sh\) > {_VERIFIER_LOGS}/([\w.-]+) 2>&1")
_UNLIMITED_S = 7 * 86400  # Harbor keeps its own clocks, and cancels us


class HarborEnvOptions(EnvironmentOptions, SandboxSettings):
    guard: bool = True
    """False runs the tests among the agent's files, as Harbor's other environments do."""


@dataclass(frozen=True)
class _Running:
    """Built, limited and graded as in training, while Harbor decides when."""

    spec: Spec
    machine: BuiltEnv
    sandbox: Sandbox
    resources: AsyncExitStack

    async def verify(self, tests: Mapping[str, File], env: Mapping[str, str], user: str | None) -> Outcome:
        machine = self.machine
        guard = guard_of(self.spec, self.spec.stages[0], tests, machine.image.workdir)
        verifier = Verifier(guard, timeout_s=_UNLIMITED_S, env=env, user=user or machine.image.user)
        timeout_s = self.spec.config.environment.build_timeout_sec
        prepared = await prepare(
            verifier, machine.image, machine.settings, machine.start_main, machine.shared, timeout_s=timeout_s
        )
        return await prepared.grade(self.sandbox)


class Environment(BaseEnvironment):
    options_model = HarborEnvOptions
    options: HarborEnvOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._running: _Running | None = None
        self._tests: dict[str, File] = {}
        self._verdict: dict[str, str] | None = None
        """The files that stand in for /logs/verifier once the guarded tests have run."""

    @staticmethod
    def type() -> str:
        return "drillyard"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)

    def _validate_definition(self) -> None:
        if not (self.task_env_config.docker_image or self.environment_dir.is_dir()):
            raise FileNotFoundError(f"{self.environment_dir} is missing. Add it, with a Dockerfile.")

    def _spec(self) -> Spec:
        """The task without its tests and solution, with Harbor's overrides. Harbor runs the health check itself."""
        folder, name = self.environment_dir.parent, self.environment_dir.name
        spec = Spec.from_files(read_files(folder, ("instruction.md", "task.toml")))
        harbors_own = {"env", "healthcheck", "mcp_servers", "skills_dir"}
        environment = config.Environment(**self.task_env_config.model_dump(mode="json", exclude=harbors_own))
        context = read_files(folder, (f"{name}/Dockerfile", f"{name}/docker-compose.yaml"), context=name)
        files = {**spec.files, TEST_SCRIPT: File(b"")} | _renamed(context, "environment/")
        changes = {"environment": environment, "steps": (), "verifier": config.Verifier()}
        return Spec(files, spec.config.model_copy(update=changes))

    async def start(self, force_build: bool) -> None:
        """A layer is named by its content, so there is nothing for `force_build` to refresh."""
        chosen = self.options.model_dump(include=set(SandboxSettings.model_fields))
        settings = SandboxSettings(**{**chosen, "network": self.options.network and not self._network_disabled})
        spec, resources = self._spec(), AsyncExitStack()
        shared = (await loop_runner()).shared
        machine = (await build_machine(spec, settings, shared)).with_env(self._startup_env())
        self._running = _Running(spec, machine, await resources.enter_async_context(machine.start_main()), resources)

    async def stop(self, delete: bool) -> None:
        """A sandbox cannot outlive its process, so it is always deleted."""
        if running := self._running:
            self._running = None
            await running.resources.aclose()

    @property
    def _started(self) -> _Running:
        if not self._running:
            raise RuntimeError("The sandbox is not running.")
        return self._running

    @property
    def _sandbox(self) -> Sandbox:
        return self._started.sandbox

    def _user(self, user: str | int | None) -> str | None:
        resolved = self._resolve_user(user)
        return self._sandbox.image.user if resolved is None else str(resolved)

    async def open_shell(self) -> Shell:
        """The agent's lasting shell. As in training, it stays open while the tests run."""
        shell = Shell(self._sandbox, user=self._user(None), env=self._merge_env(None))
        return await self._started.resources.enter_async_context(shell)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        variables = self._merge_env(env) or {}
        if self._tests and (match := _RUNS_TESTS.fullmatch(command)):
            tests, self._tests = self._tests, {}
            try:
                outcome = await self._started.verify(tests, variables, self._user(user))
                rewards = outcome.rewards or {"reward": outcome.reward}
                self._verdict = {"reward.json": json.dumps(dict(rewards)), match[1]: outcome.evidence}
            except TaskError as error:  # Harbor has an error of its own for a missing reward
                self._verdict = {match[1]: str(error)}
            return ExecResult(return_code=0)
        argv, timeout_s = ["/bin/bash", "-c", command], timeout_sec or _UNLIMITED_S
        done = await self._sandbox.exec(argv, timeout_s=timeout_s, user=self._user(user), cwd=cwd, env=variables)
        if done.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")  # as Harbor's Docker does
        stdout, stderr = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        return ExecResult(stdout=stdout, stderr=stderr, return_code=done.code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source = Path(source_path)
        await self._sandbox.write_files({target_path: File(source.read_bytes(), source.stat().st_mode & 0o777)})

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        if self.options.guard and target_dir == _TESTS:
            self._tests |= _renamed(read_files(Path(source_dir).parent, (Path(source_dir).name,)), "")
            self._verdict = {}  # from here on, nothing that the agent wrote is taken for a reward
        else:
            await transfer.upload_folder(self._sandbox, Path(source_dir), target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await transfer.download_file(self._sandbox, source_path, Path(target_path))

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        if source_dir == _VERIFIER_LOGS and self._verdict is not None:
            Path(target_dir).mkdir(parents=True, exist_ok=True)
            for name, text in self._verdict.items():
                Path(target_dir, name).write_text(text, encoding="utf-8")
        elif self._running:  # Harbor asks for logs even after a failed build
            await transfer.download_folder(self._sandbox, source_dir, Path(target_dir))

    async def download_dir_filtered(self, *, source_dir: str, target_dir: Path | str, **filters: Any) -> None:
        if source_dir == _VERIFIER_LOGS and self._verdict is not None:
            await self.download_dir(source_dir, target_dir)
        else:
            await super().download_dir_filtered(source_dir=source_dir, target_dir=target_dir, **filters)


def _renamed(files: Mapping[str, File], prefix: str) -> dict[str, File]:
    """The files, with `prefix` in place of each path's first folder."""
    return {prefix + path.partition("/")[2]: file for path, file in files.items()}
