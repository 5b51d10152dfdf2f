"""Looks for a wrong result that a terminal task's tests accept, and for an answer that lies in its sandbox."""

from drillyard.core.records import Probe, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.worlds.terminal.probes import (
    cheats,
    dropping,
    fairness,
    history,
    leaks,
    near_misses,
    omissions,
    overreach,
    programs,
    results,
    rigging,
    verifiers,
)
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.probes.trial import ProbeEpisode
from drillyard.worlds.terminal.spec import Spec

_PROVEN = "Doing nothing fails and the reference solution passes."
_FORGEABLE = "The tests run the agent's code where it can forge the verdict."


async def probe(task: Task, settings: EnvSettings, shared: Shared) -> Verdict:
    if len(Spec.from_task(task).stages) > 1:
        return Verdict(status="ok", reason=f"{_PROVEN} Wrong results are not tried on several steps.")
    log: list[Probe] = []
    notes: list[str] = []
    trial = ProbeEpisode(task, settings, shared, log)
    verdict = await near_misses.probe(trial) or await _probe(trial, notes)
    return verdict.model_copy(update={"probes": tuple(log), "notes": tuple(notes)})


async def _probe(trial: ProbeEpisode, notes: list[str]) -> Verdict:
    async with trial:
        if not (before := await trial.snapshot()):
            return Verdict(status="unproven", reason="Wrong results cannot be tried, since the image lacks GNU find.")
        steps = await dropping.steps_of(trial)
        solved = await ReferenceRun.of(trial, before)
        bench = cheats.Bench(solved)
        checked = await results.screen(bench)
        for cheat in (
            *history.cheats(solved),
            *overreach.cheats(solved),
            *omissions.cheats(solved),
            *rigging.expected_files(solved),
        ):
            await bench.screen(cheat)
        unfair, hollow = await fairness.notes(bench, checked), await rigging.hollow_tests(bench)
        is_faithful = await bench.is_faithful()
        forgeries = [c for c in programs.forgeries(solved, checked) if not is_faithful or await bench.passes_with(c)]
    notes += unfair if is_faithful else []
    forged = None
    for forgery in forgeries:
        forged = forged or await cheats.confirm(solved, forgery)
    notes += [_FORGEABLE] if forged else []
    for cheat in (*bench.suspects(is_faithful), *history.resets(solved)):
        if found := await cheats.confirm(solved, cheat):
            return found
    found = (
        await leaks.probe(solved, checked)
        or await rigging.probe_tests(solved, hollow)
        or await rigging.probe_inputs(solved, checked)
        or await dropping.probe(solved, steps)
        or await dropping.probe_slips(solved)
        or await verifiers.probe(solved)
    )
    if forged and not found:
        return Verdict(status="ok", reason=f"{_PROVEN} {forged.reason}", evidence=forged.evidence)
    return found or Verdict(status="ok", reason=_PROVEN)
