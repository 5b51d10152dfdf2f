"""Reads and writes the files of a task folder. A folder cannot bring in a file from outside itself."""

import os
import posixpath
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from drillyard.core.errors import TaskError
from drillyard.core.files import atomic_folder, decode
from drillyard.sandbox.file import File, OnDisk

MAX_TASK_FILES = 200_000
MAX_TEXT_BYTES = 16 << 20
HELD_BYTES = 128 << 10
"""A task of up to this size is held in memory. Of a larger one, only the files that we read ourselves are."""
STRAY = {"__pycache__", "__MACOSX", ".DS_Store", "Thumbs.db", ".pytest_cache"}

_DESCRIPTIONS = {
    *("instruction.md", "task.toml", "task.json", "task.yaml", "solution.yaml"),
    *("Dockerfile", "container.def", "docker-compose.yaml"),
}
_SCRIPTS = {"test.sh", "run-tests.sh", "solve.sh", "solution.sh", "test_initial_state.py", "test_final_state.py"}
_IGNORE_FILE = ".harborignore"
_Found = dict[str, tuple[Path, os.stat_result]]


def read_files(folder: Path, parts: Iterable[str] = (), *, context: str | None = None) -> dict[str, File]:
    """The named files and folders of a task, by their path within it.

    `parts` are read as their author meant them: links are followed, stray files are left out, and scripts saved on
    Windows are mended. The folder `context` is read exactly as it lies, as Docker would be sent it.
    """
    root = folder.resolve()
    exact = _limited(_exactly(root, root / context)) if context is not None else {}
    meant = _limited(_as_meant(root, parts))
    small = sum(status.st_size for _, status in (exact | meant).values() if not stat.S_ISDIR(status.st_mode))
    hold = small <= HELD_BYTES
    files = {name: _read(path, status, hold) for name, (path, status) in exact.items()}
    for name, (path, status) in meant.items():
        is_text = posixpath.basename(name) in _DESCRIPTIONS | _SCRIPTS
        if is_text and status.st_size > MAX_TEXT_BYTES:
            raise TaskError(f"{name} is larger than {MAX_TEXT_BYTES >> 20} MiB. Move its data into other files.")
        file = _read(path, status, hold or is_text)
        files[name] = File(file.content, stat.S_IFMT(file.mode) | (0o755 if status.st_mode & 0o100 else 0o644))
    return files | _mended({name: files[name] for name in meant})


def _limited(found: Iterator[tuple[str, Path, os.stat_result]]) -> _Found:
    entries: _Found = {}
    for name, path, status in found:
        if len(entries) >= MAX_TASK_FILES:
            raise TaskError(f"it has more than {MAX_TASK_FILES} files. Pack them into an archive.")
        if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            raise TaskError(f"{name} is not a regular file. Remove it.")
        entries[name] = path, status
    return entries


def _within(root: Path, path: Path) -> Path:
    if not (real := Path(os.path.realpath(path))).is_relative_to(root):
        raise TaskError(f"{path.relative_to(root)} is a link to outside the task folder. Copy its target in.")
    return real


def _exactly(root: Path, top: Path) -> Iterator[tuple[str, Path, os.stat_result]]:
    """A folder has an entry of its own only where its files do not imply it."""
    pending = list(top.iterdir()) if _within(root, top).is_dir() else []
    while pending:
        status = (path := pending.pop()).lstat()
        children = list(path.iterdir()) if stat.S_ISDIR(status.st_mode) else []
        pending += children
        if not children or status.st_mode & 0o1777 != 0o755:
            yield path.relative_to(root).as_posix(), path, status


def _as_meant(root: Path, parts: Iterable[str]) -> Iterator[tuple[str, Path, os.stat_result]]:
    rules: tuple[tuple[Path, GitIgnoreSpec], ...] = ()
    pending = [(part, root / part, rules, frozenset[Path]()) for part in parts if os.path.lexists(root / part)]
    while pending:
        name, real, rules, above = pending.pop()
        if rules and _is_ignored(root / name, rules):
            continue
        if real.is_symlink() or (not above and ("/" in name or name == "..")):  # any other lies where its folder does
            real = _within(root, root / name)
        if real in above or not real.exists():
            raise TaskError(f"{name} is a link that leads nowhere, or in a circle. Remove it.")
        if not stat.S_ISDIR((status := real.stat()).st_mode):
            yield name, real, status
            continue
        children = os.listdir(real)
        if "/" in name and not children:
            yield name, real, status
        if (
            _IGNORE_FILE in children
            and {"tests", "solution"} & set(name.split("/"))
            and (real / _IGNORE_FILE).is_file()
        ):
            lines = _within(root, root / name / _IGNORE_FILE).read_text("utf-8-sig", "replace").splitlines()
            rules = (*rules, (root / name, GitIgnoreSpec.from_lines(lines)))
        kept = (child for child in children if child not in STRAY and child[:2] != "._")
        pending += [(f"{name}/{child}", real / child, rules, above | {real}) for child in kept]


def _is_ignored(path: Path, rules: tuple[tuple[Path, GitIgnoreSpec], ...]) -> bool:
    """As in git, the nearest rule that matches a path decides."""
    ending = "/" if rules and path.is_dir() else ""
    verdicts = (spec.check_file(f"{path.relative_to(base)}{ending}").include for base, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _read(path: Path, status: os.stat_result, hold: bool) -> File:
    if stat.S_ISLNK(status.st_mode):
        return File(os.fsencode(os.readlink(path)), stat.S_IFLNK | 0o777)
    if stat.S_ISDIR(status.st_mode):
        return File(b"", stat.S_IFDIR | status.st_mode & 0o1777)
    return File(path.read_bytes() if hold else OnDisk.of(path), stat.S_IMODE(status.st_mode))


def _mended(files: Mapping[str, File]) -> dict[str, File]:
    """Removes BOM and CRLF. Beside a script that was saved cleanly, another one with them may be a test's data."""
    mended = {name: _mend(file) for name, file in files.items() if posixpath.basename(name) in _DESCRIPTIONS | _SCRIPTS}
    windows = {PurePosixPath(n).parent for n in mended if mended[n] != files[n] and posixpath.basename(n) in _SCRIPTS}
    for name, file in files.items() if windows else ():
        if name.endswith((".sh", ".py")) and file.size <= MAX_TEXT_BYTES and windows & set(PurePosixPath(name).parents):
            mended[name] = _mend(file)
    return mended


def _mend(file: File) -> File:
    try:
        return File(decode(file.data).encode(), file.mode)
    except UnicodeDecodeError:
        return file


def text_files(texts: Mapping[str, str]) -> dict[str, File]:
    return {path: File(text.encode(), 0o755 if path.endswith(".sh") else 0o644) for path, text in texts.items()}


def write_files(folder: Path, files: Mapping[str, File]) -> None:
    with atomic_folder(folder) as partial:
        for name, file in sorted(files.items(), reverse=True):  # a folder's mode is set once it is filled
            path = partial / name
            if not path.resolve().is_relative_to(partial.resolve()):
                raise TaskError(f"The file {name!r} would lie outside its task folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(file.mode):
                path.symlink_to(os.fsdecode(file.data))
                continue
            if stat.S_ISDIR(file.mode):
                path.mkdir(exist_ok=True)
            else:
                with file.open() as source, path.open("wb") as target:
                    shutil.copyfileobj(source, target)
            path.chmod(file.mode & 0o1777)
