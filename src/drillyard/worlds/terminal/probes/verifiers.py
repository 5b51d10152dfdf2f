"""Compares the two verifiers of a task that has both a test.sh and a test_final_state.py, which the script ignores."""

import re

from drillyard.core.errors import TaskError
from drillyard.core.records import Verdict
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.spec import FINAL_TESTS, TEST_SCRIPT, Spec


async def probe(solved: ReferenceRun) -> Verdict | None:
    spec = solved.trial.env.spec
    if spec.reward_file != TEST_SCRIPT or FINAL_TESTS not in spec.files or spec.config.verifier.mode == "separate":
        return None
    if re.search(r"(?m)^[^#\n]*(test_final_state|pytest\b.* /tests/?(\s|$))", spec.text(TEST_SCRIPT)):
        return None
    other = Spec({name: file for name, file in spec.files.items() if name != TEST_SCRIPT}, spec.config)
    for what, should_pass in (("the reference solution", True), ("doing nothing", False)):
        try:
            async with solved.trial.again(other.to_task(solved.trial.env.task.id)) as trial:
                commands = solved.as_command() if should_pass else ""
                if should_pass:
                    await trial.solve()
                passed = await trial.passes(f"{what}, under {FINAL_TESTS}", commands, should_pass=should_pass)
        except TaskError:
            return None  # the image cannot run that file, so nobody takes it for the verifier
        if passed != should_pass:
            verbs = ("accepts", "refuses") if should_pass else ("refuses", "accepts")
            reason = f"The verifiers disagree: {TEST_SCRIPT} {verbs[0]} {what}, and {FINAL_TESTS} {verbs[1]} it."
            return Verdict(status="weak", reason=reason, evidence=trial.log[-1].output, cause="verifiers disagree")
    return None
