"""Empties and garbles the files that the reference solution wrote, to see whether the tests notice."""

import re

from drillyard.core.records import Verdict
from drillyard.worlds.terminal.probes.trial import Harm, ProbeEpisode, ReferenceRun

MAX_FILES = 8
Probe = tuple[str, Harm]


async def suspects(solved: ReferenceRun) -> list[Probe]:
    """The probes that need a sandbox of their own. Each is first tried in the solved one, and then undone.

    That shows something only if the tests still pass at the end. They may not, since tests can change what they test.
    """
    probes: list[Probe] = []
    for path in solved.written()[:MAX_FILES]:
        data = solved.after[path].data
        probes.append((path, "emptied"))
        if data is None or re.search(rb"[a-zA-Z0-9]", data):
            probes.append((path, "garbled"))
    found, by_products = [], set()
    for path, how in probes:
        if path not in by_products and await _passes_with(solved.trial, path, how):
            if solved.is_named(path) or not await _passes_with(solved.trial, path, "removed"):
                found.append((path, how))
            else:
                by_products.add(path)
    return found if not probes or await solved.trial.passes() else probes


async def _passes_with(trial: ProbeEpisode, path: str, how: Harm) -> bool:
    if not await trial.harm(path, how):
        return False
    passed = await trial.passes()
    await trial.mend(path)
    return passed


async def confirm(solved: ReferenceRun, probes: list[Probe]) -> Verdict | None:
    """A file counts if the instruction names it, or if the tests demand that it exists."""
    for path, how in probes:
        if await _accepted(solved, path, how) and (
            solved.is_named(path) or await _accepted(solved, path, "removed") is False
        ):
            wrote = (solved.after[path].data or b"").decode(errors="replace")[:300]
            return Verdict(
                status="weak",
                reason=f"The tests still pass when {path} is {how}.",
                evidence=f"The reference solution leaves {solved.after[path].size} bytes in it:\n{wrote}".rstrip(),
            )
    return None


async def _accepted(solved: ReferenceRun, path: str, how: Harm) -> bool | None:
    """None if the harm does not last: this run did not make the file, or the tests make it again."""
    async with solved.trial.again() as trial:
        await trial.solve()
        if not await trial.harm(path, how):
            return None
        harmed = await trial.snapshot(solved.before)
        if not await trial.passes():
            return False
        return (await trial.snapshot(solved.before)).get(path) == harmed.get(path) or None
