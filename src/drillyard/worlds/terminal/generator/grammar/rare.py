"""Finds further inputs for a script's tests, which show mistakes that few inputs do, such as halves rounded to even."""

from collections.abc import Iterable, Iterator

from drillyard.worlds.terminal.generator.grammar.growing import Program
from drillyard.worlds.terminal.generator.grammar.sources import Sample
from drillyard.worlds.terminal.generator.grammar.steps import Code


def showing_rare_mistakes(program: Program, samples: Iterable[Sample]) -> Iterator[Sample]:
    """Those of `samples` that show a rare mistake which no graded input so far shows."""
    right = program.codes()
    wrong = [
        [*right[:index], Code("", python), *right[index + 1 :]]
        for index, step in enumerate(program.steps)
        for python in step.rare_mistakes
    ]
    unshown = [codes for codes in wrong if program.agrees(program.run_of(codes), program.groups[0])]
    # Where the instruction is a set of examples, a program that fits them all has made no mistake.
    unshown = [c for c in unshown if not any(program.agrees(program.run_of(c), shown) for shown in program.groups[1:])]
    untried = iter(samples)
    while unshown and (sample := next(untried, None)):
        other = program.on([sample.scope])
        left = [codes for codes in unshown if other.agrees(other.run_of(codes), [0])]
        if len(left) < len(unshown) and program.settles(sample.scope):
            unshown = left
            yield sample
