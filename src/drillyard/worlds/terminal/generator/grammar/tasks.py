"""The kinds of task that one program gives: do it, write it as a script, repair it, or infer it from examples."""

import base64
import json
import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Protocol, TypeVar

from drillyard.core.text import render
from drillyard.worlds.terminal.generator.blueprint import Blueprint, writing
from drillyard.worlds.terminal.generator.family import WORKDIR
from drillyard.worlds.terminal.generator.grammar import (
    columns,
    endings,
    facts,
    filters,
    ordering,
    sources,
    systems,
    untidy,
)
from drillyard.worlds.terminal.generator.grammar.endings import Report
from drillyard.worlds.terminal.generator.grammar.growing import Operator, Program, evaluate
from drillyard.worlds.terminal.generator.grammar.rare import showing_rare_mistakes
from drillyard.worlds.terminal.generator.grammar.rivals import require_examples_settle
from drillyard.worlds.terminal.generator.grammar.sources import Sample, Source
from drillyard.worlds.terminal.generator.grammar.steps import Code, Shape, Step, Unfit
from drillyard.worlds.terminal.generator.grammar.topics import any_topic
from drillyard.worlds.terminal.generator.grammar.writing import in_python, one_miss_a_step, pipeline, tests_of

OPERATORS: Sequence[Operator] = (*filters.OPERATORS, *columns.OPERATORS, *ordering.OPERATORS)
# Examples cannot show what a reference file holds, or settle a limit on a count or a sum.
_UNSHOWN = filters.blocklist, filters.frequent, filters.period, columns.lookup, columns.rate, ordering.budget
_INFERABLE = [operator for operator in OPERATORS if operator not in _UNSHOWN]
_HIDDEN, _EXAMPLES = range(2), range(2, 10)
_LAST_STEPS, _ENDINGS = 4, 5
_SPARE_INPUTS, _LARGE_INPUTS = 60, 10
_FOLDERS = "data", "export", "incoming", "dump", "snapshot"
_RESULTS = "report", "result", "summary", "digest", "review"
_NOT_OPEN_TO_ALL = {
    "nothing_is_writable_by_everyone": f"paths = [pathlib.Path('{WORKDIR}'), *pathlib.Path('{WORKDIR}').rglob('*')]\n"
    "assert not [path for path in paths if not path.is_symlink() and path.stat().st_mode & 0o002]"
}


class _Ends(Protocol):
    @property
    def step(self) -> Step: ...


E = TypeVar("E", bound=_Ends)


@dataclass(frozen=True)
class _Drawn:
    source: Source
    samples: Sequence[Sample]
    program: Program
    """With its ending."""

    @property
    def input(self) -> str:
        return " ".join(step.words for step in self.source.steps)

    @property
    def middle(self) -> Sequence[Step]:
        """The steps that the instruction numbers."""
        return self.program.steps[len(self.source.steps) : -1]

    def metadata(self) -> dict[str, str | int]:
        names = [step.name for step in self.program.steps]
        operators = names[len(self.source.steps) + len(self.source.tidying) : -1]
        return {"composition": " ".join(operators), "parts": " ".join(names)}


def _file_source(rng: Random, hard: bool) -> Source:
    topic = any_topic(rng)
    ways = untidy.draw(rng, topic, rng.randint(1, 2) if hard else rng.randint(0, 1))
    return rng.choices((sources.text_files, sources.database), (6, 1))[0](rng, topic, ways, 0.45 if hard else 0.2)


def _grow(
    rng: Random,
    source: Source,
    samples: Sequence[Sample],
    groups: Sequence[Sequence[int]],
    depth: int,
    end: Callable[[Random, Shape], E],
    plain: bool = False,
) -> tuple[_Drawn, E]:
    """Raises Unfit if no ending shows every near miss."""
    operators = _INFERABLE if plain else OPERATORS
    program = Program.reading([sample.scope for sample in samples], groups, [*source.steps, *source.tidying])
    for _ in range(depth - 1):
        program = program.grown(rng, operators, plain)
    for _ in range(_LAST_STEPS):
        whole = program.grown(rng, operators, plain)
        for _ in range(_ENDINGS):
            try:
                ending = end(rng, whole.shape)
                return _Drawn(source, samples, whole.then(ending.step)), ending
            except Unfit:
                continue
    raise Unfit


def _worded(rng: Random, steps: Sequence[Step], hard: bool) -> tuple[list[str], facts.Store | None]:
    """The words of each step, and where those of their parameters are that the agent has to find."""
    said, hidden, used = [], [], Counter[str]()
    for step in steps:
        if step.fact and rng.random() < (0.8 if hard else 0.25):
            used[name := step.fact.name.upper()] += 1
            hidden.append(step.fact._replace(name=name if used[name] == 1 else f"{name}_{used[name]}"))
            said.append(step.words.format(hidden[-1].name))
        else:
            said.append(step.said())
    return said, facts.store(rng, hidden) if hidden else None


def _given(program: Program, store: facts.Store | None, folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """By absolute path."""
    texts = program.files | (store.files if store else {})
    return {path: text.encode() for path, text in texts.items()} | {f"{folder}/{p}": data for p, data in files.items()}


def _relative(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {path.removeprefix(f"{WORKDIR}/"): data for path, data in files.items()}


def _looking(drawn: _Drawn, store: facts.Store | None, folder: str) -> list[str]:
    tables = [f"head -n 20 {' '.join(drawn.program.files)}"] if drawn.program.files else []
    return [f"cd {folder}; {drawn.source.look}", *([store.look] if store else []), *tables]


def _nothing_added(given: Collection[str], open_to_change: str | None) -> str:
    """A check of the folders that hold what was given. SQLite may leave files beside a database that it reads."""
    folders = {posixpath.dirname(path) for path in given if path.startswith(f"{WORKDIR}/")} - {WORKDIR, open_to_change}
    return (
        f"found = {{str(p) for top in {sorted(folders)} for p in pathlib.Path(top).rglob('*') if not p.is_dir()}}\n"
        f"assert not [path for path in found - set({sorted(given)}) if not path.endswith(('-shm', '-wal'))]"
    )


def do(rng: Random, depth: int, hard: bool) -> Callable[[], Blueprint]:
    """Each kind first settles what the task is about, so that subjects which are hard to prove are not the rarer."""
    folder, stem = f"{WORKDIR}/{rng.choice(_FOLDERS)}", f"{WORKDIR}/{rng.choice(_RESULTS)}"
    kind = rng.choices((None, systems.tree, systems.history, systems.processes), (12, 4, 2, 1 if depth <= 5 else 0))[0]
    acts = rng.random() < 0.65

    def attempt() -> Blueprint:
        system = kind(rng, folder) if kind else None
        source = system.source if system else _file_source(rng, hard)
        sample = source.sample(rng, system.size + 2 * depth if system else 45 + 10 * depth)

        def end(rng: Random, shape: Shape) -> endings.Ending:
            return system.acting(rng, shape, sample.scope) if system and acts else endings.stored(rng, shape, stem)

        drawn, ending = _grow(rng, source, [sample], [[0]], depth, end)
        program, (steps, store) = drawn.program, _worded(rng, drawn.middle, hard)
        given = _given(program, store, folder, sample.files)
        checks = {"the_result": ending.check(program.run.rows(0))}
        checks |= {"the_input_is_unchanged": system.intact(sample.scope)} if system and not acts else {}
        checks |= {"nothing_was_added_to_what_was_given": _nothing_added(given, folder if system else None)}

        def solution(codes: Sequence[Code]) -> str:
            return f"cd {folder}\n{pipeline(codes)}"

        wrong = {name: solution(program.codes([miss])) for name, miss in one_miss_a_step(rng, program).items()}
        wrong["result-altered"] = solution([*program.codes()[:-1], Code(ending.slip, "")])
        last = "" if program.shape.ordered else "rows.reverse()\n"
        other = in_python(repr(folder), source.load, program.codes(), last + ending.python)
        place = "" if kind is systems.processes else f"The input is the folder {folder}. "
        return Blueprint(
            instruction=render(
                __package__, "do", input=place + drawn.input, store=store, steps=steps, output=ending.step.words
            ),
            files=_relative(given),
            steps=[*_looking(drawn, store, folder), solution(program.codes())],
            tests=tests_of(checks | _NOT_OPEN_TO_ALL, given, system.probe if system else ""),
            metadata=drawn.metadata(),
            wrong=wrong,
            right={"in-python": f"{writing('/tmp/solve.py', other)}\npython3 -S /tmp/solve.py"},
            undo=ending.undo,
            setup=f"mkdir -p {folder}\ncd {folder}\n{sample.setup}" if system else "",
            entrypoint=sample.entrypoint,
        )

    return attempt


def _shell_script(codes: Sequence[Code]) -> str:
    return f'#!/bin/bash\ncd "$1" || exit\n{pipeline(codes)}\n'


def _python_script(drawn: _Drawn, report: Report, codes: Sequence[Code], last: str = "") -> str:
    return in_python("sys.argv[1]", drawn.source.load, codes, f"{last}{report.python}\nsys.stdout.write(text)")


def _as_script(
    rng: Random, drawn: _Drawn, report: Report, path: str, given: Mapping[str, bytes], more: Iterable[Sample]
) -> Blueprint:
    """All but the instruction of a task whose answer is a script. The reference ends by writing it.

    It is graded on the hidden inputs and on `more`.
    """
    program = drawn.program
    graded = [(drawn.samples[index], program.run.rows(index)) for index in _HIDDEN]
    graded += [(sample, program.rows_of(sample.scope)) for sample in more]
    cases = [
        ({name: base64.b64encode(data).decode() for name, data in sample.files.items()}, report.wanted(rows))
        for sample, rows in graded
    ]
    values = {"path": path, "workdir": WORKDIR, "given": sorted(given), "layout": report.layout, "shape": program.shape}
    check = render(__package__, "script_test.py", cases=json.dumps(cases), **values)

    def solution(script: str) -> str:
        return f"{writing(path, script)}\nchmod +x {path}"

    codes = {name: program.codes([miss]) for name, miss in one_miss_a_step(rng, program).items()}
    codes["result-altered"] = [*program.codes()[:-1], Code(report.slip, "")]
    other = _python_script(drawn, report, program.codes(), "" if program.shape.ordered else "rows.reverse()\n")
    return Blueprint(
        instruction="",
        files=_relative(given),
        steps=[solution(_shell_script(program.codes()))],
        tests=tests_of({"the_script_on_unseen_inputs": check} | _NOT_OPEN_TO_ALL, given),
        metadata=drawn.metadata(),
        wrong={name: solution(_shell_script(one)) for name, one in codes.items()},
        right={"in-python": solution(other)},
        undo=f"rm -f {path}",
    )


def script(rng: Random, depth: int, hard: bool, broken: bool = False) -> Callable[[], Blueprint]:
    folder, path = f"{WORKDIR}/{rng.choice(_FOLDERS)}", f"{WORKDIR}/make-{rng.choice(_RESULTS)}"

    def attempt() -> Blueprint:
        source = _file_source(rng, hard)
        samples = [source.sample(rng, 35 + 8 * depth) for _ in _HIDDEN]
        drawn, report = _grow(rng, source, samples, [_HIDDEN], depth, endings.report)
        steps, store = _worded(rng, drawn.middle, hard)
        shown = source.sample(rng, 35 + 8 * depth)
        if not drawn.program.rows_of(shown.scope):  # a right script that prints nothing would look wrong
            raise Unfit
        given = _given(drawn.program, store, folder, shown.files)
        apart = copy(rng)  # so that the search moves no later draw
        spare = (source.sample(apart, 35 + 8 * depth) for _ in range(_SPARE_INPUTS))
        more = list(showing_rare_mistakes(drawn.program, spare))
        large = (source.sample(apart, sources.LARGE) for _ in range(_LARGE_INPUTS if source.in_pieces else 0))
        more += islice((sample for sample in large if drawn.program.settles(sample.scope)), 1)
        made = _as_script(rng, drawn, report, path, given, more)
        values = {"path": path, "folder": folder, "input": drawn.input, "output": report.step.words, "broken": broken}
        return replace(
            made,
            instruction=render(__package__, "script", store=store, steps=steps, **values),
            files={**made.files, **_relative({path: _broken(rng, drawn, report, hard).encode()} if broken else {})},
            steps=[*_looking(drawn, store, folder), *([f"cat {path}"] if broken else []), *made.steps],
        )

    return attempt


def repair(rng: Random, depth: int, hard: bool) -> Callable[[], Blueprint]:
    return script(rng, depth, hard, broken=True)


def _broken(rng: Random, drawn: _Drawn, report: Report, hard: bool) -> str:
    """The program with some of its near misses, each of which fails alone, so that all of them have to be found."""
    program = drawn.program
    runnable = {
        miss.index: miss
        for miss in rng.sample(program.misses, len(program.misses))
        if miss.code or program.steps[miss.index].shape.names == program.steps[miss.index - 1].shape.names
    }
    count = min(len(runnable), rng.randint(2, 3) if hard else 1)
    codes = program.codes(rng.sample(list(runnable.values()), count))
    if program.agrees(program.run_of(codes), _HIDDEN):
        raise Unfit
    return _python_script(drawn, report, codes) if rng.random() < 0.3 else _shell_script(codes)


def _settled_by_examples(rng: Random, drawn: _Drawn, size: int) -> list[Sample]:
    """Inputs that show a rare mistake, unless they would also fail a program that fits all the examples."""
    more = list(showing_rare_mistakes(drawn.program, (drawn.source.sample(rng, size) for _ in range(_SPARE_INPUTS))))
    if more:
        scopes = [sample.scope for sample in (*drawn.samples, *more)]
        groups = range(len(drawn.samples), len(scopes)), _EXAMPLES
        try:
            require_examples_settle(rng, replace(drawn.program.on(scopes), groups=groups), _INFERABLE)
        except Unfit:
            return []
    return more


def infer(rng: Random, depth: int, hard: bool) -> Callable[[], Blueprint]:
    path = f"{WORKDIR}/make-{rng.choice(_RESULTS)}"

    def attempt() -> Blueprint:
        source = sources.text_files(rng, any_topic(rng), (), rough=0)
        samples = [source.sample(rng, 22 + 4 * depth) for _ in (*_HIDDEN, *_EXAMPLES)]
        drawn, report = _grow(rng, source, samples, [_HIDDEN, _EXAMPLES], depth, endings.report, plain=True)
        require_examples_settle(rng, drawn.program, _INFERABLE)
        given = {}
        for number, index in enumerate(_EXAMPLES, 1):
            scope = drawn.program.run.scope(index) or {}
            printed = evaluate(report.python, scope)["text"].replace("\r\n", "\n").rstrip("\n")
            given[f"{WORKDIR}/examples/{number}/output.{report.extension}"] = f"{printed}\n".encode()
            given |= _given(drawn.program, None, f"{WORKDIR}/examples/{number}/input", samples[index].files)
        made = _as_script(rng, drawn, report, path, given, _settled_by_examples(copy(rng), drawn, 22 + 4 * depth))
        values = {"count": f"{depth} steps" if depth > 1 else "one step", "ordered": drawn.program.shape.ordered}
        return replace(
            made,
            instruction=render(__package__, "infer", path=path, input=drawn.input, **values),
            steps=[f"cd {WORKDIR}/examples; head -n 50 {n}/input/* {n}/output.*" for n in (1, 2)] + list(made.steps),
        )

    return attempt
