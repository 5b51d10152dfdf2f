"""Grows a program a step at a time, and keeps a step only if every near miss so far still gives another result."""

import csv
import datetime
import fnmatch
import gzip
import io
import json
import re
import sqlite3
import tarfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import Random
from types import CodeType
from typing import Any

from drillyard.worlds.terminal.generator.grammar.steps import Code, Context, Shape, Step, Unfit

MODULES = {one.__name__: one for one in (csv, datetime, fnmatch, gzip, io, json, re, sqlite3, tarfile, zipfile)}
"""What a step's Python may use, besides `Counter`, `defaultdict` and `reference(path)`."""
Operator = Callable[[Context], Step]
Scope = dict[str, Any]
_TRIES_A_STEP = 25
_MIN_ROWS = 3


@lru_cache(maxsize=1024)
def _compiled(python: str) -> CodeType:
    return compile(python, "<step>", "exec")


def evaluate(python: str, scope: Scope) -> Scope:
    """The code is always the grammar's own."""
    exec(_compiled(python), scope := dict(scope))
    return scope


class Run:
    """Some steps on each of several inputs. An input is worked out only when it is asked for."""

    def __init__(self, scopes: Callable[[int], Scope | None]) -> None:
        self._scopes, self._known = scopes, dict[int, Scope | None]()

    @classmethod
    def on(cls, inputs: Sequence[Scope]) -> "Run":
        return cls(lambda index: {**MODULES, "Counter": Counter, "defaultdict": defaultdict, **inputs[index]})

    def scope(self, index: int) -> Scope | None:
        """None if a step failed, as one does when an earlier step that it needs was left out."""
        if index not in self._known:
            self._known[index] = self._scopes(index)
        return self._known[index]

    def rows(self, index: int) -> Any:
        return scope["rows"] if (scope := self.scope(index)) else None

    def then(self, python: str, files: Mapping[str, str]) -> "Run":
        def scopes(index: int) -> Scope | None:
            try:
                return (before := self.scope(index)) and evaluate(python, before | {"reference": files.__getitem__})
            except (KeyError, TypeError, ValueError, ZeroDivisionError):
                return None

        return Run(scopes)


def same(one: Any, other: Any, ordered: bool) -> bool:
    if one is None or other is None or len(one) != len(other):
        return False
    if one == other or ordered:
        return bool(one == other)
    return Counter(tuple(row.values()) for row in one) == Counter(tuple(row.values()) for row in other)


@dataclass(frozen=True)
class Miss:
    index: int
    code: Code | None
    """What stands in place of that step, if anything."""
    run: Run


@dataclass(frozen=True)
class Program:
    start: Run
    groups: Sequence[Sequence[int]]
    """Sets of inputs, by index. Each set must tell every near miss from the program. The first is graded."""
    run: Run
    steps: tuple[Step, ...] = ()
    misses: tuple[Miss, ...] = ()
    operators: Mapping[int, Operator] = field(default_factory=dict)
    """The operator that drew each step, by its index."""

    @classmethod
    def reading(cls, inputs: Sequence[Scope], groups: Sequence[Sequence[int]], steps: Sequence[Step]) -> "Program":
        """`steps` turn each input into `rows`."""
        program = cls(start := Run.on(inputs), groups, start)
        for step in steps:
            program = program._with(step)
        return program._proven()

    @property
    def shape(self) -> Shape:
        return self.steps[-1].shape

    def context(self, rng: Random, plain: bool = False) -> Context:
        return Context(rng, self.shape, [self.run.rows(index) for index in self.groups[0]], plain)

    def then(self, step: Step) -> "Program":
        """Raises Unfit if the step leaves too few records, or hides a near miss."""
        return self._with(step)._proven()

    def grown(self, rng: Random, operators: Sequence[Operator], plain: bool = False) -> "Program":
        """With one more step, by an operator that the last two steps did not use."""
        context, recent = self.context(rng, plain), [step.name for step in self.steps[-2:]]
        for operator in rng.choices(operators, k=_TRIES_A_STEP):
            try:
                if (step := operator(context)).name not in recent:
                    return replace(self.then(step), operators={**self.operators, len(self.steps): operator})
            except Unfit:
                continue
        raise Unfit

    def codes(self, changes: Sequence[Miss] = ()) -> list[Code]:
        codes = dict(enumerate(step.code for step in self.steps)) | {miss.index: miss.code for miss in changes}
        return [code for code in codes.values() if code]

    def run_of(self, codes: Sequence[Code]) -> Run:
        run, files = self.start, self.files
        for code in codes:
            run = run.then(code.python, files)
        return run

    def rows_of(self, scope: Scope) -> Any:
        """Its result on an input that it was not grown on."""
        return self.on([scope]).run.rows(0)

    def on(self, scopes: Sequence[Scope]) -> "Program":
        """The same steps on other inputs."""
        other = replace(self, start=Run.on(scopes), misses=())
        return replace(other, run=other.run_of(self.codes()))

    def settles(self, scope: Scope) -> bool:
        """Whether its words give just one result, and some records, for an input that it was not grown on."""
        run = Run.on([scope])
        for step in self.steps:
            rows = (run.rows(0) or []) if step.leaves_ties else []
            if len({row[step.leaves_ties] for row in rows}) < len(rows):
                return False
            run = run.then(step.code.python, self.files)
        return bool(run.rows(0))

    @property
    def files(self) -> dict[str, str]:
        return {path: text for step in self.steps for path, text in step.files.items()}

    def agrees(self, run: Run, inputs: Sequence[int], ordered: bool = True) -> bool:
        return all(same(run.rows(at), self.run.rows(at), ordered and self.shape.ordered) for at in inputs)

    def _with(self, step: Step) -> "Program":
        if step.files and not step.files.keys().isdisjoint(self.files):
            raise Unfit
        index, python = len(self.steps), step.code.python
        new = [Miss(index, code, self.run.then(code.python, step.files)) for code in step.mistakes]
        new += [Miss(index, None, self.run)] if step.optional else []
        old = [Miss(miss.index, miss.code, miss.run.then(python, step.files)) for miss in self.misses]
        return replace(self, run=self.run.then(python, step.files), steps=(*self.steps, step), misses=(*new, *old))

    def _proven(self) -> "Program":
        for group in self.groups:
            if not all(map(self.run.rows, group)) or len(self.run.rows(group[0])) < _MIN_ROWS:
                raise Unfit
        kept = []
        for miss in self.misses:
            if not any(self.agrees(miss.run, group) for group in self.groups):
                kept.append(miss)
            elif not (self.steps[miss.index].harmless_unordered and self._has_forgotten_order(miss)):
                raise Unfit
        return replace(self, misses=tuple(kept))

    def _has_forgotten_order(self, miss: Miss) -> bool:
        """Whether no step so far depends on the order of the input, so that reading it in another is no mistake."""
        return self.agrees(miss.run, [at for group in self.groups for at in group]) and not any(
            step.follows_order for step in self.steps
        )
