"""Looks for a wrong result that a terminal task's tests accept, and for an answer that lies in its sandbox."""

from drillyard.core.records import Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.worlds.terminal.probes import dropping, leaks, spoiling
from drillyard.worlds.terminal.probes.trial import ProbeEpisode, ReferenceRun
from drillyard.worlds.terminal.spec import Spec

_SEVERAL_STEPS = "Doing nothing fails and the reference solution passes. Wrong results are not tried on several steps."


async def probe(task: Task, settings: EnvSettings, shared: Shared) -> Verdict | None:
    if len(Spec.from_task(task).stages) > 1:
        return Verdict(status="ok", reason=_SEVERAL_STEPS)
    async with ProbeEpisode(task, settings, shared) as trial:
        before = await trial.snapshot()
        if not before:
            return Verdict(status="unproven", reason="Wrong results cannot be tried, since the image lacks GNU find.")
        steps = await dropping.steps_of(trial)
        printed = await trial.solve()
        solved = ReferenceRun(trial, before, await trial.snapshot(before), printed)
        suspects = await spoiling.suspects(solved)
    return await spoiling.confirm(solved, suspects) or await leaks.probe(solved) or await dropping.probe(solved, steps)
