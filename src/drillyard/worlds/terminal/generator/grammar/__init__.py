"""Tasks that are composed from typed operators. A family is a kind of task and a depth, such as `repair-4`."""

from dataclasses import replace
from random import Random

from drillyard.core.records import Task
from drillyard.core.text import seed_of
from drillyard.worlds.terminal.generator.grammar import lines, tasks
from drillyard.worlds.terminal.generator.grammar.steps import Unfit

# Each kind's maker, and the difficulty of each depth from 1 upward.
_KINDS = {
    "lines": (lines.lines, ["easy"] * 4),
    "do": (tasks.do, ["medium"] * 3 + ["hard"] * 5),
    "script": (tasks.script, ["medium"] * 3 + ["hard"] * 4),
    "repair": (tasks.repair, ["medium"] * 3 + ["hard"] * 4),
    "infer": (tasks.infer, ["medium"] * 2 + ["hard"] * 3),
}
_RUNGS = {kind: [f"{kind}-{depth + 1}" for depth in range(len(levels))] for kind, (_, levels) in _KINDS.items()}
FAMILIES = {name: level for kind in _KINDS for name, level in zip(_RUNGS[kind], _KINDS[kind][1], strict=True)}
LADDERS = _RUNGS["lines"] + _RUNGS["do"], _RUNGS["script"], _RUNGS["repair"], _RUNGS["infer"]
_ATTEMPTS_A_SUBJECT = 15


def make_task(family: str, seed: int) -> Task:
    kind, _, depth = family.partition("-")
    rng, difficulty = Random(seed_of(family, seed)), FAMILIES[family]
    while True:
        attempt = _KINDS[kind][0](rng, int(depth), difficulty == "hard")
        for _ in range(_ATTEMPTS_A_SUBJECT):
            try:
                made = attempt()
            except Unfit:
                continue
            about: dict[str, str | int] = {"family": family, "category": kind, "difficulty": difficulty, "seed": seed}
            return replace(made, metadata=about | dict(made.metadata)).to_task(f"{family}-{seed:012x}")
