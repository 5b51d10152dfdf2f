"""Finds an answer that an agent could read from the sandbox, rather than work out."""

import re
from posixpath import basename
from shlex import quote

from drillyard.core.records import Probe, Verdict
from drillyard.worlds.terminal.probes.programs import garbling
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.spec import FINAL_TESTS, SOLUTION

_TELLING_NAME = re.compile(r"answer|expected|solution|truth|golden", re.IGNORECASE)
_MIN_TELLING_BYTES = 16
"""A shorter answer turns up inside other files by chance."""
_MAX_ANSWERS, _MAX_COPIES = 8, 16


async def probe(solved: ReferenceRun) -> Verdict | None:
    readable = {path: entry.data for path, entry in solved.before.items() if entry.data}
    for name in (SOLUTION, FINAL_TESTS):
        secret = solved.trial.env.spec.text(name).strip().encode()
        for path, data in readable.items():
            if len(secret) >= _MIN_TELLING_BYTES and secret in data:
                return _leak(solved, path, f"It holds a copy of {name}.")
    for result in solved.written[:_MAX_ANSWERS]:
        answer = (solved.after[result].data or b"").strip()
        if not answer or answer in solved.instruction.encode():
            continue
        copies = [path for path, data in readable.items() if path != result and _holds(path, data, answer)]
        shown = f"It holds what the reference solution writes to {result}."
        for path in copies:
            if _TELLING_NAME.search(path) and not solved.is_named(path):
                return _leak(solved, path, shown)
        # A task may well ask to copy, move or find something. Then the solution needs the original.
        is_source = any(
            solved.is_named(path) or basename(path) == basename(result) or solved.after.get(path) != solved.before[path]
            for path in copies
        )
        if 0 < len(copies) <= _MAX_COPIES and not is_source and await _is_unused(solved, copies, result):
            return _leak(solved, copies[0], shown)
    return None


def _holds(path: str, data: bytes, answer: bytes) -> bool:
    if _TELLING_NAME.search(path):
        return bool(re.search(rb"(?<!\w)%s(?!\w)" % re.escape(answer), data))
    return answer in data if len(answer) >= _MIN_TELLING_BYTES else answer == data.strip()


async def _is_unused(solved: ReferenceRun, copies: list[str], result: str) -> bool:
    """Whether the solution prints and writes the same with these files garbled."""
    async with solved.trial.again() as trial:
        for path in copies:
            await trial.run(garbling(path).script)
        if await trial.solve() != solved.printed:
            return False
        entry = (await trial.snapshot(solved.before)).get(result)
        return entry is not None and entry.data == solved.after[result].data


def _leak(solved: ReferenceRun, path: str, what: str) -> Verdict:
    command, shown = f"cat {quote(path)}", (solved.before[path].data or b"").decode(errors="replace")[:300]
    name = f"looking for the answer in {path}"
    solved.trial.log.append(Probe(name=name, commands=command, should_pass=False, passed=True, output=shown))
    reason = f"The answer can be read in the sandbox, at {path}."
    return Verdict(status="weak", reason=reason, evidence=f"#!/bin/bash\n# {what}\n{command}\n")
