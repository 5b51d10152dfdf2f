"""Tells whether a description repeats an earlier one, or overlaps a benchmark."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from datasketch import MinHash, MinHashLSH

from drillyard.core.errors import DrillyardError
from drillyard.core.files import read_json, read_text

RUN_WORDS = 13
"""Sharing this many words in a row with a benchmark's task is overlap."""
_SHINGLE_WORDS = 3
_BANDS, _ROWS = 64, 2  # finds a pair of similarity 0.3 more than 99 times in 100; exact comparison follows
_NAMES = ("instruction.md", "task.json", "task.yaml")


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _runs(words: list[str], length: int) -> Iterator[str]:
    return (" ".join(words[start : start + length]) for start in range(max(1, len(words) - length + 1)))


class Novelty:
    def __init__(self, similarity: float) -> None:
        """`similarity` is the Jaccard index, over runs of three words, from which two texts count as one."""
        self._similarity = similarity
        self._index = MinHashLSH(num_perm=_BANDS * _ROWS, params=(_BANDS, _ROWS))
        self._blank = MinHash(num_perm=_BANDS * _ROWS, hashfunc=zlib.crc32)
        self._shingles: dict[str, frozenset[int]] = {}
        self._reserved: dict[str, str] = {}

    def _sketch(self, text: str) -> tuple[frozenset[int], MinHash]:
        shingles = [run.encode() for run in _runs(_words(text), _SHINGLE_WORDS)]
        sketch = self._blank.copy()
        sketch.update_batch(shingles)
        return frozenset(map(zlib.crc32, shingles)), sketch

    def add(self, name: str, text: str) -> None:
        if name not in self._shingles:
            self._shingles[name], sketch = self._sketch(text)
            self._index.insert(name, sketch)

    def remove(self, name: str) -> None:
        if self._shingles.pop(name, None) is not None:
            self._index.remove(name)

    def reserve(self, name: str, text: str) -> None:
        """Add a benchmark's task."""
        self.add(name, text)
        self._reserved |= dict.fromkeys(_runs(_words(text), RUN_WORDS), name)

    def objection(self, text: str) -> str | None:
        for run in _runs(_words(text), RUN_WORDS):
            if run in self._reserved:
                return f"It overlaps the benchmark task {self._reserved[run]}: both say {run!r}."
        shingles, sketch = self._sketch(text)
        for name in sorted(self._index.query(sketch)):
            shared = len(shingles & self._shingles[name])
            if (score := shared / (len(shingles) + len(self._shingles[name]) - shared)) >= self._similarity:
                return f"It is a near duplicate of {name} (similarity {score:.2f})."
        return None


def benchmark_texts(paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """The name and instruction of each task in Harbor, Endless Terminals or Terminal-Bench 1 folders."""
    for path in paths:
        found = False
        for folder, children, files in os.walk(path):
            if name := next((name for name in _NAMES if name in files), None):
                children.clear()
                found, file = True, Path(folder, name)
                about = read_json(file) if name == "task.json" else None
                yield folder, str(about.get("description", "")) if isinstance(about, dict) else read_text(file)
        if not found:
            raise DrillyardError(f"Found no {', '.join(_NAMES)} below {path}. Pass --avoid a benchmark's task folders.")
