"""Versions of some SQL that each lack one thing that the instruction names."""

import re
from collections.abc import Iterator

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.wording import has_word

SQLITE = b"SQLite format 3"
_CONDITION = re.compile(
    r"(?i)\b(?:WHERE|HAVING|AND)\s+([\w.]+(?:\([\w.*]+\))?\s*(?:[<>!]?=|<>|[<>]|LIKE\b)\s*('[^']+'|\d+(?:\.\d+)?\b))"
)
_LAST_ORDER = re.compile(r"(?is).*\bORDER BY [\w.]+( DESC\b| ASC\b|(?![\w.(]))")
_CONSTRAINTS = {
    r"\bunique": r" unique(?= index|\s*[,)]| not null)",
    r"\bnot null": r"(?<!\bis) not null",
    r"\bforeign key|\breferenc": r"(?<!\)) references \w+ ?\(\w+\)",
    r"\bdefault": r" default (?:'[^']*'|\w+)",
    r"\bprimary key": r" primary key(?=\s*[,)])",
}
"""The instruction's words for each, and its SQL."""
Versions = Iterator[tuple[str, str]]
"""What is wrong, to follow the file's name, and the program's text."""


def of_a_query(source: str, instruction: str) -> Versions:
    if wording.ORDERED.search(instruction) and (order := _LAST_ORDER.match(source)):
        opposite = " ASC" if order[1].upper() == " DESC" else " DESC"
        yield "sorts the other way", source[: order.start(1)] + opposite + source[order.end(1) :]
    yield from _without_a_condition(source, instruction)


def _without_a_condition(source: str, instruction: str) -> Versions:
    """For each test in a query's WHERE or HAVING against a value that the instruction gives."""
    for test in _CONDITION.finditer(source):
        is_comment = "--" in source[: test.start()].rpartition("\n")[2]
        if not is_comment and (value := test[2].strip("'%")) and has_word(instruction, value):
            text = f"{source[: test.start(1)]}(1 = 1 OR {test[1]}){source[test.end() :]}"
            yield f"ignores the condition {test[1][:80]!r}", text


def of_a_solution(script: str, instruction: str) -> Versions:
    """For a solution that changes a database, whose file cannot show which of its parts were asked for."""
    if re.search(r"(?i)\b(?:create|alter) (?:unique )?(?:table|index)\b", script):
        for cue, clause in _CONSTRAINTS.items():
            if re.search(cue, instruction, re.IGNORECASE) and (found := re.search(clause, script, re.IGNORECASE)):
                yield f"lacks {found[0].strip()!r}", re.sub(clause, "", script, flags=re.IGNORECASE)
    if re.search(r"(?i)\b(?:create (?:view|trigger)|update \w+ set|delete from)\b", script):
        yield from _without_a_condition(script, instruction)
