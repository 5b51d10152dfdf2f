"""Grades one stage of a task: in the agent's own sandbox, or in a separate verifier's."""

import posixpath
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace

from drillyard.core.errors import TaskError, Ungradable
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.backends.shell import Shell, ShellLost
from drillyard.sandbox.backends.transfer import NoArchive
from drillyard.sandbox.file import File
from drillyard.sandbox.grading.grader import Outcome, run_tests
from drillyard.sandbox.grading.tools import with_stored_files
from drillyard.sandbox.grading.verifier import Verifier, prepare
from drillyard.sandbox.guard import Guard
from drillyard.worlds.terminal import allowance, artifacts, machine, variables
from drillyard.worlds.terminal.config import MAIN, Artifact
from drillyard.worlds.terminal.machine import BuiltEnv
from drillyard.worlds.terminal.spec import FINAL_TESTS, Spec, Stage

EXPORTS = "/dev/shm/.exports"
_ARTIFACTS = Artifact(source="/logs/artifacts")


@dataclass(frozen=True)
class Grader:
    stage: Stage
    run: Callable[..., Awaitable[Outcome]]
    separate: BuiltEnv | None = None
    agents: BuiltEnv | None = None
    """The agent's environment, from which a separate verifier's artifacts come."""

    async def grade(self, sandboxes: Mapping[str, Sandbox], shell: Shell | None = None) -> Outcome:
        """With `shell`, the tests start in its folder and with its variables."""
        for hook in sorted(self.stage.verifier.collect, key=lambda hook: hook.service != MAIN):
            sandbox = sandboxes[hook.service]
            argv = ["bash" if hook.service == MAIN else "sh", "-c", hook.command]
            # As in Harbor, a hook that fails changes nothing but what there is to collect.
            await sandbox.exec(argv, timeout_s=hook.timeout_sec, user=hook.user or sandbox.image.user)
        if not self.separate:
            return await self.run(sandboxes[MAIN], **(await _state_of(shell, sandboxes[MAIN]) if shell else {}))
        async with AsyncExitStack() as stack:
            collected: dict[str, dict[str, File]] = {}
            lost: dict[str, str] = {}
            for artifact in (_ARTIFACTS, *self.stage.artifacts):
                source = sandboxes[service := artifact.service or MAIN]
                top = posixpath.normpath(posixpath.join(source.image.workdir, artifact.source))
                try:
                    found = await artifacts.collect(artifact, top, source, stack)
                except NoArchive:
                    found, lost[top] = {}, service
                collected[top] = collected.get(top) or found  # as in Harbor, the first to claim a path keeps it
            await self._require_tar(set(lost.values()))
            verifier = await stack.enter_async_context(self.separate.start_main())
            await artifacts.deliver(collected, verifier)
            outcome = await self.run(verifier)
        said = f"The agent broke `tar`, so {', '.join(lost)} did not reach the verifier.\n" if lost else ""
        return replace(outcome, evidence=said + outcome.evidence)

    async def _require_tar(self, services: set[str]) -> None:
        """A `tar` that does not work is the agent's doing only if it works where nobody has been."""
        if not (services and self.agents):
            return
        async with self.agents.start() as untouched:
            for name in sorted(services):
                try:
                    async with untouched[name].read_files(["/dev/null"]):
                        continue
                except NoArchive:
                    raise Ungradable(f"The image of {name!r} needs `tar` to hand over artifacts. Install it.") from None


async def _state_of(shell: Shell, sandbox: Sandbox) -> dict[str, object]:
    with suppress(ShellLost):
        await shell.run(f"env -0 > {EXPORTS}", timeout_s=10)
    env = await read_exports(sandbox)
    return {"env": env, "cwd": env.get("PWD")}


async def read_exports(sandbox: Sandbox) -> dict[str, str]:
    """What `env -0` wrote to EXPORTS."""
    done = await sandbox.exec(["head", "-c", "100000", EXPORTS], timeout_s=60)
    pairs = (pair.partition("=") for pair in done.stdout.decode(errors="replace").split("\0"))
    return {name: value for name, _, value in pairs if name.isidentifier()}


def _require_services(stage: Stage, agents: BuiltEnv) -> None:
    named = {hook.service for hook in stage.verifier.collect}
    named |= {artifact.service or MAIN for artifact in stage.artifacts if stage.verifier.mode == "separate"}
    if missing := named - {MAIN, *(agents.plan.services if agents.plan else ())}:
        raise TaskError(f"task.toml names the service {min(missing)!r}. Add it to docker-compose.yaml, or correct it.")


def guard_of(spec: Spec, stage: Stage, tests: Mapping[str, File], workdir: str) -> Guard:
    """To start the agent in a folder such as /usr/src/app hands it over, as naming it would."""
    metadata = spec.config.metadata
    so_far = spec.stages[: spec.stages.index(stage) + 1]
    asked = "\n".join([*(earlier.instruction for earlier in so_far), workdir])
    return Guard(tests, metadata.agent_paths, None if "agent_paths" in metadata.model_fields_set else asked)


async def pytest_grader(spec: Spec, agents: BuiltEnv, test_file: str) -> Grader:
    """Runs one of Endless Terminals' two test files, with no script around it."""
    stage = spec.stages[0]
    guard = guard_of(spec, stage, spec.tests_of(stage), agents.image.workdir)
    guard = await with_stored_files(guard, agents.image, agents.settings)
    env, name = variables.filled(stage.verifier.env, agents.settings), posixpath.basename(test_file)
    timeout_s = stage.verifier.timeout_sec
    return Grader(stage, lambda sandbox: run_tests(sandbox, name, guard, agents.shared, timeout_s=timeout_s, env=env))


async def grader_of(spec: Spec, stage: Stage, agents: BuiltEnv, settings: SandboxSettings) -> Grader:
    """Builds a separate verifier's image and prepares the script's tools. `settings` are the user's."""
    _require_services(stage, agents)
    if spec.reward_file == FINAL_TESTS:
        return await pytest_grader(spec, agents, FINAL_TESTS)
    tests, separate, wanted = spec.tests_of(stage), None, stage.verifier.environment or spec.config.environment
    if folder := spec.verifier_folder(stage):
        own = stage.verifier.environment
        ready = spec.config.environment.docker_image if folder == "environment" else own and own.docker_image
        wanted = wanted.model_copy(update={"docker_image": ready})
        separate = await machine.build(
            spec, folder, wanted, allowance.sandbox_for(spec, settings, stage), agents.shared
        )
        tests = tests if folder == "environment" else {}  # an image of its own holds them
    place = separate or agents
    verifier = Verifier(
        guard_of(spec, stage, tests, place.image.workdir),
        posixpath.basename(spec.reward_file),
        "pytest summary" if spec.is_terminal_bench else "reward file",
        stage.verifier.timeout_sec,
        variables.filled(stage.verifier.env, settings),
        stage.verifier.user or place.image.user,
    )
    ready_to_run = await prepare(
        verifier, place.image, place.settings, place.start_main, place.shared, timeout_s=wanted.build_timeout_sec
    )
    return Grader(stage, ready_to_run.grade, separate, agents)
