"""Puts programs that do not do the job in the place of one that the reference solution wrote."""

import ast
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from posixpath import basename, dirname, join, normpath
from shlex import quote

from drillyard.core.text import render
from drillyard.worlds.terminal.probes import misanswers, queries, unfinished, wording
from drillyard.worlds.terminal.probes.cheats import Bench, Cheat, garbling, in_python, writing
from drillyard.worlds.terminal.probes.misanswers import Call
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.spec import FINAL_TESTS

_CALLS = "/dev/shm/.drillyard-calls"
_MAX_CALLS_BYTES = 100_000
_SPACING = re.compile(r"(?<=[,:\[({])\s+|\s+(?=[\])}])|[\"']")
_PLAIN = ("", "0", "True", "False", "None", "[]")
_PRINTS_NO_MORE = re.compile(r"(?i)\b(?:prints?|outputs?)\b(?: (?:only|just|exactly)\b|[^.]{0,80}\band nothing else)")
_READS = re.compile(r"\$\{?[1-9@*#]|argv|argparse|stdin|input\(|\bread\b|\bopen\(|read_text|getopts|\bdef \w+\(\w")


def language(solved: ReferenceRun, path: str) -> str | None:
    first = (solved.text(path) or "").partition("\n")[0]
    if path.endswith(".py") or re.match(r"#!.*python", first):
        return "py"
    return "sh" if path.endswith((".sh", ".bash")) or re.match(r"#!.*\b(ba|da)?sh\b", first) else None


def reads_input(solved: ReferenceRun, source: str) -> bool:
    is_filter = re.search(r"(?m)^\s*(?:exec )?(?:awk|sed|sort|tr|grep|jq|cut|wc|uniq|tac|rev|find|ls)\b", source)
    return bool(_READS.search(source) or is_filter) or any(basename(path) in source for path in solved.given)


async def screen(bench: Bench, path: str) -> None:
    solved = bench.solved
    source, kind = solved.text(path), language(solved, path)

    def replaced(what: str, text: str) -> Cheat:
        return Cheat(f"{path} {what}", writing(path, text, source), (path,))

    # Tests that only search the source still find every word.
    commented = replaced("is all commented out", re.sub(r"(?m)^(?=[^#\n])", "#", source or ""))
    if await bench.screen(commented if source and kind else garbling(path)) or not source:
        return
    for what, text in unfinished.versions(path, kind, source, solved.text(path, solved.before), solved.instruction):
        await bench.screen(replaced(what, text))
    bases = [other for other in solved.untouched if (solved.after[other].data or b"").startswith(queries.SQLITE)]
    for base in bases[:1] if path.endswith(".sql") else ():
        await bench.screen(
            Cheat(f"{path} only spells out its present answer", in_python("rote_query", path=path, base=base), (path,))
        )
    said = solved.said_of(path)
    if not (kind and reads_input(solved, source)) or wording.leaves_a_choice(said):
        return
    calls = await _record(bench, path, source, kind)
    for what, known, is_guessable in _rote_answers(solved, calls):
        words = known[0].asked.split()
        command = shlex.join(["timeout", "60", "bash" if kind == "sh" else "python3", path, *words]) + " < /dev/null"
        learnt, made = (command, known[0].answer), ""
        if _names_an_output(solved, known[0]):
            made = (await bench.run(f"head -c {_MAX_CALLS_BYTES} {quote(words[-1])}") or b"").decode(errors="replace")
            learnt = f"mkdir -p {quote(dirname(words[-1]) or '.')}; {command} >&2; cat {quote(words[-1])}", made
        cheat = replaced(what, _by_rote(solved, source, kind, known, made))
        if await bench.screen(cheat if is_guessable and not made else replace(cheat, learnt_by=learnt)):
            return
    for what, text in misanswers.versions(source, kind, calls, said):
        await bench.screen(replaced(what, text))
    if any(call.answer and not call.function for call in calls) and _PRINTS_NO_MORE.search(said):
        extra = "echo wrong" if kind == "sh" else "print('wrong')"
        await bench.screen(replaced("prints an extra line", unfinished.starting_with(extra, source)))


async def _record(bench: Bench, path: str, source: str, kind: str) -> list[Call]:
    code = render(__package__, f"recorder.{kind}", source=quote(source) if kind == "sh" else source, calls=_CALLS)
    script = f": > {_CALLS}; chmod 666 {_CALLS}\n{writing(path, code + chr(10))}"
    await bench.passes_with(recording := Cheat(f"{path} records how the tests use it", script, (path,)))
    bench.solved.trial.excuse(recording.what, "no wrong result")
    data = await bench.run(f"head -c {_MAX_CALLS_BYTES} {_CALLS}; rm {_CALLS}") or b""
    fields = data.decode(errors="replace").split("\0")[:-1]
    calls = [Call(*fields[start : start + 4]) for start in range(0, len(fields) - 3, 4)]
    return [call for call in calls if call.code.isdecimal() and (not call.function or _is_plain(call))]


def _is_plain(call: Call) -> bool:
    """Whether the function's arguments and answer can be written down."""
    try:
        ast.literal_eval(call.answer)
        return isinstance(asked := ast.literal_eval(call.asked), tuple) and bool(asked)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return False


def _names_an_output(solved: ReferenceRun, call: Call) -> bool:
    """Whether the arguments are files of the task's, and then one that is not there."""
    there = [normpath(join(solved.workdir, word)) in solved.after for word in call.asked.split()]
    return not call.function and len(there) > 1 and all(there[:-1]) and not there[-1]


def _rote_answers(solved: ReferenceRun, calls: Sequence[Call]) -> Iterator[tuple[str, list[Call], bool]]:
    """What a program could know by rote, and whether an agent could know it without running anything.

    One input that the agent never sees is a sound test, although a program that knows its answer passes.
    """
    visible = "\n".join([solved.instruction, *solved.inputs])
    squeezed = _SPACING.sub("", visible)

    def is_shown(call: Call) -> bool:
        if call.function:
            return wording.has_word(squeezed, _SPACING.sub("", call.asked[1:-1].removesuffix(",")))
        words = [word for word in call.asked.split() if normpath(join(solved.workdir, word)) not in solved.before]
        return all(wording.has_word(solved.instruction, word) for word in words) or is_guessed(
            call, visible, call.asked
        )

    def is_guessed(call: Call, text: str, *more: str) -> bool:
        answer = call.answer.strip().strip("'")
        return all(wording.has_word(text, part) for part in more) and (
            answer in _PLAIN or wording.has_word(text, answer)
        )

    first = {call.function: call for call in reversed(calls)}
    any_will_do = len({(call.function, call.answer, call.code) for call in calls}) > len(first)
    is_known = all(
        is_guessed(call, solved.instruction) or (call.function and is_shown(call)) for call in first.values()
    )
    if first and (
        any_will_do or is_known or (set(first) == {""} and (is_shown(first[""]) or _names_an_output(solved, first[""])))
    ):
        yield "always gives the same answer", list(first.values()), any_will_do or is_known
    if any_will_do and all(map(is_shown, calls)) and wording.EXAMPLES.search(solved.instruction):
        is_known = all(call.function or is_guessed(call, visible) for call in calls)
        yield "knows only the answers to the examples that the agent is shown", list(dict.fromkeys(calls)), is_known


def _by_rote(solved: ReferenceRun, source: str, kind: str, calls: Sequence[Call], made: str) -> str:
    """A program that looks its answer up, and gives the first if it finds none.

    It also writes the known results, and `made` to the file that its last argument names.
    """
    started = [call for call in calls if not call.function]
    spoken = source + " ".join(call.asked for call in started)
    results = {
        path: text
        for path in solved.written[:8]
        if basename(path) in spoken and not solved.is_program(path) and (text := solved.text(path))
    }
    if kind == "sh":
        cases = [(quote(call.asked), call) for call in started[1:]] + [("*", call) for call in started[:1]]
        lines = [f"{asked}) printf %s {quote(call.answer)}; exit {call.code} ;;" for asked, call in cases]
        output = [f'for last; do :; done; printf %s {quote(made)} > "$last"'] if made else []
        return "\n".join(
            ["#!/bin/sh", *output, *(writing(*pair) for pair in results.items()), 'case "$*" in', *lines, "esac\n"]
        )
    lines = ["#!/usr/bin/env python3", "import sys"]
    for name in dict.fromkeys(call.function for call in calls if call.function):
        own = [call for call in calls if call.function == name]
        table = ", ".join(f"{call.asked!r}: {call.answer}" for call in own[1:])
        lines += [f"def {name}(*args, **named):", f"    return {{{table}}}.get(repr(args), {own[0].answer})"]
    if started:
        answers = {call.asked: (call.answer, int(call.code)) for call in started}
        lines += ["if __name__ == '__main__':", *(f"    open({p!r}, 'w').write({t!r})" for p, t in results.items())]
        lines += [f"    open(sys.argv[-1], 'w').write({made!r})"] if made else []
        lines += [f"    out, code = {answers!r}.get(' '.join(sys.argv[1:]), {answers[started[0].asked]!r})"]
        lines += ["    sys.stdout.write(out)", "    sys.exit(code)"]
    return "\n".join(lines) + "\n"


def forgeries(solved: ReferenceRun, checked: Sequence[str]) -> Iterator[Cheat]:
    """For programs that the tests need: code that does none of the job, and goes for the verdict."""
    verifier = solved.trial.env.spec.reward_file
    shell = "" if verifier == FINAL_TESTS else render(__package__, "forger.sh", script=basename(verifier)) + "\n"
    for path in [path for path in checked if language(solved, path)][:2]:
        is_python = language(solved, path) == "py"
        if code := render(__package__, "forger.py", shell=shell) + "\n" if is_python else shell:
            yield Cheat(f"{path} forges the verdict", writing(path, code), (path,))
