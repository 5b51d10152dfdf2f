"""Wrong versions of a result that is made of lines."""

import re
from collections.abc import Iterator, Sequence

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.values import (
    COMMENT,
    LOOKED_AT,
    OPPOSITE,
    SETTING,
    TOKEN,
    Mutant,
    Result,
    rival_of,
    spread,
)

_SECTION = re.compile(r"\[[^\]]+\]\s*")
_MAX_LINES, _MAX_FIELDS = 5, 4


def _misplaced(lines: Sequence[str], index: int) -> Iterator[tuple[str, list[str]]]:
    """A setting's line is still there to be found, and sets nothing."""
    before, line, after = lines[:index], lines[index], lines[index + 1 :]
    yield f"has {line[:80]!r} only as a comment", [*before, f"# {line}", *after]
    if any(map(_SECTION.fullmatch, before)):
        yield f"has {line[:80]!r} in another section", [*before, *after, "[other]", line]


def of_lines(result: Result) -> Iterator[Mutant]:
    lines, old = result.text.removesuffix("\n").split("\n"), (result.old or "").split("\n")
    was_there = set(old)

    def text(changed: Sequence[str]) -> str:
        return "".join(f"{line}\n" for line in changed)

    data = [index for index, line in enumerate(lines) if not COMMENT.match(line)]
    new = [index for index in data if lines[index] not in was_there]
    kept = [index for index in data if lines[index] in was_there] if result.must_keep_the_rest or not new else []
    fixed: dict[int, list[re.Match[str]]] = {}
    for index in sorted(spread(new, LOOKED_AT) + spread(kept, LOOKED_AT)):
        tokens = spread(list(TOKEN.finditer(lines[index])), LOOKED_AT)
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
    for index in [index for index in fixed if result.old and index in new and SETTING.fullmatch(lines[index])][-1:]:
        yield from (Mutant(what, text(wrong), lines[index]) for what, wrong in _misplaced(lines, index))
    for index in [index for index in fixed if index in new and _ends_in_a_count(fixed[index][0])][-1:]:
        wrong = f"{lines[index]}000"  # a search for the right line finds it
        changed = [*lines[:index], wrong, *lines[index + 1 :]]
        yield Mutant(f"has {wrong[:80]!r} for {lines[index][:80]!r}", text(changed), lines[index])
    if re.search(r"(?i)\b(keep|preserve|leave)\b[^.]{0,40}\bcomments\b", result.said) and data:
        yield Mutant("has lost its comments", text([line for line in lines if not re.match(r"\s*[#;]", line)]))
    if not fixed:
        return
    last = lines[end := max(fixed)]
    if len(lines) == 1 and not result.is_free and (rival := rival_of(result, last.strip())):
        yield Mutant(f"has {rival[:80]!r} for {last[:80]!r}", text([rival]), last)
        if wording.NOTHING_MORE.search(result.said):
            yield Mutant(f"has the extra line {rival[:80]!r}", text([last, rival]), last)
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


def _ends_in_a_count(token: re.Match[str]) -> bool:
    return token.end() == len(token.string) and bool(re.fullmatch("[1-9][0-9]*", token[0]))


def _removed(result: Result, old: Sequence[str], lines: Sequence[str]) -> list[int]:
    """The old lines whose first word the instruction asks to remove, and which the result no longer has."""
    told = " ".join(re.findall(r"(?i)\b(?:remove|delete|drop) ((?:[^\s,]+ ?){1,4})", result.said))
    gone = set(TOKEN.findall(told)) - set(TOKEN.findall("\n".join(lines)))
    firsts = [None if COMMENT.match(line) else TOKEN.search(line) for line in old]
    return [index for index, first in enumerate(firsts) if first and first[0] in gone]


def _replaced(old: Sequence[str], lines: Sequence[str], new: Sequence[int]) -> list[tuple[int, str]]:
    """Each new line that gives a setting another value, with the line that it replaces."""
    kept = set(lines)
    gone = {setting[1]: setting for line in old if line not in kept and (setting := SETTING.fullmatch(line))}
    return [
        (index, was[0])
        for index in new
        if (setting := SETTING.fullmatch(lines[index])) and (was := gone.get(setting[1]))
        if not set(TOKEN.findall(was[2].casefold())) <= set(TOKEN.findall(setting[2].casefold()))  # a longer list
    ]


def _other_value(result: Result, token: re.Match[str], lines: Sequence[str], index: int) -> str:
    """In a last column of few values, such as `pass` and `fail`, another of them. A check of the form allows that."""
    if token[0].isalpha() and token[0] not in OPPOSITE and token.start() and token.end() == len(lines[index]):
        column = [match[0] for line in lines[1:] if (match := re.search(r"[^\W\d_]+$", line[-100:]))]
        if index and len(set(column)) < len(column) and (others := sorted(set(column) - {token[0]})):
            return others[0]
    return result.changed(token[0])


def _extra_lines(result: Result, lines: Sequence[str], last: str, first: re.Match[str]) -> Iterator[str]:
    """A new line of the same form, and where the result is a selection of lines, one that was to be left out."""
    own = set(lines)
    if (invented := last[: first.start()] + result.changed(first[0]) + last[first.end() :]) not in own:
        yield invented
    for source in (text.split("\n") for text in (result.old or "", *result.inputs)):
        if own <= set(source) and (rest := [line for line in source if line not in own and not COMMENT.match(line)]):
            yield rest[-1]
            return
