"""Reads and writes Harbor task folders. A folder cannot bring in a file from outside itself."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from drillyard.core.errors import TaskError
from drillyard.core.files import atomic_folder, decode
from drillyard.core.protocols import Unreadable
from drillyard.core.records import Task
from drillyard.envs.terminal.spec import DOCKERFILE, Spec
from drillyard.sandbox.interface import File

MAX_TASK_BYTES = 128 << 20
MAX_TASK_FILES = 10_000
MAX_DEPTH = 3
"""How far below the given path task folders are looked for."""

_PARTS = ("instruction.md", "task.toml", "environment", "tests", "solution")
_STRAY = {"__pycache__", "__MACOSX", ".DS_Store", "Thumbs.db", ".pytest_cache"}


def load(path: Path, split: str | None) -> list[Task | Unreadable] | None:
    found: list[Task | Unreadable] = []
    for folder in _task_folders(path, MAX_DEPTH):
        name = os.path.basename(os.path.abspath(folder))
        try:
            found.append(Spec.from_files(read_files(folder)).to_task(name))
        except (TaskError, OSError) as error:
            found.append(Unreadable(name, f"{folder}: {error}"))
    if not found:
        return None
    return [item for item in found if not split or isinstance(item, Unreadable) or item.labels.get("split") == split]


def _task_folders(path: Path, depth: int) -> Iterator[Path]:
    if any(os.path.exists(path / name) for name in ("instruction.md", "task.toml", DOCKERFILE)):
        yield path
    elif depth and path.is_dir() and os.access(path, os.R_OK):
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child.name not in _STRAY:
                yield from _task_folders(child, depth - 1)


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
    if "/" in name and name != DOCKERFILE and not name.endswith((".sh", ".py")):
        return data
    try:
        return decode(data).encode()
    except UnicodeDecodeError:
        return data


def write_files(folder: Path, files: Mapping[str, File]) -> None:
    with atomic_folder(folder) as partial:
        for name, file in files.items():
            path = partial / name
            if not path.resolve().is_relative_to(partial.resolve()):
                raise TaskError(f"The file {name!r} would lie outside its task folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
            path.chmod(file.mode & 0o755)
