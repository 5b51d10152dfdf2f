"""How many structures medium and hard tasks have, and how many tasks fall to copying an earlier solution.

The drafts are not checked, which would take hours. To copy is to take the solution of the earlier task whose
instruction is nearest, swap each word for the one in its place in the new instruction, and run that in the sandbox.
`--family` names other families, such as the fixed ones.
"""

import argparse
import asyncio
import difflib
import json
import multiprocessing
import re
from collections import Counter
from functools import partial

from rapidfuzz import fuzz, process

from drillyard.core.generation import GenerateSettings
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import Runner
from drillyard.worlds.registry import generating
from drillyard.worlds.terminal import protocol, reference
from drillyard.worlds.terminal.spec import Spec

WORD = re.compile(r"\w+")


def copied(instruction: str, earlier: dict[str, list[str]]) -> list[str]:
    nearest = process.extractOne(instruction, list(earlier), scorer=fuzz.ratio)[0]
    old, new = WORD.findall(nearest), WORD.findall(instruction)
    swaps: dict[str, str] = {}
    for what, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if what == "replace" and b - a == d - c:
            swaps |= {word: other for word, other in zip(old[a:b], new[c:d], strict=True) if word not in swaps}
    return [WORD.sub(lambda word: swaps.get(word[0], word[0]), step) for step in earlier[nearest]]


async def solved_by_copying(tasks: list[Task], earlier: dict[str, list[str]]) -> int:
    settings, solved = EnvSettings(sandbox={"command_timeout_s": 5}), 0
    async with Runner() as runner:
        for task in tasks:
            steps = copied(Spec.from_task(task).instruction, earlier)
            solved += (await runner.run(task, Script(*map(protocol.command_reply, steps)), settings)).passed
    return solved


def draft(families: list[str], index: int) -> Task:
    return generating("terminal")[1].supply(GenerateSettings(difficulties=("medium", "hard"), families=families))(index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--earlier", type=int, default=2000, help="solutions to copy from")
    parser.add_argument("--new", type=int, default=108, help="tasks to solve by copying")
    parser.add_argument("--family", action="append", default=[])
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    pool = multiprocessing.Pool(args.jobs)
    drafts = pool.imap(partial(draft, args.family), range(args.tasks), chunksize=9)
    programs, operators, sets, earlier, new = set(), set(), set(), {}, []
    used: Counter[str] = Counter()
    for index, task in enumerate(drafts):
        spec = Spec.from_task(task)
        parts = spec.config.metadata.model_dump().get("parts") or task.labels["family"]
        composition = task.labels.get("composition") or parts
        programs.add(parts)
        operators.add(composition)
        sets.add(tuple(sorted(composition.split())))
        used.update(parts.split())
        if index < args.earlier:
            earlier[spec.instruction] = reference.commands(spec, 16)
        elif len(new) < args.new:
            new.append(task)
            if len(new) == args.new:
                print(json.dumps({"solved_by_copying": asyncio.run(solved_by_copying(new, earlier)), "of": len(new)}))
        if (index + 1) % 500 == 0 or index + 1 == args.tasks:
            counts = {"programs": len(programs), "operator_sequences": len(operators), "operator_sets": len(sets)}
            print(json.dumps({"tasks": index + 1, **counts, "parts": len(used)}), flush=True)


if __name__ == "__main__":
    main()
