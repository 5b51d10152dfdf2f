"""Finds further inputs for a script's tests, which show mistakes that few inputs do, such as halves rounded to even."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from drillyard.worlds.terminal.generator.grammar.growing import Program, Run
from drillyard.worlds.terminal.generator.grammar.sources import Sample
from drillyard.worlds.terminal.generator.grammar.steps import Code


def showing_rare_mistakes(program: Program, samples: Iterable[Sample]) -> Iterator[tuple[Sample, Any]]:
    """Those of `samples` that show a rare mistake which no graded input so far shows, each with its right result."""
    if any(step.leaves_ties for step in program.steps):  # the instruction might not settle another input's result
        return
    right = program.codes()
    wrong = [
        [*right[:index], Code("", python), *right[index + 1 :]]
        for index, step in enumerate(program.steps)
        for python in step.rare_mistakes
    ]
    unshown = [codes for codes in wrong if program.agrees(program.run_of(codes), program.groups[0])]
    untried = iter(samples)
    while unshown and (sample := next(untried, None)):
        other = replace(program, start=Run.on([sample.scope]))
        other = replace(other, run=other.run_of(right))
        left = [codes for codes in unshown if other.agrees(other.run_of(codes), [0])]
        if other.run.rows(0) and len(left) < len(unshown):
            unshown = left
            yield sample, other.run.rows(0)
