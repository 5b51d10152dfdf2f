"""Our sandbox as a Harbor environment. The tests that Harbor uploads exist only in the grader's view."""

import dataclasses
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.options import EnvironmentOptions

from drillyard.core.errors import TaskError
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings, SandboxSettings
from drillyard.envs.terminal.env import TerminalEnv
from drillyard.envs.terminal.folder import read_files
from drillyard.envs.terminal.spec import Config, Spec
from drillyard.integrations.harbor import transfer
from drillyard.sandbox.file import File
from drillyard.sandbox.interface import Sandbox
from drillyard.sandbox.shell import Shell

_TESTS, _VERIFIER_LOGS = "/tests", "/logs/verifier"
_LOGS = ("/logs/agent", _VERIFIER_LOGS, "/logs/artifacts")
_RUNS_TESTS = re.compile(rf"\({_TESTS}/test\.sh\) > {_VERIFIER_LOGS}/([\w.-]+) 2>&1")
_UNLIMITED_S = 7 * 86400  # Harbor keeps its own clocks, and cancels us


class Options(EnvironmentOptions, SandboxSettings):
    guard: bool = True
    """False runs the tests among the agent's files, as Harbor's other environments do."""


class _Stage(TerminalEnv):
    """Builds, limits and grades as in training, while Harbor decides when."""

    async def open(self, spec: Spec) -> None:
        self.spec = spec
        self.sandbox = await self.resources.enter_async_context(self._open(await self._image()))

    async def verify(self, tests: Mapping[str, File], env: Mapping[str, str], user: str | None) -> tuple[float, str]:
        verifier = {"timeout_sec": _UNLIMITED_S, "env": dict(env), "user": user}
        config = self.spec.config.model_copy(update={"verifier": self.spec.config.verifier.model_copy(update=verifier)})
        others = {path: file for path, file in self.spec.files.items() if not path.startswith("tests/")}
        self.spec = Spec({**others, **tests}, config)
        outcome = await self._script_outcome()
        return outcome.reward, outcome.evidence


class Environment(BaseEnvironment):
    options_model = Options
    options: Options

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stage: _Stage | None = None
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
        """The task without its tests and solution, with Harbor's overrides."""
        spec = Spec.from_files(read_files(self.environment_dir.parent, ("instruction.md", "task.toml")))
        wanted = {**self.task_env_config.model_dump(mode="json"), "env": self._startup_env()}
        environment = Config.model_validate({"environment": wanted}).environment
        files = {**spec.files, **_read_as(self.environment_dir, "environment")}
        return dataclasses.replace(
            spec, files=files, config=spec.config.model_copy(update={"environment": environment})
        )

    async def start(self, force_build: bool) -> None:
        """A layer is named by its content, so there is nothing for `force_build` to refresh."""
        chosen = self.options.model_dump(include=set(SandboxSettings.model_fields))
        sandbox = SandboxSettings(**{**chosen, "network": self.options.network and not self._network_disabled})
        task = Task(id=self.environment_name, env="terminal", spec={"trial": secrets.token_hex(12)})
        stage = _Stage(task, EnvSettings(sandbox=sandbox))
        await stage.open(self._spec())
        self._stage = stage
        await self.ensure_dirs(_LOGS)
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        """A sandbox cannot outlive its process, so it is always deleted."""
        if stage := self._stage:
            self._stage = None
            await stage.resources.aclose()

    @property
    def _started(self) -> _Stage:
        if not self._stage:
            raise RuntimeError("The sandbox is not running.")
        return self._stage

    @property
    def _sandbox(self) -> Sandbox:
        return self._started.sandbox

    def _user(self, user: str | int | None) -> str | None:
        resolved = self._resolve_user(user)
        return None if resolved is None else str(resolved)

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
                reward, evidence = await self._started.verify(tests, variables, self._user(user))
                self._verdict = {"reward.txt": f"{reward}\n", match[1]: evidence}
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
            self._tests |= _read_as(Path(source_dir), "tests")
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
        elif self._stage:  # Harbor asks for logs even after a failed build
            await transfer.download_folder(self._sandbox, source_dir, Path(target_dir))

    async def download_dir_filtered(self, *, source_dir: str, target_dir: Path | str, **filters: Any) -> None:
        if source_dir == _VERIFIER_LOGS and self._verdict is not None:
            await self.download_dir(source_dir, target_dir)
        else:
            await super().download_dir_filtered(source_dir=source_dir, target_dir=target_dir, **filters)


def _read_as(folder: Path, name: str) -> dict[str, File]:
    """A folder's files, as if it were the task's folder of that name."""
    files = read_files(folder.parent, (folder.name,))
    return {f"{name}/{path.partition('/')[2]}": file for path, file in files.items()}
