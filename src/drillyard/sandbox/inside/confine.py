"""Keeps the agent's programs, when a Python test starts them, from the reward folder, the tests' code and the grader.

A verifier's Python loads this through `lookup.py`, so it keeps to what old versions have. Landlock does the work. It
binds a thread and what that thread starts, so each such program is started from a thread of its own.

Landlock can close a folder only by also forbidding new entries in those above it. A command that may need one, or that
is the verifier's own, is therefore left free. `check` tries a forgery, and reports the tasks where that matters.
"""

from __future__ import annotations

import ctypes
import os
import re
import struct
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_DUMPABLE, _SET_NO_NEW_PRIVS = 4, 38
_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_FOLDER_CHANGES = sum(1 << bit for bit in range(4, 13))
_OF_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE
_ALL = _OF_FILES | _FOLDER_CHANGES | _REFER
_FIRST_WITH_TRUNCATE = 3
_TEST_CODE = re.compile(r"(test.*|.*_test|conftest|run-tests)\.(py|sh)$|__pycache__$")
_TRUSTED = ("/usr/", "/bin/", "/sbin/", "/tests/", "/.grader/", "/.verifier/")
_RUNS_FILES = re.compile(r"(python[\d.]*|(ba|da|z)?sh|node|perl|ruby|php|java|lua|Rscript|source|env|timeout|uv)$")
_RUNS_FOLDERS = ("make", "npm", "npx", "yarn", "cargo", "go", "mvn", "gradle", "pytest")
_libc = ctypes.CDLL(None, use_errno=True)


def _call(number: int, *args: int | bytes | None) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (number, *args)))
    if result < 0:
        raise OSError(ctypes.get_errno(), "Landlock")
    return result


def _runs_agents_code(words: list[str], folder: str) -> bool:
    names = [os.path.basename(word) for word in words]
    is_interpreted = any(map(_RUNS_FILES.match, names))
    for word in words:
        path = os.path.realpath(os.path.join(folder, word))
        if os.path.isfile(path) and not path.startswith(_TRUSTED) and (is_interpreted or os.access(path, os.X_OK)):
            return True
    return any(name in _RUNS_FOLDERS for name in names) or (is_interpreted and ("-m" in words or "import" in words))


def _may_need_more(paths: list[str], folder: str) -> bool:
    """Whether it may have to make an entry in /, /logs or /tests, or is meant to use what would be closed."""
    for path in paths:
        top, _, rest = os.path.normpath(path).lstrip("/").partition("/")
        below = rest.partition("/")[0]
        if top == "tests" and (not below or _TEST_CODE.match(below) or not os.path.exists(f"/tests/{below}")):
            return True
        if top == "logs" and (below == "verifier" or not os.path.isdir(f"/logs/{below or 'verifier'}")):
            return True
        if top and not os.path.isdir(f"/{top}"):
            return True
    return folder in ("/", "/logs") or f"{folder}/".startswith("/tests/")


def _restrict(named: list[str]) -> None:
    allowed = {f"/{name}": _ALL for name in os.listdir("/") if name not in ("logs", "tests")}
    allowed["/.grader"] = _READ_FILE
    allowed.update({f"/logs/{name}": _ALL for name in os.listdir("/logs") if name != "verifier"})
    for name in os.listdir("/tests"):
        path = f"/tests/{name}"
        if not _TEST_CODE.match(name):
            allowed[path] = _ALL if any(f"{other}/".startswith(f"{path}/") for other in named) else _READ_FILE
    ruleset = _call(_CREATE_RULESET, struct.pack("Q", _ALL), 8, 0)
    try:
        for path, rights in allowed.items():
            if not os.path.islink(path):  # the agent may have pointed it at what is to be closed
                with suppress(FileNotFoundError):
                    entry = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                    fitting = rights if os.path.isdir(path) else rights & _OF_FILES
                    _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", fitting, entry), 0)
                    os.close(entry)
        for option, value in ((_SET_DUMPABLE, 0), (_SET_NO_NEW_PRIVS, 1)):
            _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _start(start: Callable[[], Any], command: Any, cwd: Any, told: list[str]) -> Any:
    parts = command if isinstance(command, (list, tuple)) else [command]
    words = re.findall(r"[^\s;|&<>()'\"=,]+", " ".join(map(os.fsdecode, parts)))[:200]
    try:
        folder = os.path.abspath(os.fsdecode(cwd or "."))
    except FileNotFoundError:  # a test has removed the folder that it stands in, which stops no program
        folder = "/dev/null"
    named = [word for word in words if word.startswith("/")]
    # A path that is missing on purpose, as in a test of error handling, is no reason to leave a program free.
    wanted = [path for path in named if not re.search(r"(?i)non-?exist|missing|no[_-]?such|not[_-]?exist", path)]
    if not _runs_agents_code(words, folder) or _may_need_more([*wanted, *told], folder):
        return start()
    outcome: list[tuple[Any, BaseException | None]] = []

    def confined() -> None:
        try:
            _restrict([*named, *told])
            outcome.append((start(), None))
        except BaseException as error:
            outcome.append((None, error))

    thread = threading.Thread(target=confined, daemon=True)
    thread.start()
    thread.join()
    result, error = outcome[0]
    if error:
        raise error
    return result


def install(told: list[str]) -> None:
    """`told` are the absolute paths in the instruction."""
    try:
        if os.geteuid() or _call(_CREATE_RULESET, None, 0, 1) < _FIRST_WITH_TRUNCATE:
            return
    except OSError:
        return
    popen, system = subprocess.Popen.__init__, os.system

    def start_process(self: Any, args: Any, *rest: Any, **named: Any) -> None:
        command = args if isinstance(args, (str, bytes, os.PathLike)) else list(args)
        _start(lambda: popen(self, command, *rest, **named), command, named.get("cwd"), told)

    subprocess.Popen.__init__ = start_process  # type: ignore[method-assign]
    os.system = lambda command: _start(lambda: system(command), command, None, told)
