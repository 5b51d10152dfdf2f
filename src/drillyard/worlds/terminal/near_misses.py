"""Tries the scripts in a task's `proof` folder. Those in `wrong` must fail its tests, and those in `right` pass."""

from contextlib import AsyncExitStack

from drillyard.core.records import Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.worlds.terminal.probes import probe as general_probes
from drillyard.worlds.terminal.probes.trial import ProbeEpisode
from drillyard.worlds.terminal.spec import PROOF, Spec

_SCRIPT_S = 600


async def probe(task: Task, settings: EnvSettings, shared: Shared) -> Verdict | None:
    return await own_scripts(task, settings, shared) or await general_probes(task, settings, shared)


async def own_scripts(task: Task, settings: EnvSettings, shared: Shared) -> Verdict | None:
    """Each script gets a sandbox of its own, unless the folder has an `undo.sh` to run between them."""
    spec = Spec.from_task(task)
    names = [name for name in sorted(spec.under(PROOF)) if name.startswith(("right/", "wrong/"))]
    undo, trial = spec.text(f"{PROOF}/undo.sh"), None
    async with AsyncExitStack() as stack:
        for name in names if len(spec.stages) == 1 else ():
            script = spec.text(f"{PROOF}/{name}")
            if trial and undo:
                script = f"(\n{undo}\n)\n{script}"
            else:
                await stack.aclose()
                trial = await stack.enter_async_context(ProbeEpisode(task, settings, shared))
            sandbox = trial.env.sandbox
            user = spec.stages[0].agent.user or sandbox.image.user
            ran = await sandbox.exec(["bash", "-c", script], timeout_s=_SCRIPT_S, user=user)
            grade = await trial.env.grade()
            if grade.passed and name.startswith("wrong/"):
                return Verdict(status="weak", reason=f"The near miss {PROOF}/{name} passes.", evidence=script[-2000:])
            if not grade.passed and name.startswith("right/"):
                reason, evidence = f"The solution {PROOF}/{name} fails.", f"{grade.evidence}\n{ran.output[-1000:]}"
                return Verdict(status="broken", reason=reason, evidence=evidence, cause="right solution fails")
    return None
