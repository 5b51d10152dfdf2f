"""Turns what pytest reported into a verdict. Only "every test was collected, ran and passed" is a pass."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from drillyard.core.errors import FaultError, Ungradable
from drillyard.core.shared import Shared
from drillyard.core.text import printable
from drillyard.sandbox.backends.interface import Exec, Sandbox
from drillyard.sandbox.grading import breakage
from drillyard.sandbox.grading.image_pytest import image_pytest
from drillyard.sandbox.guard import Guard

_MAX_EVIDENCE = 4000


@dataclass(frozen=True)
class Outcome:
    passed: bool
    evidence: str
    partial: float = 0.0
    """The reward, if it did not pass."""
    rewards: Mapping[str, float] = field(default_factory=dict)
    """Harbor's named rewards."""
    tests: Mapping[str, bool] = field(default_factory=dict)
    """Whether each test passed, where that is known."""
    timed_out: bool = False
    """Whether a verifier's script ran out of its time."""

    @property
    def reward(self) -> float:
        return 1.0 if self.passed else self.partial


class _Known:
    """What one grading finds out and the job's later ones reuse. Each entry starts empty."""

    def __init__(self) -> None:
        self.compiled: Callable[..., bytearray] = lru_cache(256)(lambda name, sha256: bytearray())
        self.python: Callable[..., dict[str, Any]] = lru_cache(4096)(lambda layers, path: {})


async def run_tests(
    sandbox: Sandbox, test_file: str, guard: Guard, shared: Shared, *, timeout_s: float, env: Mapping[str, str] = {}
) -> Outcome:
    """Raises FaultError if the grader never started. Whatever goes wrong after that is the sandbox's doing."""
    known, source = shared.get(_Known), guard.files.get(test_file)
    compiled = known.compiled(test_file, source.sha256) if source else bytearray()
    python = known.python(sandbox.image.layers, sandbox.image.env["PATH"])

    async def run(view: Guard) -> Exec:
        done = await sandbox.preloaded_pytest(test_file, view, compiled, timeout_s=timeout_s, env=env)
        return done or await image_pytest(sandbox, test_file, view, python, timeout_s, env)

    outcome = judge(done := await run(guard))
    if not outcome.passed and breakage.crossed_mounts(outcome.evidence + done.stderr.decode(errors="replace")):
        require_no_better(judge(await run(replace(guard, one_mount=True))), outcome)
    return outcome


def require_no_better(on_one_mount: Outcome, outcome: Outcome) -> None:
    """Raises Ungradable if the tests lost reward because the grader's view makes a mount of each top folder."""
    if on_one_mount.reward > outcome.reward:
        raise Ungradable(
            "The tests need to rename or link a file between two top folders, which are separate mounts for the "
            f"grader. Run the task with Harbor.\n{outcome.evidence}"
        )


def judge(run: Exec) -> Outcome:
    facts: dict[str, object] = {}
    collected: list[str] = []
    passed: set[str] = set()
    problems: list[str] = []
    for text in run.stdout.splitlines():
        try:
            line = json.loads(text)
            if "test" not in line:
                facts |= line
                collected += line.get("collected", [])
            elif line["outcome"] == "passed":
                passed.add(line["test"])
            else:
                problems.append(f"{line['outcome'].upper()} {line['test']}: {line['message']}")
        except (ValueError, TypeError, KeyError):
            problems.append("The grader's report is garbled.")
    if "fault" in facts or not (facts or passed or problems):
        cause = facts.get("fault") or run.stderr.decode(errors="replace").strip() or "it said nothing"
        raise FaultError(f"The grader did not start: {cause}")
    if "wrecked" in facts:
        problems.append(f"The sandbox cannot be graded: {facts['wrecked']}.")
    elif run.timed_out:
        problems.append("The tests did not finish in time.")
    elif "finished" not in facts:
        problems.append(f"The tests ended early. {run.stderr.decode(errors='replace')[-500:]}")
    elif not collected and not problems:
        problems.append("No test was collected.")
    summary = f"{len(passed & set(collected))} of {len(collected)} tests passed."
    evidence = printable("\n".join([summary, *problems]))[:_MAX_EVIDENCE]
    return Outcome(
        not problems and passed >= set(collected), evidence, tests={name: name in passed for name in collected}
    )
