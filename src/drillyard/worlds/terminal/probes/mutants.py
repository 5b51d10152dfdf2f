"""Wrong versions of a text or JSON result. Each changes only what the instruction, or the task's data, has fixed."""

import copy
import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.wording import has_word

_T = TypeVar("_T")
_TOKEN = re.compile(r"(?<![\w.])[0-9]{1,99}\.[0-9]{1,99}(?!\.?\d)|[^\W_]+")
_NUMBER = re.compile(r"[0-9]{1,99}(\.[0-9]+)|[0-9]{1,15}")
_DOTTED = re.compile(r"(?<!\d)\d{1,9}(?:\.\d{1,9}){2,3}")  # a version or an address is one value
_COMMENT = re.compile(r"\s*(?:#|;|//|<!--|$)")
_SETTING = re.compile(r"""\s*([A-Za-z][\w.-]*)(?:\s*[=:]\s*|\s+)["']?([^\s"';]+)["']?;?\s*""")
_PROSE = re.compile(r"[A-Za-z]+(?:,? [A-Za-z]+){4,}")
_SAMPLING = re.compile(r"(?i)\b(?:examples?|samples?|ties?|tied)\b")
_PAIRS = (("true", "false"), ("yes", "no"), ("on", "off"), ("True", "False"), ("enabled", "disabled"))
_OPPOSITE = {one: other for pair in _PAIRS for one, other in (pair, pair[::-1])}
_MAX_LINES, _MAX_FIELDS, _MAX_KEYS, _LOOKED_AT, _MAX_JSON_DEPTH = 5, 4, 8, 40, 30
_Path = tuple[str | int, ...]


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
        return set(map(_stem, _TOKEN.findall("\n".join([self.said, self.old or "", *self.inputs, *self.paths]))))

    @cached_property
    def _given_text(self) -> str:
        return " ".join(" ".join([self.said, self.old or "", *self.inputs]).casefold().split())

    def _is_dictated(self, token: str, line: str) -> bool:
        """For the value of a setting such as `User=web`, where the instruction says "the user web"."""
        if not (setting := _SETTING.fullmatch(line)) or not has_word(setting[2], token):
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
        is_number = bool(_NUMBER.fullmatch(token))
        if not is_number and (wording.MENTION.search(self.said) or self._is_own_prose(line)):
            return False
        token = next((whole for whole in _DOTTED.findall(line) if token in whole.split(".")), token)
        is_typed = has_word(self.solution, token)
        words = [word for word in _TOKEN.findall(line) if word[0].isalpha()]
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
        if not (number := _NUMBER.fullmatch(token)):
            at = digit.start() if (digit := re.search("[0-9]", token)) else len(token) - 1
            return _OPPOSITE.get(token) or token[:at] + _next_character(token[at]) + token[at + 1 :]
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
        return bool(wording.ORDERED.search(self.said)) and not wording.ANY_ORDER.search(self.said)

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


def mutants(result: Result) -> list[Mutant]:
    if result.text.startswith("-----BEGIN "):
        return []  # a key or a certificate is new each time, and its lines mean nothing apart
    value = parsed(result.text)
    found = _of_lines(result) if value is None else _of_json(result, value)
    return list({mutant.text: mutant for mutant in found if mutant.text not in (result.text, "")}.values())


def _of_lines(result: Result) -> Iterator[Mutant]:
    lines, old = result.text.removesuffix("\n").split("\n"), (result.old or "").split("\n")
    was_there = set(old)

    def text(changed: Sequence[str]) -> str:
        return "".join(f"{line}\n" for line in changed)

    data = [index for index, line in enumerate(lines) if not _COMMENT.match(line)]
    new = [index for index in data if lines[index] not in was_there]
    kept = [index for index in data if lines[index] in was_there] if result.must_keep_the_rest or not new else []
    fixed: dict[int, list[re.Match[str]]] = {}
    for index in sorted(spread(new, _LOOKED_AT) + spread(kept, _LOOKED_AT)):
        tokens = spread(list(_TOKEN.finditer(lines[index])), _LOOKED_AT)
        if tokens := [token for token in tokens if index in kept or result.is_fixed(token[0], lines[index])]:
            fixed[index] = tokens
    chosen = spread([index for index in fixed if index in new], _MAX_LINES)
    chosen += spread([index for index in fixed if index not in new], 3 if new else _MAX_LINES)
    for place, index in enumerate(chosen):
        line = lines[index]
        is_labelled = _other_value(result, end_of := fixed[index][0], lines, index) != result.changed(end_of[0])
        ranked = sorted(fixed[index], key=lambda token: (token[0][0].isdigit(), token.start()))  # a number wins
        fields = {len(re.findall(r"[,\t|;]|\s+", line[: token.start()])): token for token in ranked}
        for token in (
            ([end_of] if is_labelled else ranked[-1:])
            if place
            else spread([fields[n] for n in sorted(fields)], _MAX_FIELDS)
        ):
            wrong = line[: token.start()] + _other_value(result, token, lines, index) + line[token.end() :]
            yield Mutant(
                f"has {wrong[:80]!r} for {line[:80]!r}", text([*lines[:index], wrong, *lines[index + 1 :]]), line
            )
    if result.old and new and len(new) < len(data):
        yield Mutant("has lost all the lines that were to stay", text([lines[index] for index in new]))
    for index in spread(_removed(result, old, lines), 2) if new else ():
        yield Mutant(f"still has the line {old[index][:80]!r}", text([*lines[:index], old[index], *lines[index:]]))
    for index, was in spread(_replaced(old, lines, [index for index in fixed if index in new]), 2):
        # The old line goes on both sides, so it wins whether the first or the last of a setting counts.
        around = [*lines[:index], was, lines[index], was, *lines[index + 1 :]]
        yield Mutant(f"still has {was[:80]!r} before and after {lines[index][:80]!r}", text(around), lines[index])
    if re.search(r"(?i)\b(keep|preserve|leave)\b[^.]{0,40}\bcomments\b", result.said) and data:
        yield Mutant("has lost its comments", text([line for line in lines if not re.match(r"\s*[#;]", line)]))
    if not fixed:
        return
    last = lines[end := max(fixed)]
    if len(lines) == 1 and not result.is_free and (rival := _rival(result, last.strip())):
        yield Mutant(f"has {rival[:80]!r} for {last[:80]!r}", text([rival]), last)
    if lines.count(last) == 1:
        yield Mutant(f"lacks the line {last[:80]!r}", text(lines[:end] + lines[end + 1 :]))
    if result.takes_no_more:
        for extra in _extra_lines(result, lines, last, fixed[end][-1]):
            yield Mutant(f"has the extra line {extra[:80]!r}", text([*lines, extra]), last)
    if len(data) > 1 and wording.ONCE_EACH.search(result.said) and len(set(lines)) == len(lines):
        yield Mutant(f"has the line {last[:80]!r} twice", text([*lines[:end], last, *lines[end:]]))
    if len(data) > 1 and result.is_ordered and not result.is_free:
        head = 1 if len(lines) > 2 else 0  # it may be a header
        yield Mutant("is in the wrong order", text(lines[:head] + lines[head:][::-1]), result.text)


def _removed(result: Result, old: Sequence[str], lines: Sequence[str]) -> list[int]:
    """The old lines whose first word the instruction asks to remove, and which the result no longer has."""
    told = " ".join(re.findall(r"(?i)\b(?:remove|delete|drop) ((?:[^\s,]+ ?){1,4})", result.said))
    gone = set(_TOKEN.findall(told)) - set(_TOKEN.findall("\n".join(lines)))
    firsts = [None if _COMMENT.match(line) else _TOKEN.search(line) for line in old]
    return [index for index, first in enumerate(firsts) if first and first[0] in gone]


def _replaced(old: Sequence[str], lines: Sequence[str], new: Sequence[int]) -> list[tuple[int, str]]:
    """Each new line that gives a setting another value, with the line that it replaces."""
    kept = set(lines)
    gone = {setting[1]: setting for line in old if line not in kept and (setting := _SETTING.fullmatch(line))}
    return [
        (index, was[0])
        for index in new
        if (setting := _SETTING.fullmatch(lines[index])) and (was := gone.get(setting[1]))
        if not set(_TOKEN.findall(was[2].casefold())) <= set(_TOKEN.findall(setting[2].casefold()))  # a longer list
    ]


def _other_value(result: Result, token: re.Match[str], lines: Sequence[str], index: int) -> str:
    """In a last column of few values, such as `pass` and `fail`, another of them. A check of the form allows that."""
    if token[0].isalpha() and token[0] not in _OPPOSITE and token.start() and token.end() == len(lines[index]):
        column = [match[0] for line in lines[1:] if (match := re.search(r"[^\W\d_]+$", line[-100:]))]
        if index and len(set(column)) < len(column) and (others := sorted(set(column) - {token[0]})):
            return others[0]
    return result.changed(token[0])


def _rival(result: Result, answer: str) -> str | None:
    """For an answer that is a field of an input: another value of that column, from a row that does not tie."""
    for text in result.inputs:
        rows = [re.split(r"[,;|\s]+", line.strip()) for line in text.splitlines()] if answer in text else []
        for column in [row.index(answer) for row in rows if answer in row][:1]:
            rests = [(row[column], (*row[:column], *row[column + 1 :])) for row in rows if len(row) > column]
            own = {rest for value, rest in rests if value == answer and rest}
            tied = {value for value, rest in rests if rest in own}
            values = [value for value, _ in rests if value not in {answer, "", *tied}]
            return values[-1] if values and not _NUMBER.fullmatch(answer) else None
    return None


def _extra_lines(result: Result, lines: Sequence[str], last: str, first: re.Match[str]) -> Iterator[str]:
    """A new line of the same form, and where the result is a selection of lines, one that was to be left out."""
    own = set(lines)
    if (invented := last[: first.start()] + result.changed(first[0]) + last[first.end() :]) not in own:
        yield invented
    for source in (text.split("\n") for text in (result.old or "", *result.inputs)):
        if own <= set(source) and (rest := [line for line in source if line not in own and not _COMMENT.match(line)]):
            yield rest[-1]
            return


def _places(value: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    yield path, value
    if isinstance(value, dict | list) and len(path) < _MAX_JSON_DEPTH:
        for key in spread(list(value) if isinstance(value, dict) else range(len(value)), _LOOKED_AT)[::-1]:
            yield from _places(value[key], (*path, key))


def _edited(value: Any, path: _Path, new: Any) -> str:
    inner: Any
    top = inner = [copy.deepcopy(value)]
    *route, key = (0, *path)
    for step in route:
        inner = inner[step]
    inner[key] = new
    return _dumped(top[0]) + "\n"


def _dumped(value: Any) -> str:
    """A lone surrogate, which no UTF-8 file can hold, stays an escape."""
    return json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _of_json(result: Result, value: Any) -> Iterator[Mutant]:
    old, places = dict(_places(parsed(result.old or ""))), dict(_places(value))
    alike: dict[_Path, list[tuple[_Path, Any]]] = {}
    for path, leaf in places.items():
        tokens = [] if isinstance(leaf, dict | list | None) else list(_TOKEN.finditer(shown := _shown(leaf)))
        if not tokens:
            continue
        token = max(tokens[::-1], key=lambda token: token[0][0].isdigit())
        key = next((step for step in path[::-1] if isinstance(step, str)), "")
        if result.must_keep_the_rest if old.get(path) == leaf else result.is_fixed(token[0], f"{key} {shown}"):
            wrong = shown[: token.start()] + result.changed(token[0]) + shown[token.end() :]
            shape = tuple(step if isinstance(step, str) else 0 for step in path)
            alike.setdefault(shape, []).append((path, wrong if isinstance(leaf, str) else parsed(f"[{wrong}]")))
            is_singled_out = isinstance(leaf, str) and shape == path and path not in old
            if is_singled_out and not _SAMPLING.search(result.said) and (rival := _rival(result, leaf)):
                alike[shape].append((path, rival))  # a check against the known values lets this through
    picked = [pair for group in spread(list(alike.values()), _MAX_KEYS) for pair in spread(group, 2)]
    for path, wrong in picked[: _MAX_KEYS + 2]:
        if wrong:
            new, where = wrong if isinstance(wrong, str) else wrong[0], ".".join(map(str, path))
            was = _dumped(places[path])
            what = f"has {_dumped(new)[:80]} for {was[:80]} at {_dumped(where)[1:-1][:80]}"
            yield Mutant(what, _edited(value, path, new), was if was in result.text else result.text)
    if isinstance(value, dict) and isinstance(before := old[()], dict):
        edits = {key: inner for key, inner in value.items() if before.get(key) != inner}
        if edits and len(edits) < len(value):
            yield Mutant("has lost all the keys that were to stay", _edited(value, (), edits))
    lists = [path for path, inner in places.items() if isinstance(inner, list) and inner != old.get(path)]
    lists = [path for path in lists if any(leaf[: len(path)] == path for leaf, _ in picked)]
    for path in sorted(lists, key=lambda path: -len(places[path]))[:1]:
        items = places[path]
        yield Mutant("lacks the last item of a list", _edited(value, path, items[:-1]))
        if result.takes_no_more and isinstance(items[-1], str) and items[-1]:
            yield Mutant("has an extra item in a list", _edited(value, path, [*items, result.changed(items[-1])]))
        if result.is_ordered and items != items[::-1]:
            yield Mutant("has a list in the wrong order", _edited(value, path, items[::-1]), result.text)


def _shown(leaf: object) -> str:
    return leaf if isinstance(leaf, str) else json.dumps(leaf)


def means_the_same(one: str, other: str, said: str) -> bool:
    """Whether two results differ in no more than their layout, or in what the instruction leaves open."""
    is_ordered = bool(wording.ORDERED.search(said)) and not wording.ANY_ORDER.search(said)

    def tokens(text: str) -> list[str]:
        value = parsed(text)
        if isinstance(value, list):
            rows = [json.dumps(item, sort_keys=True) for item in value]
        else:
            rows = text.splitlines() if value is None else [json.dumps(value, sort_keys=True)]
        split = [re.findall(rf"{_TOKEN.pattern}|[^\s\"']", row) for row in rows if not _COMMENT.match(row)]
        return [token for row in (split if is_ordered else sorted(split)) for token in row]

    def agree(a: str, b: str) -> bool:
        if _NUMBER.fullmatch(a) and _NUMBER.fullmatch(b):
            return abs(float(a) - float(b)) <= 2 * wording.tolerance(said, float(a))
        return a == b

    ours, theirs = tokens(one), tokens(other)
    return len(ours) == len(theirs) and all(map(agree, ours, theirs))
