"""Finds task folders, in Harbor's, Terminal-Bench's or Endless Terminals' layout, and reads each as Harbor's."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from drillyard.core.errors import DrillyardError
from drillyard.core.progress import log
from drillyard.core.records import Task
from drillyard.core.text import render
from drillyard.core.world import Unreadable, in_split
from drillyard.sandbox.file import File
from drillyard.worlds.terminal import endless, terminal_bench
from drillyard.worlds.terminal.files import STRAY, read_files
from drillyard.worlds.terminal.notes import unread_warnings
from drillyard.worlds.terminal.spec import COMPOSE, DEFINITION, DOCKERFILE, PROOF, TERMINAL_BENCH_CONFIG, Spec

MAX_DEPTH = 3
"""How far below the given path task folders are looked for."""

_HARBOR_MARKS = ("instruction.md", "task.toml", DOCKERFILE)
_HARBOR_PARTS = (*_HARBOR_MARKS, "trajectory.json", DEFINITION, COMPOSE, "tests", "solution", "steps", PROOF)


def load(path: Path, split: str | None) -> list[Task | Unreadable] | None:
    found: list[Task | Unreadable] = []
    warned: defaultdict[str, list[str]] = defaultdict(list)
    for name, folder in find(path):
        try:
            spec = Spec.from_files(_read_task(folder))
            found.append(spec.to_task(name, str(folder.resolve())))
        except (DrillyardError, OSError) as error:
            found.append(Unreadable(name, f"{folder}: {error}"))
            continue
        for warning in unread_warnings(spec):
            warned[warning].append(name)
    for warning, (first, *others) in warned.items():
        log.warning("%s%s: %s", first, f" and {len(others)} more" if others else "", warning)
    if not found:
        return None
    return in_split(found, split)


def find(path: Path, depth: int = MAX_DEPTH) -> Iterator[tuple[str, Path]]:
    """The id and folder of each task at or below `path`."""
    if _has(path, *_HARBOR_MARKS, TERMINAL_BENCH_CONFIG, *endless.MARKS):
        yield os.path.basename(os.path.abspath(path)), path
    elif depth and path.is_dir() and os.access(path, os.R_OK):
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child.name not in STRAY:
                yield from find(child, depth - 1)


def _has(folder: Path, *names: str) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def _read_task(folder: Path) -> dict[str, File]:
    is_harbors = _has(folder, "task.toml") or (_has(folder, "instruction.md") and not _has(folder, "run-tests.sh"))
    if _has(folder, TERMINAL_BENCH_CONFIG) and not (is_harbors or _has(folder, *endless.MARKS)):
        return terminal_bench.as_harbor(read_files(folder, terminal_bench.PARTS), read_files(folder, context=""))
    if _has(folder, *endless.MARKS) and not _has(folder, "instruction.md"):
        files = read_files(folder, endless.PARTS)
        return endless.as_harbor(files, read_files(folder, endless.copied(files)))
    return read_files(folder, _HARBOR_PARTS, context="environment")


def harbor_test_script() -> str:
    """A tests/test.sh with which Harbor gives the reward of test_final_state.py."""
    return render("drillyard.worlds.terminal", "test.sh") + "\n"
