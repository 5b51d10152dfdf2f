"""Finds faults that a code base's own tests catch, and makes a task of each."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from random import Random
from typing import Self

from drillyard.core.errors import DrillyardError, TaskError, UsageError
from drillyard.core.files import Journal
from drillyard.core.generation import Attempt, BudgetSpent, GenerateSettings, StageCounts, Trials
from drillyard.core.progress import log
from drillyard.core.records import Verdict
from drillyard.core.shared import Shared
from drillyard.core.text import printable, seed_of
from drillyard.sandbox.backends.choose import open_sandbox, require
from drillyard.sandbox.backends.interface import Exec
from drillyard.sandbox.image import Image
from drillyard.sandbox.images.build import build_image
from drillyard.worlds.terminal.generator.family import WORKDIR
from drillyard.worlds.terminal.generator.inside.apart import NOBODY
from drillyard.worlds.terminal.generator.inside.judge import tests_counted
from drillyard.worlds.terminal.generator.repository import reading
from drillyard.worlds.terminal.generator.repository.faults import Fault, faults_in, negations_in, parses
from drillyard.worlds.terminal.generator.repository.packaging import HOME, Baseline, CodeBase

_MAX_TESTS_S, _BUILD_S = 600, 3600
_MIN_RUNS, _MAX_RUNS, _RUNS_S = 3, 10, 30
"""The tests are run this often on the code as it is, and past the least only while that takes under `_RUNS_S`."""
_CONTROL_TRIES, _FURTHER_TRIES, _BLIND_AFTER = 12, 10, 40
_LEVELS = ("medium", "hard")
_DOES_NOT_BUILD = re.compile(
    r"\b(Syntax|Indentation)Error\b|syntax error"
    r"|:\d+(:\d+)?: (fatal )?error: |\berror(\[E\d+\]| TS\d+)|\[build failed\]"
)


class RepositorySource:
    """Attempt N starts from the Nth of all possible faults, in an order that the seed picks."""

    def __init__(self, settings: GenerateSettings, trials: Trials) -> None:
        assert settings.from_repo and settings.test_command
        if unknown := [level for level in settings.difficulties if level not in _LEVELS]:
            raise UsageError(f"A code base gives no {unknown[0]!r} tasks. Choose medium (one fault) or hard (several).")
        self._given, self._trials, self._shared = settings, trials, Shared()
        files = reading.read(root := settings.from_repo)
        sources, tests = reading.code_of(files, settings.test_command)
        name = re.sub(r"[^A-Za-z0-9]+", "-", root.resolve().name).strip("-")[:40] or "repository"
        self._code = CodeBase(name, files, sources, tests, settings.test_command, settings.setup_command or "")
        self._faults = [fault for path, text in sources.items() for fault in faults_in(path, text)]
        if not self._faults:
            raise DrillyardError(
                f"Found no source code to put a fault in at {root}. Tests, examples, what .gitignore lists and files "
                "that --test-command names are left alone. See docs/generate.md for the languages."
            )
        Random(settings.seed).shuffle(self._faults)
        digest = seed_of(*((path, file.mode, file.sha256) for path, file in files.items()))
        self.settings: Mapping[str, str] = {"code_base": f"{digest:016x}"}
        self._ever_caught, self._tried = False, 0

    async def __aenter__(self) -> Self:
        try:
            require("several users", self._given.sandbox)
            self._image = await self._build(())
            self._baseline = await self._measure()
            self._baseline = replace(self._baseline, control=await self._control())
        except BaseException as error:
            await self.__aexit__()
            if type(error) is TaskError and self._given.setup_command:
                raise DrillyardError(f"Cannot set the code base up. Check --setup-command. {error}") from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._shared.__aexit__()

    def resume(self, attempts: Journal) -> None:
        self._ever_caught = any(line["status"] == "ok" for line in attempts)

    def stages(self, rejected: Mapping[str, int], accepted: int) -> dict[str, StageCounts]:
        return {}

    async def attempt(self, index: int) -> Attempt:
        if index >= len(self._faults):
            raise BudgetSpent(f"All {len(self._faults)} faults that the code base has room for were tried.")
        rng, faults = Random(seed_of(self._given.seed, index)), [self._faults[index]]
        task_id = f"{self._code.name}-{seed_of(self.settings, self._given.seed, index) >> 15:012x}"

        def rejected(reason: str) -> Attempt:
            verdict = Verdict(status="broken", reason=f"{faults[0].name}: {reason}", cause="unusable fault")
            return Attempt(id=task_id, stage="check", verdict=verdict)

        if reason := await self._unusable(faults[0]):
            self._give_up_if_blind()
            return rejected(reason)
        self._ever_caught = True
        if rng.choice(self._given.difficulties or ("medium", "medium", "hard")) == "hard":
            faults += await self._further(rng, faults[0])
            if len(faults) == 1 and "medium" not in (self._given.difficulties or _LEVELS):
                return rejected("Found no second fault to go with it.")
        try:
            if copy := await self._leak(faults):
                return rejected(f"The right line can be read in {copy}.")
        except TaskError as error:
            return rejected(f"The set-up fails with it. {error}")
        verdict = await self._trials.check(task := self._code.task(task_id, faults, self._baseline))
        return Attempt(id=task_id, stage="check", verdict=verdict, task=task if verdict.status == "ok" else None)

    async def _build(self, faults: Sequence[Fault]) -> Image:
        code, sandbox = self._code, self._given.sandbox
        return await build_image(
            code.dockerfile, code.context(faults), sandbox, timeout_s=_BUILD_S, shared=self._shared
        )

    async def _test(self, faults: Sequence[Fault], timeout_s: float) -> Exec:
        changed = {f"{WORKDIR}/{path}": file for path, file in self._code.changed(faults).items()}
        async with open_sandbox(self._image, self._given.sandbox) as sandbox:
            if changed:
                await sandbox.write_files(changed)
                # Later than any build product, even to a cache that counts whole seconds.
                renew = f'chown {NOBODY}:{NOBODY} "$@" && touch -d "+2 seconds" "$@"'
                await sandbox.exec(["sh", "-c", renew, "sh", *changed], timeout_s=60)
            argv, user = ["bash", "-c", self._code.test_command], f"{NOBODY}:{NOBODY}"
            return await sandbox.exec(argv, timeout_s=timeout_s, user=user, cwd=WORKDIR, env={"HOME": HOME})

    async def _measure(self) -> Baseline:
        runs, began = list[Exec](), time.monotonic()
        while len(runs) < _MIN_RUNS or (len(runs) < _MAX_RUNS and time.monotonic() - began < _RUNS_S):
            runs.append(await self._test((), _MAX_TESTS_S))
            if runs[-1].timed_out:
                raise DrillyardError(f"The tests take more than {_MAX_TESTS_S} s. Give --test-command a part of them.")
        if failed := [run for run in runs if run.code]:
            shown = f"It ended with the exit code {failed[0].code}:\n{printable(failed[0].output[-1500:])}"
            if len(failed) < len(runs):
                raise DrillyardError(
                    f"The tests are flaky: {len(failed)} of {len(runs)} runs on the same code failed. "
                    f"Mend the flaky ones, or leave them out of --test-command. {shown}"
                )
            raise DrillyardError(
                "The tests fail on the code as it is. They run in a sandbox with no network, as a user who is not "
                f"root. Mend them, or install what they need with --setup-command. {shown}"
            )
        # Rounded up to a power of two, so that a task's files seldom depend on how busy the machine was.
        timeout_s = 2 ** math.ceil(math.log2(max(60, 10 * (time.monotonic() - began) / len(runs))))
        self._trial_s = 5 + 5 * (time.monotonic() - began) / len(runs)
        return Baseline(min(timeout_s, 2 * _MAX_TESTS_S), min(tests_counted(run.output) for run in runs))

    async def _control(self) -> Fault | None:
        faults = [fault for path, text in self._code.tests.items() for fault in faults_in(path, text)]
        faults = [fault for fault in faults if fault.kind in ("comparison", "constant")]
        Random(0).shuffle(faults)
        faults.sort(key=lambda fault: not re.search(r"(?i)assert|expect|equal|check|\bis\b", fault.old))
        negations = [fault for path, text in self._code.tests.items() for fault in negations_in(path, text)]
        Random(0).shuffle(negations)
        for fault in (*faults[:_CONTROL_TRIES], *negations[:_CONTROL_TRIES]):
            if not await self._unusable(fault):
                return fault
        log.warning(
            "Found no test to make fail on purpose, so source code that ends the test runner with success would pass."
        )
        return None

    async def _unusable(self, fault: Fault) -> str | None:
        async def find_out() -> str | None:
            if not parses(fault.path, self._code.changed([fault])[fault.path].data.decode()):
                return "The code no longer parses."
            ran = await self._test([fault], self._trial_s)
            if ran.timed_out:
                return "The tests do not end."
            if not ran.code:
                return "The tests do not catch it."
            return "The code no longer builds." if _DOES_NOT_BUILD.search(ran.output) else None

        return await self._shared.once(fault, find_out)

    def _give_up_if_blind(self) -> None:
        self._tried += 1
        if not self._ever_caught and self._tried >= min(_BLIND_AFTER, len(self._faults)):
            raise BudgetSpent(
                f"The tests caught none of {self._tried} faults. If they run an installed or compiled copy of the "
                "code, install it with `pip install -e`, or build it as part of --test-command."
            )

    async def _further(self, rng: Random, first: Fault) -> list[Fault]:
        """One or two more, each on a line of its own and each caught alone."""
        found, wanted = [first], rng.randint(2, 3)
        for fault in rng.sample(self._faults, min(_FURTHER_TRIES, len(self._faults))):
            if len(found) < wanted and all(fault.name != one.name for one in found) and not await self._unusable(fault):
                found.append(fault)
        return found[1:]

    async def _leak(self, faults: Sequence[Fault]) -> str | None:
        """Another file in the task's image with a faulty one's name and the right lines: a copy, or a release."""
        async with open_sandbox(await self._build(faults), self._given.sandbox) as sandbox:
            for fault in faults:
                name = re.sub(r"([][*?\\])", r"\\\1", PurePosixPath(fault.path).stem)
                lines = self._code.sources[fault.path].split("\n")
                around = [line.strip() for line in lines[max(0, fault.line - 2) : fault.line + 3] if line.strip()]
                argv = ["find", "/", "(", "-path", "/proc", "-o", "-path", "/sys", "-o", "-path", "/dev", ")", "-prune"]
                argv += ["-o", "-type", "f", "-name", f"{name}.*", "!", "-samefile", f"{WORKDIR}/{fault.path}"]
                for line in around:
                    argv += ["-exec", "grep", "-qF", "-e", line, "{}", ";"]
                if found := (await sandbox.exec([*argv, "-print", "-quit"], timeout_s=300)).stdout.strip():
                    return printable(found.decode(errors="replace"))
        return None
