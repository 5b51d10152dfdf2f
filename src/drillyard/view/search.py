"""Looks for words in all that a run's episodes said, saw and found. A search goes on where it last stopped."""

import json
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from drillyard.view.index import Index

_COLUMNS = "offset, task, attempt, phase, step, grp, result, reward, stop, turns, failures"
_PATIENCE_S = 0.7
_NOT_TEXT = ("tokens", "png", "role", "stop", "info", "seconds")


@dataclass(frozen=True)
class Found:
    rows: list[Any]
    count: int
    is_whole: bool
    """False while episodes remain to be searched."""


class Search:
    def __init__(self, index: Index, words: str) -> None:
        self._index, self._words = index, words.casefold()
        self._hits: set[int] = set()
        self._after, self._lock = -1, threading.Lock()

    def find(self, filters: Mapping[str, Any], limit: int) -> Found:
        """The first episodes that match, from the filter `after` on, and how many match in all."""
        whole = {name: value for name, value in filters.items() if name != "after"}
        if not self._words:
            [[count]] = self._index.query("count(*)", whole)
            return Found(self._index.query(_COLUMNS, filters, f"order by offset limit {limit}"), count, True)
        is_whole = self._go_on()
        rows = [row for row in self._index.query(_COLUMNS, filters, "order by offset") if row[0] in self._hits]
        return Found(rows[:limit], sum(row[0] in self._hits for row in self._index.query("offset", whole)), is_whole)

    def _go_on(self) -> bool:
        end = time.monotonic() + _PATIENCE_S
        with self._lock:
            while rows := self._index.query("offset, task", {"after": self._after}, "order by offset limit 500"):
                if time.monotonic() > end:
                    return False
                self._hits.update(offset for offset, task in rows if self._matches(offset, task))
                self._after = rows[-1][0]
        return True

    def _matches(self, offset: int, task: str) -> bool:
        if self._words in task.casefold():
            return True
        line = self._index.episode_line(offset)
        if b"\\u" not in line and json.dumps(self._words)[1:-1].encode() not in line.lower():
            return False  # most lines need not be parsed
        return any(self._words in text.casefold() for text in _texts(json.loads(line)["episode"]))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key not in _NOT_TEXT:
                yield from _texts(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
