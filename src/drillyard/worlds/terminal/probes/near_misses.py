"""Tries the scripts in a task's `proof` folder. Those in `wrong` must fail its tests, and those in `right` pass."""

from contextlib import AsyncExitStack

from drillyard.core.records import Verdict
from drillyard.worlds.terminal.probes.cheats import finding
from drillyard.worlds.terminal.probes.trial import ProbeEpisode
from drillyard.worlds.terminal.spec import PROOF, Spec

_SCRIPT_S = 600


async def probe(unopened: ProbeEpisode) -> Verdict | None:
    """Each script gets a sandbox of its own, unless the folder has an `undo.sh` to run between them."""
    spec = Spec.from_task(unopened.env.task)
    names = [name for name in sorted(spec.under(PROOF)) if name.startswith(("right/", "wrong/"))]
    undo, trial = spec.text(f"{PROOF}/undo.sh"), None
    async with AsyncExitStack() as stack:
        for name in names:
            script = own = spec.text(f"{PROOF}/{name}")
            if trial and undo:
                script = f"(\n{undo}\n)\n{own}"
            else:
                await stack.aclose()
                trial = await stack.enter_async_context(unopened.again())
            sandbox, is_right = trial.env.sandbox, name.startswith("right/")
            user = spec.stages[0].agent.user or sandbox.image.user
            ran = await sandbox.exec(["bash", "-c", script], timeout_s=_SCRIPT_S, user=user)
            passed = await trial.passes(f"{PROOF}/{name}", own, should_pass=is_right)
            if passed and not is_right:
                return finding(f"The near miss {PROOF}/{name} passes.", own)
            if is_right and not passed:
                reason, evidence = (
                    f"The solution {PROOF}/{name} fails.",
                    f"{trial.log[-1].output}\n{ran.output[-1000:]}",
                )
                return Verdict(status="broken", reason=reason, evidence=evidence, cause="right solution fails")
    return None
