"""All that the episodes of one task share: its built images, and its verifiers with their tools."""

import re
from dataclasses import dataclass, replace

from drillyard.core.errors import TaskError, Unreachable
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.sandbox import network
from drillyard.sandbox.backends.choose import require
from drillyard.sandbox.grading.tools import CannotInstall
from drillyard.worlds.terminal import allowance, grading, machine, terminal_bench
from drillyard.worlds.terminal.grading import Grader
from drillyard.worlds.terminal.machine import BuiltEnv
from drillyard.worlds.terminal.spec import FINAL_TESTS, INITIAL_TESTS, SOLUTION, TEST_SCRIPT, Spec

_SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", "HOME", "USER", "LOGNAME", "HOSTNAME", "PS1", "LS_COLORS")
_LOGIN = f"""for profile in /etc/profile.d/*.sh; do [ -r "$profile" ] && . "$profile"; done
for profile in ~/.bash_profile ~/.bash_login ~/.profile; do [ -r "$profile" ] && {{ . "$profile"; break; }}; done
exec "$BASH" -ic 'env -0 > {grading.EXPORTS}'"""


@dataclass(frozen=True)
class Setup:
    machine: BuiltEnv
    graders: tuple[Grader, ...]
    """One for each stage."""
    notes: tuple[str, ...]
    tests_in_shell: bool = False
    """Terminal-Bench's `run_tests_in_same_shell`."""


async def set_up(spec: Spec, settings: SandboxSettings, shared: Shared) -> Setup:
    """Raises TaskError, before any agent has spent time on it, if the task cannot be run or graded."""
    agents = await build_machine(spec, settings, shared)
    if spec.text(INITIAL_TESTS).strip() and spec.reward_file == FINAL_TESTS:
        async with agents.start_main() as sandbox:  # of their own, so that nothing they write is left for the agent
            outcome = await (await grading.pytest_grader(spec, agents, INITIAL_TESTS)).run(sandbox)
        if not outcome.passed:
            raise TaskError(f"The initial tests fail. {outcome.evidence}")
    try:
        graders = tuple([await grading.grader_of(spec, stage, agents, settings) for stage in spec.stages])
    except (Unreachable, CannotInstall) as error:
        if not (plain := await _without_script(spec, settings, shared)):
            raise
        return replace(
            plain,
            notes=(*plain.notes, f"{FINAL_TESTS} was run directly, in place of test.sh. {str(error).splitlines()[0]}"),
        )
    notes = [note for grader in graders if grader.separate for note in grader.separate.notes]
    in_shell = spec.is_terminal_bench and terminal_bench.about(spec.files).run_tests_in_same_shell
    return Setup(agents, graders, tuple(dict.fromkeys([*agents.notes, *notes])), in_shell)


async def build_machine(spec: Spec, settings: SandboxSettings, shared: Shared) -> BuiltEnv:
    allowance.refuse_what_we_lack(spec, settings)
    if any(stage.agent.user not in (None, "root", "0") for stage in spec.stages):
        if re.search(r"\bsudo\b", spec.instruction + spec.text(SOLUTION)):
            require("sudo", settings)
        require("several users", settings)
    allowed = allowance.sandbox_for(spec, settings)
    built = await machine.build(spec, "environment", spec.config.environment, allowed, shared)
    return await _after_login(built) if spec.is_terminal_bench else built


async def _after_login(built: BuiltEnv) -> BuiltEnv:
    """Terminal-Bench runs both the agent and the tests in an interactive bash below a login shell."""
    bare = replace(built, plan=None, image=replace(built.image, entrypoint=(), start=()))
    async with bare.start_main() as sandbox:
        await sandbox.exec(["bash", "-c", _LOGIN], timeout_s=60, user=built.image.user)
        exports = await grading.read_exports(sandbox)
    lent = sandbox.image.env.keys() - built.image.env.keys() | network.lent()[1].keys()  # for this sandbox alone
    env = {name: value for name, value in exports.items() if name not in _SHELL_VARIABLES and name not in lent}
    return replace(built, image=replace(built.image, workdir=exports.get("PWD", built.image.workdir))).with_env(env)


async def _without_script(spec: Spec, settings: SandboxSettings, shared: Shared) -> Setup | None:
    """Endless Terminals' tasks for Harbor fetch a pytest only to run test_final_state.py, as the image's own can."""
    runs = set(re.findall(r"/tests/[\w./-]+", spec.text(TEST_SCRIPT)))
    if spec.config.steps or spec.config.verifier.mode == "separate" or runs != {f"/{FINAL_TESTS}"}:
        return None
    plain = Spec({name: file for name, file in spec.files.items() if name != TEST_SCRIPT}, spec.config)
    async with (await build_machine(plain, settings, shared)).start_main() as sandbox:
        if (await sandbox.exec(["python3", "-c", "import pytest"], timeout_s=60)).code:
            return None
    return await set_up(plain, settings, shared)
