"""Tells which values of a text result the instruction, or the task's data, has fixed, and gives wrong ones."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.wording import has_word

_T = TypeVar("_T")
TOKEN = re.compile(r"(?<![\w.])[0-9]{1,99}\.[0-9]{1,99}(?!\.?\d)|[^\W_]+")
NUMBER = re.compile(r"[0-9]{1,99}(\.[0-9]+)|[0-9]{1,15}")
_DOTTED = re.compile(r"(?<!\d)\d{1,9}(?:\.\d{1,9}){2,3}")  # a version or an address is one value
COMMENT = re.compile(r"\s*(?:#|;|//|<!--|$)")
SETTING = re.compile(r"""\s*([A-Za-z][\w.-]*)(?:\s*[=:]\s*|\s+)["']?([^\s"';]+)["']?;?\s*""")
_PROSE = re.compile(r"[A-Za-z]+(?:,? [A-Za-z]+){4,}")
_PAIRS = (("true", "false"), ("yes", "no"), ("on", "off"), ("True", "False"), ("enabled", "disabled"))
OPPOSITE = {one: other for pair in _PAIRS for one, other in (pair, pair[::-1])}
LOOKED_AT = 40


class Mutant(NamedTuple):
    what: str
    """Follows the file's name, as in "lacks the line 'a'"."""
    text: str
    rests_on: str = ""
    """It is wrong only if every run of the reference solution writes this."""


@dataclass(frozen=True)
class Result:
    text: str
    said: str
    """What the instruction says, less the sentences that are only about other results."""
    solution: str
    inputs: Sequence[str] = ()
    old: str | None = None
    """The file before the solution edited it."""
    paths: Sequence[str] = ()
    """Those of the task's own files."""

    @cached_property
    def is_free(self) -> bool:
        return wording.leaves_a_choice(self.said)

    @cached_property
    def _known(self) -> set[str]:
        return set(map(_stem, TOKEN.findall("\n".join([self.said, self.old or "", *self.inputs, *self.paths]))))

    @cached_property
    def _given_text(self) -> str:
        return " ".join(" ".join([self.said, self.old or "", *self.inputs]).casefold().split())

    def _is_dictated(self, token: str, line: str) -> bool:
        """For the value of a setting such as `User=web`, where the instruction says "the user web"."""
        if not (setting := SETTING.fullmatch(line)) or not has_word(setting[2], token):
            return False
        key, value = map(re.escape, setting.groups())
        pair = re.compile(rf"(?<![\w/.-])(?i:{key})`?(?: *[=:] *| (?:(?:to|is|of) )?)`?{value}(?![\w/-]|\.\w)")
        told = [sentence for sentence in wording.sentences(self.said) if pair.search(sentence)]
        is_loose = any(wording.LEEWAY.search(part) or wording.OPTIONAL.search(part) for part in told)
        return bool(told) and not is_loose and not self.is_free

    def _is_own_prose(self, line: str) -> bool:
        """A sentence that the solution spells out and the task does not, although it may have every word of it."""
        typed = (prose for prose in _PROSE.findall(line) if prose in self.solution)
        return any(prose.casefold() not in self._given_text for prose in typed)

    def is_fixed(self, token: str, line: str) -> bool:
        """Whether every right answer has this token, as far as can be told."""
        if _tells_the_time(line):
            return False
        if self._is_dictated(token, line):
            return True
        is_number = bool(NUMBER.fullmatch(token))
        if not is_number and (wording.MENTION.search(self.said) or self._is_own_prose(line)):
            return False
        token = next((whole for whole in _DOTTED.findall(line) if token in whole.split(".")), token)
        is_typed = has_word(self.solution, token)
        words = [word for word in TOKEN.findall(line) if word[0].isalpha()]
        made_up = [word for word in words if has_word(self.solution, word) and _stem(word) not in self._known]
        if made_up and (len(self.text.strip().splitlines()) > 1 or len(words) > 3 or (token in made_up and words[1:])):
            return False  # a line in the author's own words
        if not is_typed:
            return not self.is_free
        said = wording.of_values(self.said)
        if len(token) < 3 and not is_number and line.strip() not in said:
            return False  # the instruction may have such a word by chance
        if told := [sentence for sentence in wording.sentences(said) if has_word(sentence, token)]:
            # A label that goes with each record, such as `pass`, is worked out, although the solution spells it.
            if self.old is None and not all(has_word(self.solution, word) for word in words) and not is_number:
                return not self.is_free
            is_quoted = not is_number and any(has_word(part, token) for part in re.findall(r"`[^`]*`", said))
            is_loose = any(map(wording.LEEWAY.search, told)) or (not is_number and wording.LEEWAY.search(said))
            return (is_quoted and not self.is_free) or not is_loose
        is_an_answer = bool(wording.QUESTION.search(said)) and not wording.LEEWAY.search(said)
        is_looked_up = not is_number and any(has_word(text, token) for text in self.inputs) and len(words) <= 3
        return not self.is_free and (is_looked_up or is_an_answer)

    def changed(self, token: str) -> str:
        """Another value of the same form, near enough to meet a loose bound, and beyond any stated tolerance."""
        if not (number := NUMBER.fullmatch(token)):
            at = digit.start() if (digit := re.search("[0-9]", token)) else len(token) - 1
            return OPPOSITE.get(token) or token[:at] + _next_character(token[at]) + token[at + 1 :]
        places, value = len(number[1] or ".") - 1, float(token)
        unit = 10.0**-places
        if allowed := wording.tolerance(self.said, value):
            step = max(3 * allowed, 2 * unit)
        elif places:  # tests commonly allow a little for rounding, and more where no precision is asked for
            is_precise = re.search(r"(?i)decimal|\bround", self.said)
            step = max(min(value / 20, max(15 * unit, value / 400)) if is_precise else value / 20, 3 * unit)
        else:
            step = 1
        return f"{value + step:0{len(token)}.{places}f}"

    @property
    def must_keep_the_rest(self) -> bool:
        return bool(wording.KEEP_THE_REST.search(self.said))

    @property
    def is_ordered(self) -> bool:
        return wording.demands_order(self.said)

    @property
    def takes_no_more(self) -> bool:
        if wording.MORE_ALLOWED.search(self.said):
            return False
        lines = self.text.strip().splitlines()
        is_worked_out = self.old is None and not all(line.strip() in self.solution for line in lines)
        is_filtered = self.old is not None and set(lines) <= set(self.old.splitlines())
        return bool(wording.NOTHING_MORE.search(self.said)) or (not self.is_free and (is_worked_out or is_filtered))


def _stem(word: str) -> str:
    return word.casefold().removesuffix("s")


def _tells_the_time(line: str) -> bool:
    """Two runs may fall in one second, so comparing them does not show this."""
    marks = [time.strftime(form, time.gmtime()) for form in ("%Y-%m-%d", "%Y%m%d", "%b %e", "%d %b %Y")]
    return any(mark in line for mark in marks) or bool(re.search(rf"\b{int(time.time()) // 10**5}\d{{5}}", line))


def _next_character(character: str) -> str:
    """A hexadecimal digit stays one."""
    return {"9": "0", "f": "a", "F": "A", "z": "y", "Z": "Y"}.get(character) or chr(ord(character) + 1)


def spread(items: Sequence[_T], count: int) -> list[_T]:
    """Up to `count` items at even distances, from the last to the first. Lazy tests look at the first."""
    if len(items) <= count:
        return list(reversed(items))
    return [items[(len(items) - 1) * (count - 1 - n) // max(count - 1, 1) if n else -1] for n in range(count)]


def parsed(text: str) -> Any:
    """A JSON object or array, or None."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def rival_of(result: Result, answer: str) -> str | None:
    """For an answer that is a field of an input: another value of that column, from a row that does not tie."""
    for text in result.inputs:
        rows = [re.split(r"[,;|\s]+", line.strip()) for line in text.splitlines()] if answer in text else []
        for column in [row.index(answer) for row in rows if answer in row][:1]:
            rests = [(row[column], (*row[:column], *row[column + 1 :])) for row in rows if len(row) > column]
            own = {rest for value, rest in rests if value == answer and rest}
            tied = {value for value, rest in rests if rest in own}
            values = [value for value, _ in rests if value not in {answer, "", *tied}]
            return values[-1] if values and not NUMBER.fullmatch(answer) else None
    return None
