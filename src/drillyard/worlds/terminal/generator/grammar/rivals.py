"""Looks for another program that fits all the examples of a task, and that its tests would refuse."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from drillyard.worlds.terminal.generator.grammar.growing import Operator, Program
from drillyard.worlds.terminal.generator.grammar.steps import Context, Unfit

_OF_ITS_OPERATOR, _OF_OTHERS = 16, 6
_LIMIT = re.compile(r"(?<=[<>=] )-?\d+")


def require_examples_settle(rng: Random, program: Program, operators: Sequence[Operator]) -> None:
    """Raises Unfit if it finds one. The program's two groups of inputs are the graded ones and the examples."""
    graded, examples = program.groups
    codes = program.codes()
    for index, own in program.operators.items():
        before, (step, *later) = program.run_of(codes[:index]), (code.python for code in codes[index:])
        inputs = [before.rows(at) for at in (*examples, *graded)]
        context = Context(rng, program.steps[index - 1].shape, inputs[:2], plain=True)
        rivals = [(other, *later) for other in _with_next_limits(step, inputs)]
        for operator in [own] * _OF_ITS_OPERATOR + rng.sample(operators, _OF_OTHERS):
            with suppress(Unfit):
                drawn = operator(context)
                rivals += [(code.python, *later) for code in (drawn.code, *drawn.mistakes)]
        if later[1:]:
            rivals += [(later[0], other, *later[1:]) for other in (step, *_with_next_limits(step, inputs))]
            rivals += [(other, step, *later[1:]) for other in _with_next_limits(later[0], inputs)]
        for rival in dict.fromkeys(rivals):
            run = before
            for python in rival:
                run = run.then(python, {})
            if program.agrees(run, examples) and not program.agrees(run, graded):
                raise Unfit


def _with_next_limits(python: str, inputs: Sequence[Sequence[dict[str, object]]]) -> Iterator[str]:
    """The step with one of its limits moved to the nearest value below or above that a field of its own takes."""
    names = set(re.findall(r'r\["(\w+)"]', python))
    for found in _LIMIT.finditer(python):
        values = {value for rows in inputs for row in rows for name in names if isinstance(value := row.get(name), int)}
        limit = int(found[0])
        below = max((value for value in values if value < limit), default=limit - 1)
        above = min((value for value in values if value > limit), default=limit + 1)
        yield from (f"{python[: found.start()]}{other}{python[found.end() :]}" for other in (below, above))
