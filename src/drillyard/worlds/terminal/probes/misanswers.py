"""Versions of a program that do its work, and then spoil its answer. Tests of an answer's form let these through."""

import ast
import re
from collections.abc import Iterator, Sequence
from shlex import quote
from typing import NamedTuple

from drillyard.core.text import render
from drillyard.worlds.terminal.probes import wording

_MAX_FUNCTIONS = 4


class Call(NamedTuple):
    """One use that the tests made of the program, with its answer."""

    function: str
    """Empty if they started the program, and did not import it."""
    asked: str
    answer: str
    code: str


def versions(source: str, kind: str, calls: Sequence[Call], said: str) -> Iterator[tuple[str, str]]:
    """What is wrong, and the program's text. Each answers at least one of the tests' calls differently."""
    is_ordered = wording.demands_order(said)
    printed = [call.answer.splitlines() for call in calls if not call.function and call.code == "0" and call.answer]
    if wording.PRINTING.search(said) and not _has_own_words(printed, source, said):
        code = quote(source) if kind == "sh" else source
        for what, command in _wrong_output(printed, is_ordered):
            yield what, render(__package__, f"filter.{kind}", source=code, command=command) + "\n"
    named = [call.function for call in calls if call.function and wording.has_word(said, call.function)]
    for name in list(dict.fromkeys(named))[:_MAX_FUNCTIONS]:
        answers = [ast.literal_eval(call.answer) for call in calls if call.function == name]
        for what, types, wrong in _wrong_values(answers, is_ordered):
            wrapper = render(__package__, "wrapper.py", function=name, types=types, wrong=wrong)
            yield f"has a {name}() that {what}", f"{source}\n{wrapper}\n"


def _has_own_words(printed: Sequence[Sequence[str]], source: str, said: str) -> bool:
    """Whether a last line has words that the program spells out and the instruction does not, as a message has."""
    words = {word for lines in printed for word in re.findall(r"[^\W\d_]{3,}", lines[-1])}
    return any(wording.has_word(source, word) and word.casefold() not in said.casefold() for word in words)


def _wrong_output(printed: Sequence[Sequence[str]], is_ordered: bool) -> Iterator[tuple[str, str]]:
    """What is wrong, and the filter that does it."""
    if any(re.search("[0-9]", lines[-1]) for lines in printed):
        yield "prints wrong numbers in its last line", "sed '$y/0123456789/5678912345/'"
    if any(len(lines) > 1 and lines[-1].strip() for lines in printed):
        yield "leaves out its last line", "sed '1!{$d}'"
    if is_ordered and any(lines[1:] != lines[:0:-1] for lines in printed):  # the first may be a header
        yield "prints its lines in the wrong order", "(sed -u 1q; tac)"


def _wrong_values(answers: Sequence[object], is_ordered: bool) -> Iterator[tuple[str, str, str]]:
    """What is wrong, the types of answer that it applies to, and an expression in the right `answer`."""
    lists = [answer for answer in answers if isinstance(answer, list | tuple) and len(answer) > 1]
    if any(type(answer) in (int, float) for answer in answers):
        yield "returns a wrong number", "int, float", "answer * 2 + (1 if answer >= 0 else -1)"
    if lists:
        yield "leaves out the last item", "list, tuple", "answer[:-1] or answer"
    if is_ordered and any(answer != answer[::-1] for answer in lists):
        yield "returns the wrong order", "list, tuple", "answer[::-1]"
    if any(isinstance(answer, dict) and {int, float} & set(map(type, answer.values())) for answer in answers):
        doubled = "{key: n * 2 + 2 if type(n) in (int, float) else n for key, n in answer.items()}"
        yield "returns wrong numbers", "dict", doubled
