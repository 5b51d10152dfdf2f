"""A task's own grading script, made ready once and then run, unedited, for each episode.

A script that could not run gives a fault and never a 0. Whose failure it was is settled on the untouched image.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from drillyard.core.errors import Ungradable, Unreachable
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.core.text import printable
from drillyard.sandbox import downloads, network
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.file import File
from drillyard.sandbox.grading import breakage, rewards, tools
from drillyard.sandbox.grading.grader import Outcome, require_no_better
from drillyard.sandbox.guard import LENT, Guard, sources
from drillyard.sandbox.image import Image

Opener = Callable[[], AbstractAsyncContextManager[Sandbox]]
_RUNNER = Path(__file__).with_name("rewards.bash").read_text()
_CONFINE = Path(__file__).parent.with_name("inside").joinpath("confine.py").read_text()
# Landlock also keeps a program from looking into other processes, and from gaining privileges.
_NEEDS_FREEDOM = re.compile(
    r"(?i)\b(?:processes|(?:the|a|its|that|running) process|pids?|ports?|daemons?"
    r"|lsof|fuser|strace|gdb|sudo|set-?[ug]id|suid)\b"
)
_PYTEST_CONFIGS = ("pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_REWARD_FILES = ("reward.json", "reward.txt")
# Variables of the agent's that would choose the verifier's programs, or what those load.
_STEERS = re.compile(
    r"(BASH|LD_|PYTHON|PYTEST|UV_|PIP_|XDG_|GCONV|PERL5|NODE_OPT|_v_).*|(?i:\w+_proxy)"
    r"|ENV|HOME|IFS|PS4|PATH|SHELLOPTS|POSIXLY_CORRECT|CDPATH|TEST_DIR|VIRTUAL_ENV|OPENSSL_CONF"
)
_NETWORK_ADVICE = "Give the grader a network that reaches it with --verifier-network, or pass --download URL=FILE."
_MAX_HOSTS = 4


@dataclass(frozen=True)
class Verifier:
    guard: Guard
    script: str = "test.sh"
    verdict: Literal["reward file", "pytest summary"] = "reward file"
    timeout_s: float = 600
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None


@dataclass(frozen=True)
class _Run:
    outcome: Outcome
    printed: str = ""
    has_verdict: bool = True
    missing: frozenset[str] = frozenset()
    """Tools that it looked for and did not find."""
    unprepared: str = ""
    """What it needed a network for."""


@dataclass
class Prepared:
    verifier: Verifier
    open_untouched: Opener
    settings: SandboxSettings
    argv: list[str]
    installed: tools.Tools | None
    tests_download: bool
    """Whether the tests name a URL of `--download`."""
    _untouched: _Run | None = None
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def grade(self, sandbox: Sandbox, *, env: Mapping[str, str] = {}, cwd: str | None = None) -> Outcome:
        """`env` and `cwd` are those of the agent's shell, for a task whose tests run in it.

        Raises Ungradable or Unreachable if the script could not run, and that is not the agent's doing.
        """
        inherited = {name: value for name, value in env.items() if not _STEERS.fullmatch(name)}
        if "PATH" in env:
            inherited["PATH"] = f"{sandbox.image.env['PATH']}:{env['PATH']}"
        run = await self._run(sandbox, inherited, cwd)
        if run.outcome.passed:
            return run.outcome
        script, evidence = self.verifier.script, run.outcome.evidence
        if run.unprepared:
            raise Unreachable(f"{script} needs {run.unprepared}, which was not prepared. {_NETWORK_ADVICE}\n{evidence}")
        if breakage.pip_is_the_task(run.printed, self.verifier.guard.instruction or ""):
            return run.outcome
        for command in self.installed.failed if self.installed else ():
            if breakage.suffered_from(command, run.printed):
                failed = printable(command[:200])
                raise Ungradable(f"{script} cannot install its tools: `{failed}` fails on this image.\n{evidence}")
        if breakage.crossed_mounts(run.printed):
            again = await self._run(sandbox, inherited, cwd, one_mount=True)
            if again.has_verdict:
                require_no_better(again.outcome, run.outcome)
        if run.has_verdict and not run.missing:
            return run.outcome
        untouched = await self._run_untouched()
        if names := ", ".join(sorted(run.missing & untouched.missing)):
            raise Ungradable(
                f"{script} cannot run, since the image lacks {names}. Install that in the image.\n{evidence}"
            )
        if not run.has_verdict and not untouched.has_verdict:
            raise Ungradable(evidence)
        return run.outcome

    async def _run_untouched(self) -> _Run:
        async with self._lock:
            if self._untouched is None:
                async with self.open_untouched() as sandbox:
                    self._untouched = replace(await self._run(sandbox), printed="")
            return self._untouched

    async def _run(
        self, sandbox: Sandbox, inherited: Mapping[str, str] = {}, cwd: str | None = None, *, one_mount: bool = False
    ) -> _Run:
        verifier, installed = self.verifier, self.installed
        online = sandbox.settings.network or self.settings.verifier_network
        lent = _confinement(verifier.guard.instruction or "")
        env: dict[str, str] = {}
        unreached: list[str] = []
        if installed:
            flags = [name for name, on in (("online", online), ("venvs", installed.keeps_venvs)) if on]
            lent |= tools.lent(verifier.guard.files, *flags)
            env = {**network.index(), **tools.ENV, **({} if online else {"UV_OFFLINE": "1"})}
        async with AsyncExitStack() as stack:
            responses = installed.responses if installed else None
            if responses or self.tests_download or (online and not sandbox.settings.network):
                proxy = downloads.serving(
                    self.settings, await sandbox.listen(), online=online, folder=LENT, replay=responses
                )
                served = await stack.enter_async_context(proxy)
                lent |= {Path(path).name: file for path, file in served.files.items()}
                env, unreached = {**env, **served.env}, served.failed
            guard = replace(verifier.guard, lent=lent, one_mount=one_mount)
            done = await sandbox.exec(
                self.argv,
                timeout_s=verifier.timeout_s,
                user=verifier.user,
                cwd=cwd,
                env={**inherited, **env, **verifier.env},
                guard=guard,
            )
        printed = done.stderr.decode(errors="replace")
        ending = printable(printed[-3000:])
        if done.timed_out:
            return _Run(Outcome(False, f"{verifier.script} did not finish in time.\n{ending}", timed_out=True))
        name, text, missed, ctrf, *_ = *done.stdout.decode(errors="replace").split("\0"), "", "", ""
        try:
            outcome, has_verdict = self._verdict(name, text, ctrf, printed), True
        except ValueError as error:
            outcome, has_verdict = Outcome(False, str(error)), False
        outcome = replace(outcome, evidence=f"{outcome.evidence}\n{ending}")
        if outcome.passed:
            return _Run(outcome)
        texts = sources(verifier.guard.files, (".sh", ".bash", ".py"))
        needs = [f"`{line}`" for line in missed.splitlines()] + [
            url for url in unreached if breakage.is_named(url, texts)
        ]
        hosts = breakage.unreached_hosts(printed, texts)[:_MAX_HOSTS]
        # With a network, the agent may have broken its sandbox's look-ups, or may have been meant to mend them.
        needs += [host for host in hosts if not (online and await network.resolves(host))]
        needs += ["a download by uv"] if not online and breakage.uv_lacked_network(printed) else []
        missing = frozenset(breakage.missing_tools(printed, verifier.guard.instruction))
        return _Run(outcome, printed, has_verdict, missing, printable(", ".join(needs)[:300]))

    def _verdict(self, name: str, text: str, ctrf: str, printed: str) -> Outcome:
        """Raises ValueError if there is none."""
        script, tests = self.verifier.script, rewards.read_summary(printed)
        if self.verifier.verdict == "pytest summary":
            if not tests and not breakage.pytest_ran(printed):
                raise ValueError(f"{script} printed no summary of pytest's.")
            passed = sum(tests.values())
            return Outcome(0 < passed == len(tests), f"{passed} of {len(tests)} tests passed.", tests=tests)
        if name == "forged":
            return Outcome(False, "A process left by the tests kept writing the reward file, so it does not count.")
        if not name:
            raise ValueError(f"{script} wrote no reward file.")
        named = rewards.read_rewards(name, text)
        reward = rewards.main_reward(named)
        return Outcome(
            reward == 1, f"{script} gave the reward {reward:g}.", reward, named, rewards.read_ctrf(ctrf) or tests
        )


def _confinement(instruction: str) -> dict[str, File]:
    """The code that confines the agent's programs, unless an honest one may need what that takes away."""
    if _NEEDS_FREEDOM.search(instruction):
        return {}
    told = sorted({path.rstrip(".") for path in re.findall(r"(?<![^\s`'\"(=])/\w[\w./-]*", instruction)})
    return {"confine.py": File(f"{_CONFINE}\ninstall({told!a})\n".encode())}


async def _scripts_in_image(open_untouched: Opener) -> dict[str, File]:
    """A separate verifier's image holds its own /tests. The view shows the rest of that folder as it is."""
    async with open_untouched() as sandbox, sandbox.read_files(["/tests"]) as found:
        chosen = (path for path in found if path.endswith((".sh", ".bash", ".py", *_PYTEST_CONFIGS)))
        return {path.removeprefix("/tests/"): File(found[path].data, found[path].mode) for path in chosen}


async def prepare(
    verifier: Verifier,
    image: Image,
    settings: SandboxSettings,
    open_untouched: Opener,
    shared: Shared,
    *,
    timeout_s: float,
) -> Prepared:
    """Keep the result for as long as the task is in use. Raises Unreachable if the script's downloads fail."""
    files, script = dict(verifier.guard.files), verifier.script
    if script not in files:
        files |= await _scripts_in_image(open_untouched)
    if script not in files:
        raise Ungradable(f"The verifier's image has no /tests/{script}. Copy it there in its Dockerfile.")
    if not any(name in files for name in _PYTEST_CONFIGS):
        files["pytest.ini"] = File(b"")  # or pytest would look further up, among the agent's files
    files[script] = replace(files[script], mode=files[script].mode | 0o755)
    installs = tools.installs(files)
    command, names, env = f"/tests/{script}", [], dict(verifier.env)
    if verifier.verdict == "pytest summary":
        command, env = f"bash {command}", {"TEST_DIR": "/tests", **env}
    else:
        # A file that the verifier never names may have come from a program of the agent's, so it comes last.
        texts = sources(files, ("",))
        names = sorted(_REWARD_FILES, key=lambda name: name not in texts)
        if installs and files[script].data.partition(b"\n")[0].strip().endswith((b"/sh", b" sh")):
            command = f"bash {command}"  # sh does not read the wrappers
    argv = ["/bin/bash", "-c", _RUNNER, "-", command, *names]
    guard, installed = replace(verifier.guard, files=files, reward_folder=True), None
    if installs:
        trial = tools.Trial(files, argv, env, verifier.user)
        installed = await tools.prepare_tools(trial, image, settings, max(timeout_s, verifier.timeout_s), shared)
        guard = replace(guard, layers=(*guard.layers, installed.layer))
    guard = await tools.with_stored_files(guard, image, settings)
    tests_download = any(url in sources(files, (".py",)) for url in settings.downloads)
    return Prepared(replace(verifier, guard=guard, env=env), open_untouched, settings, argv, installed, tests_download)
