"""Reads and writes task folders. A folder cannot bring in a file from outside itself."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from drillyard.core.errors import DrillyardError, TaskError
from drillyard.core.files import atomic_folder, decode
from drillyard.core.protocols import Unreadable
from drillyard.core.records import Task
from drillyard.core.text import render
from drillyard.envs.terminal import endless
from drillyard.envs.terminal.spec import DEFINITION, DOCKERFILE, Spec
from drillyard.sandbox.file import File

MAX_TASK_BYTES = 128 << 20
MAX_TASK_FILES = 10_000
MAX_DEPTH = 3
"""How far below the given path task folders are looked for."""

_PARTS = ("instruction.md", "task.toml", "environment", "tests", "solution")
_TEXTS = ("instruction.md", "task.toml", "task.json", "container.def", DOCKERFILE, DEFINITION)
_STRAY = {"__pycache__", "__MACOSX", ".DS_Store", "Thumbs.db", ".pytest_cache"}


def load(path: Path, split: str | None) -> list[Task | Unreadable] | None:
    found: list[Task | Unreadable] = []
    for name, folder in find(path):
        try:
            found.append(Spec.from_files(_read_task(folder)).to_task(name))
        except (DrillyardError, OSError) as error:
            found.append(Unreadable(name, f"{folder}: {error}"))
    if not found:
        return None
    return [item for item in found if not split or isinstance(item, Unreadable) or item.labels.get("split") == split]


def find(path: Path, depth: int = MAX_DEPTH) -> Iterator[tuple[str, Path]]:
    """The id and folder of each task at or below `path`."""
    if _has(path, "instruction.md", "task.toml", DOCKERFILE, *endless.MARKS):
        yield os.path.basename(os.path.abspath(path)), path
    elif depth and path.is_dir() and os.access(path, os.R_OK):
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child.name not in _STRAY:
                yield from find(child, depth - 1)


def _has(folder: Path, *names: str) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def _read_task(folder: Path) -> dict[str, File]:
    if _has(folder, "instruction.md") or not _has(folder, *endless.MARKS):
        return read_files(folder)
    files = read_files(folder, endless.PARTS)
    return endless.as_harbor(files, read_files(folder, endless.copied(files)))


def read_files(folder: Path, parts: tuple[str, ...] = _PARTS) -> dict[str, File]:
    """The named files and folders of a task. Scripts lose BOM and CRLF; data files stay as they are."""
    root = folder.resolve()
    pending = [root / part for part in parts if os.path.lexists(root / part)]
    files: dict[str, File] = {}
    size = entries = 0
    while pending:
        path = pending.pop()
        name = path.relative_to(root).as_posix()
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
            raise TaskError(f"{name} is a link to outside the task folder. Copy its target in.")
        if (entries := entries + 1) > MAX_TASK_FILES:
            raise TaskError(f"it has more than {MAX_TASK_FILES} files. Pack them into an archive.")
        if path.is_dir():
            pending += [child for child in path.iterdir() if child.name not in _STRAY and child.name[:2] != "._"]
            continue
        if not path.is_file():
            raise TaskError(f"{name} is not a regular file. Remove it.")
        status = path.stat()
        if (size := size + status.st_size) > MAX_TASK_BYTES:
            raise TaskError(
                f"it is larger than {MAX_TASK_BYTES >> 20} MiB. Have the Dockerfile make or fetch its data."
            )
        files[name] = File(_tidy(name, path.read_bytes()), 0o755 if status.st_mode & 0o100 else 0o644)
    return files


def _tidy(name: str, data: bytes) -> bytes:
    if name not in _TEXTS and not name.endswith((".sh", ".py")):
        return data
    try:
        return decode(data).encode()
    except UnicodeDecodeError:
        return data


def text_files(texts: Mapping[str, str]) -> dict[str, File]:
    return {path: File(text.encode(), 0o755 if path.endswith(".sh") else 0o644) for path, text in texts.items()}


def harbor_test_script() -> str:
    """A tests/test.sh with which Harbor gives the reward of test_final_state.py."""
    return render("drillyard.envs.terminal", "test.sh") + "\n"


def write_files(folder: Path, files: Mapping[str, File]) -> None:
    with atomic_folder(folder) as partial:
        for name, file in files.items():
            path = partial / name
            if not path.resolve().is_relative_to(partial.resolve()):
                raise TaskError(f"The file {name!r} would lie outside its task folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
            path.chmod(file.mode & 0o755)
