"""Reads a code base as git would list it, without running git, and tells its source files from its tests."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from drillyard.core.errors import DrillyardError
from drillyard.sandbox.file import File
from drillyard.worlds.terminal.files import STRAY

MAX_FILES, MAX_BYTES = 20_000, 64 << 20
"""Each task holds a copy of the code base."""
_MAX_CODE_BYTES = 512 << 10
_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|c|h|cc|cpp|hpp|java|kt|scala|cs|rb|php|p[lm]|t|lua|swift|(ba)?sh|awk)$")
_HISTORIES_AND_CACHES = re.compile(
    r"\.(git|hg|svn|jj|bzr|tox|nox|eggs|hypothesis|\w+_cache|coverage|env)|.*(\.py[co]|\.orig|\.rej|\.sw[po]|~)"
)
_TEST_FOLDER = re.compile(r"(?i)_*(unit|integration|e2e)?[-_]?(tests?|specs?|t|testing|testdata|fixtures)_*")
_TEST_FILE = re.compile(r"(?i:(^|[-_.])(tests?|specs?|conftest|selftest|runtests?)([-_.\d]))|Tests?\.|^Test[A-Z]")
_ASIDE_FOLDER = re.compile(
    r"(?i)\..*|docs?|examples?|demos?|bench(marks?)?|vendor|third[-_]?party|node_modules|dist|build|target|.*\.egg-info"
)
_ASIDE_FILE = re.compile(r"(setup|noxfile|sitecustomize|build)\.(py|rs)|.*\.(config|min|d)\.\w+|\..*")
Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


def read(root: Path) -> dict[str, File]:
    """All but histories, caches, `.env`, virtual environments, our own runs, and what git would ignore."""
    if not root.is_dir():
        raise DrillyardError(f"{root} is not a folder. Give --from-repo the root of a code base on this machine.")
    files, size = dict[str, File](), 0
    try:
        index = (root / ".git/index").read_bytes() if (root / ".git/index").is_file() else b""
        for path in _walk(root, root, (), index):
            status, name = path.lstat(), path.relative_to(root).as_posix()
            if (size := size + status.st_size) > MAX_BYTES or len(files) >= MAX_FILES:
                raise DrillyardError(
                    f"{root} has more than {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB, and each task holds a copy. "
                    "List data and build products in .gitignore, or give --from-repo one package of it."
                )
            if stat.S_ISLNK(status.st_mode):
                files[name] = File(os.fsencode(os.readlink(path)), stat.S_IFLNK | 0o777)
                if not path.resolve().is_relative_to(root.resolve()):
                    del files[name]
            elif stat.S_ISREG(status.st_mode):
                files[name] = File(path.read_bytes(), 0o755 if status.st_mode & 0o100 else 0o644)
    except (OSError, RuntimeError) as error:
        raise DrillyardError(
            f"Cannot read the code base: {error}. Mend that, or list the path in .gitignore."
        ) from None
    return files


def _walk(root: Path, folder: Path, rules: Rules, index: bytes) -> Iterator[Path]:
    if (folder / ".gitignore").is_file():
        lines = (folder / ".gitignore").read_text("utf-8-sig", "replace").splitlines()
        rules = (*rules, (folder, GitIgnoreSpec.from_lines(lines)))
    for path in sorted(folder.iterdir()):
        ending = "/" if path.is_dir() and not path.is_symlink() else ""
        verdicts = (spec.check_file(f"{path.relative_to(top)}{ending}").include for top, spec in reversed(rules))
        is_ignored = next((verdict for verdict in verdicts if verdict is not None), False)
        if path.name in STRAY or _HISTORIES_AND_CACHES.fullmatch(path.name):
            continue
        if is_ignored and not _is_tracked(os.fsencode(path.relative_to(root)) + (b"/" if ending else b"\0"), index):
            continue
        if not ending:
            yield path
        elif not any((path / mark).exists() for mark in ("pyvenv.cfg", "generation.jsonl", "episodes.jsonl")):
            yield from _walk(root, path, rules, index)


def _is_tracked(name: bytes, index: bytes) -> bool:
    """In git's index, a path follows two bytes of flags that end with its length."""
    for found in re.finditer(re.escape(name), index):
        length = index.find(b"\0", found.start()) - found.start()
        if int.from_bytes(index[found.start() - 2 : found.start()]) & 0xFFF == length:
            return True
    return False


def code_of(files: Mapping[str, File], test_command: str) -> tuple[dict[str, str], dict[str, str]]:
    """The text of the source files, which a task's agent may change, and that of the tests, each by its path."""
    sources, tests = dict[str, str](), dict[str, str]()
    named = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", test_command)}
    for name, file in files.items():
        *folders, last = PurePosixPath(name).parts
        if stat.S_ISLNK(file.mode) or file.size > _MAX_CODE_BYTES or not _CODE.search(last) or "\n" in name:
            continue
        try:
            text = file.data.decode()
        except UnicodeDecodeError:
            continue
        if any(map(_ASIDE_FOLDER.fullmatch, folders)) or _ASIDE_FILE.fullmatch(last):
            continue
        is_test = any(map(_TEST_FOLDER.fullmatch, folders)) or _TEST_FILE.search(last) or name in named
        (tests if is_test or last.endswith(".t") else sources)[name] = text
    return sources, tests
