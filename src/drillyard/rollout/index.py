"""Finds tasks by sample id, and selects those that an index file lists."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from drillyard.core.errors import DrillyardError, suggest
from drillyard.core.files import parse_json, read_text
from drillyard.core.records import Task
from drillyard.core.world import Unreadable

MAX_INDEX_BYTES = 64 << 20
_KEYS = ("task_id", "index")


class Finder:
    """A sample id is a task's id, another name that AgentBench's tools have for it, or its position from 0."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._exact = {name: position for position, name in enumerate(ids)}
        self._canonical = {_canonical(name): position for position, name in enumerate(ids)}
        self._count = len(ids)

    def position(self, sample_id: str | int) -> int | None:
        if isinstance(sample_id, str):
            found = self._exact.get(sample_id, self._canonical.get(_canonical(sample_id)))
            if found is not None or not re.fullmatch(r"[0-9]{1,18}", sample_id):
                return found
        return int(sample_id) if 0 <= int(sample_id) < self._count else None


def _canonical(name: str) -> str:
    """One AgentBench problem has an id for each split that it is in."""
    return re.sub(r"^dev-001-(?=\d+$)", "dev-001-dev-", re.sub(r"^(train|eval)-(?=\d{3}-)", "std-", name))


def is_index(split: str) -> bool:
    return split.lower().endswith((".jsonl", ".json", ".txt")) or "/" in split


def select(found: Sequence[Task | Unreadable], index: Path) -> list[Task | Unreadable]:
    """The listed tasks, in the file's order, each once and under the id that the file gives it."""
    ids = [item.id for item in found]
    finder = Finder(ids)
    chosen: dict[int, str] = {}
    for place, wanted in _entries(index):
        if (position := finder.position(wanted)) is not None:
            renamed = isinstance(wanted, str) and not wanted.isdecimal()
            chosen.setdefault(position, str(wanted) if renamed else ids[position])
        elif matching := fnmatch.filter(ids, str(wanted)):
            for name in matching:
                chosen.setdefault(finder.position(name) or 0, name)
        else:
            hint = suggest(str(wanted)[:200], ids)
            hint = hint if len(hint) < 300 else f"There are {len(ids)}, from {ids[0]!r} on."
            raise DrillyardError(f"{index}, {place}: there is no task {wanted!r:.200}. {hint}")
    if not chosen:
        raise DrillyardError(f'{index} lists no task. Add lines like {{"index": "{ids[0]}"}}.')
    return [
        item.model_copy(update={"id": name}) if isinstance(item := found[position], Task) else replace(item, id=name)
        for position, name in chosen.items()
    ]


def _entries(index: Path) -> Iterator[tuple[str, str | int]]:
    for place, value in _values(index):
        if isinstance(value, dict):
            value = next((value[key] for key in _KEYS if value.get(key) is not None), None)
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise DrillyardError(f'{index}, {place}: expected an id or a position, as in {{"index": "ID"}}.')
        yield place, value.strip() if isinstance(value, str) else value


def _values(index: Path) -> Iterator[tuple[str, object]]:
    text = read_text(index, max_bytes=MAX_INDEX_BYTES)
    if text.lstrip().startswith("["):
        yield from ((f"entry {number}", value) for number, value in enumerate(parse_json(text, index), 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip().lstrip("\ufeff").removesuffix(",")  # files joined with `cat` keep each one's mark
        if line and not line.startswith(("#", "//")):
            yield f"line {number}", parse_json(line, index, first_line=number) if line[0] in '{["' else line
