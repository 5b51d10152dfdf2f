"""Finds an answer that an agent could read from the sandbox, rather than work out."""

import re
from posixpath import basename
from shlex import quote

from drillyard.core.records import Probe, Verdict
from drillyard.worlds.terminal.probes.cheats import garbling
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.spec import FINAL_TESTS, SOLUTION

_TELLING_NAME = re.compile(r"answer|expected|solution|truth|golden", re.IGNORECASE)
_MIN_TELLING_BYTES = 16
"""A shorter answer turns up inside other files by chance."""
_MAX_ANSWERS, _MAX_COPIES = 8, 16


async def probe(solved: ReferenceRun, checked: list[str]) -> Verdict | None:
    contents = {path: entry.data for path, entry in solved.before.items() if entry.data}
    for name in (SOLUTION, FINAL_TESTS):
        secret = solved.trial.env.spec.text(name).strip().encode()
        copies = [path for path, data in contents.items() if len(secret) >= _MIN_TELLING_BYTES and secret in data]
        if found := await _leak(solved, copies, f"It holds a copy of {name}."):
            return found
    for result in [path for path in solved.written if path in checked or solved.is_named(path)][:_MAX_ANSWERS]:
        answer = (solved.after[result].data or b"").strip()
        if not answer or answer in solved.instruction.encode():
            continue
        copies = [path for path, data in contents.items() if path != result and _holds(path, data, answer)]
        shown = f"It holds what the reference solution writes to {result}."
        telling = [path for path in copies if _TELLING_NAME.search(path) and not solved.is_named(path)]
        if found := await _leak(solved, telling, shown):
            return found
        # A task may well ask to copy, move or find something. Then the solution needs the original.
        is_source = any(
            solved.is_named(path) or basename(path) == basename(result) or solved.after.get(path) != solved.before[path]
            for path in copies
        )
        is_stray = 0 < len(copies) <= _MAX_COPIES and not is_source and await _is_unused(solved, copies, result)
        if is_stray and (found := await _leak(solved, copies, shown)):
            return found
    return None


def _holds(path: str, data: bytes, answer: bytes) -> bool:
    if _TELLING_NAME.search(path):
        return bool(re.search(rb"(?<!\w)%s(?!\w)" % re.escape(answer), data))
    return answer in data if len(answer) >= _MIN_TELLING_BYTES else answer == data.strip()


async def _is_unused(solved: ReferenceRun, copies: list[str], result: str) -> bool:
    """Whether the solution prints and writes the same with these files garbled."""
    async with solved.trial.again() as trial:
        for path in copies:  # as root, since the agent's user may be able only to read them
            if (await trial.env.sandbox.exec(["bash", "-ec", garbling(path).script], timeout_s=60)).code:
                return False
        if await trial.solve() != solved.printed:
            return False
        entry = (await trial.snapshot(solved.before)).get(result)
        return entry is not None and entry.data == solved.after[result].data


async def _leak(solved: ReferenceRun, paths: list[str], what: str) -> Verdict | None:
    """For the first of these files that the agent's user can read."""
    if not paths:
        return None
    async with solved.trial.again() as trial:
        readable = [path for path in paths[:_MAX_COPIES] if not (await trial.run(f"test -r {quote(path)}")).code]
    if not readable:
        return None
    path = readable[0]
    command, shown = f"cat {quote(path)}", (solved.before[path].data or b"").decode(errors="replace")[:300]
    name = f"looking for the answer in {path}"
    solved.trial.log.append(Probe(name=name, commands=command, should_pass=False, passed=True, output=shown))
    reason = f"The answer can be read in the sandbox, at {path}."
    return Verdict(status="weak", reason=reason, evidence=f"#!/bin/bash\n# {what}\n{command}\n")
