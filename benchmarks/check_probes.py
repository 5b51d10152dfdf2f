"""How many weak and sound tests `check` flags, and what a probe costs against an episode of the same task."""

import argparse
import asyncio
import time

from check_cases import FRESH_SOUND, FRESH_WEAK, SOUND, WEAK, Case

from drillyard.core.records import Task
from drillyard.core.settings import CheckSettings
from drillyard.evaluate.checking import GradeNotes, check_task
from drillyard.policies.scripted import Oracle
from drillyard.rollout.runners import Runner
from drillyard.worlds.terminal.files import text_files
from drillyard.worlds.terminal.spec import Spec

TESTS = """import configparser, datetime, glob, json, os, re, subprocess, tarfile
GIVEN = {files!r}
read = lambda path: open(path).read()
lines = lambda path: read(path).splitlines()
run = lambda command: subprocess.run(command, shell=True, capture_output=True, text=True)
def test_it():
    {test}
"""


def task_of(name: str, case: Case) -> Task:
    texts = {
        "instruction.md": case.instruction,
        "environment/Dockerfile": "FROM drillyard/base\nCOPY files/ /app/\nWORKDIR /app\n",
        "solution/solve.sh": f"#!/bin/bash\n{case.solution}\n",
        "tests/test_final_state.py": TESTS.format(files=case.files, test=case.test),
    }
    given = {f"environment/files/{path}": text for path, text in case.files.items()}
    return Spec.from_files(text_files(texts | given)).to_task(name)


async def main(weak: dict[str, Case], sound: dict[str, Case]) -> None:
    settings, ratios, probes = CheckSettings(), [], 0
    async with Runner() as runner:
        for kind, cases in (("weak", weak), ("sound", sound)):
            flagged = 0
            for name, case in cases.items():
                task, seen = task_of(name, case), GradeNotes()
                assert (await runner.run(task, Oracle(), settings)).passed, name  # this also builds it
                start = time.perf_counter()
                verdict = await check_task(task, settings, runner, seen, repeats=1)
                middle = time.perf_counter()
                await runner.run(task, Oracle(), settings)
                ratios.append((middle - start) / len(seen.probes) / (time.perf_counter() - middle))
                flagged, probes = flagged + (verdict.status == "weak"), probes + len(seen.probes)
                print(f"{kind:5} {name:22} {verdict.status:6} {verdict.reason}", *seen.notes, flush=True)
            print(f"{flagged} of {len(cases)} {kind} tests were flagged.")
    median, most = sorted(ratios)[len(ratios) // 2], max(ratios)
    print(
        f"{probes / len(ratios):.1f} probes a task. A probe takes {median:.2f} episodes' time, and {most:.2f} at most."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuned", action="store_true", help="run the cases that the probes were tuned on")
    asyncio.run(main(WEAK, SOUND) if parser.parse_args().tuned else main(FRESH_WEAK, FRESH_SOUND))
