"""Runs the agent's code apart from the tests, so that it can read no expected value and write no verdict."""

import os
import re
import shutil
import signal
import stat
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

NOBODY = 65534
MAX_OUTPUT_BYTES = 4 << 20
# The name in `/tmp/rows`, `"${TMPDIR:-/tmp}"/rows` or `join(gettempdir(), "rows")`.
_TEMPORARY_NAME = re.compile(r"""(?:/tmp|/dev/shm|TMPDIR|gettempdir)[(){}"',+/ ]+([\w.-]+)""")


class Ran(NamedTuple):
    code: int | None
    """None if it ran out of time."""
    out: str
    err: str


def has_second_user() -> bool:
    with open("/proc/self/uid_map") as file:
        return any(int(first) <= NOBODY < int(first) + int(count) for first, _, count in map(str.split, file))


def hand_over(path: str) -> None:
    """Makes a file, or a folder and all that is in it, the property of the user whom `apart` runs as."""
    if has_second_user():
        os.lchown(path, NOBODY, NOBODY)
        for folder, folders, names in os.walk(path):
            for name in folders + names:
                os.lchown(os.path.join(folder, name), NOBODY, NOBODY)


@contextmanager
def workspace(files: Mapping[str, bytes], copy_of: str | None = None) -> Iterator[str]:
    """A new folder for `apart` to work in: a copy of the agent's folder `copy_of`, with `files` written over it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as top:
        if copy_of:
            shutil.copytree(copy_of, top, symlinks=True, dirs_exist_ok=True, ignore=_sockets_and_pipes)
        for name, data in files.items():
            path = os.path.join(top, name)
            assert os.path.realpath(path).startswith(f"{top}/"), f"{name} is behind a link that leads out of its folder"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(data)
        hand_over(top)
        yield top


@contextmanager
def closed(*folders: str, but: Collection[str] = ()) -> Iterator[None]:
    """Keeps `apart` from what root has in these folders and the temporary ones, so that code cannot lean on it."""
    modes = {}
    try:
        for folder in filter(os.path.isdir, {*folders, "/tmp", "/var/tmp"}):
            for path in (os.path.join(folder, name) for name in os.listdir(folder)):
                with suppress(OSError):  # a process of the agent's has removed it
                    now = os.lstat(path)
                    is_needed = any(f"{kept}/".startswith(f"{path}/") for kept in (*but, tempfile.gettempdir()))
                    if not (now.st_uid or stat.S_ISLNK(now.st_mode) or is_needed):
                        modes[path] = stat.S_IMODE(now.st_mode)
                        os.chmod(path, modes[path] & ~0o077)
        yield
    finally:
        for path, mode in modes.items():
            with suppress(OSError):
                os.chmod(path, mode)


@contextmanager
def temporary_names_taken(script: bytes) -> Iterator[None]:
    """Takes each temporary path that a script spells, as another user might. A name from `mktemp` is not affected."""
    names, taken = set(_TEMPORARY_NAME.findall(script.decode(errors="replace"))), []
    folders = {"/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir()}
    try:
        for path in (os.path.join(folder, name) for folder in folders for name in names):
            with suppress(OSError):  # it is taken already
                os.mkdir(path, 0)
                taken.append(path)
        yield
    finally:
        for path in taken:
            with suppress(OSError):
                os.rmdir(path)


def _sockets_and_pipes(folder: str, names: list[str]) -> list[str]:
    kinds = stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK
    return [name for name in names if stat.S_IFMT(os.lstat(os.path.join(folder, name)).st_mode) not in kinds]


def _as_nobody() -> list[str]:
    """Closes the tests and the verdict, and returns the words that start a command as a user who cannot open them."""
    if not has_second_user():
        # With a single id, only a grader that has removed this file, and keeps its verdict in no file, is safe.
        if os.path.exists(__file__):
            raise RuntimeError("These tests need a second user. Give the container subordinate ids.")
        shutil.rmtree("/tests/__pycache__", ignore_errors=True)
        return []
    for folder, mode in (("/tests", 0o700), ("/logs", 0o755), ("/logs/verifier", 0o755)):
        with suppress(FileNotFoundError):
            os.chmod(folder, mode)
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--no-new-privs"]


def apart(command: str, folder: str, timeout_s: float = 30, home: str | None = None) -> Ran:
    """Runs a bash command in `folder`. What it leaves running in its process group is killed."""
    env = {**os.environ, "HOME": home or folder, "USER": "nobody", "LOGNAME": "nobody"}
    # Files and not pipes, which a process that was left running would hold open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        for stream in (out, err):
            os.fchmod(stream.fileno(), 0o666)  # so that the command can open /dev/stdout and /dev/stderr
        argv = [*_as_nobody(), "bash", "-c", command]
        process = subprocess.Popen(
            argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
        code = None
        with suppress(subprocess.TimeoutExpired):
            code = process.wait(timeout_s)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return Ran(code, _end_of(out.fileno()), _end_of(err.fileno()))


def _end_of(file: int) -> str:
    return os.pread(file, MAX_OUTPUT_BYTES, max(0, os.fstat(file).st_size - MAX_OUTPUT_BYTES)).decode(errors="replace")
