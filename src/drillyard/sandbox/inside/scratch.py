"""The folders on the store's disk that large sandboxes write to, and the limit on their size.

Nothing lets an ordinary user put a quota on a folder. So a sandbox is measured whenever the disk has filled by as much
as that sandbox had left. If it is past its limit, its processes are killed and its newest writes are cut off.
"""

import fcntl
import os
import signal
import stat
import time
from contextlib import suppress
from dataclasses import dataclass

from . import files, linux

TICK_S = 0.2
_ANYWAY_S = 60  # growth can hide behind what others remove at the same moment
_PREFIX = "scratch-"


@dataclass
class Allowance:
    folders: list[str]
    limit: int
    due_bytes: int
    due_s: float
    """It is measured next when the disk's growth, or else the clock, reaches these."""


class Scratch:
    """One warden's folder among the store's partial layers, where its lock keeps `drillyard clean` away."""

    def __init__(self, path: str) -> None:
        self._name, self._path = _PREFIX + os.urandom(8).hex(), path
        self._lock: int | None = None
        self._free = self._grown = 0

    def folder(self, name: str) -> str:
        if self._lock is None:
            self._lock = os.open(f"locks/{self._name}", os.O_RDWR | os.O_CREAT, 0o644)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        return f"partial/{self._name}/{name}"

    def allow(self, folders: list[str], disk_mb: int) -> Allowance:
        self.look()
        return Allowance(folders, disk_mb << 20, self._grown + (disk_mb << 20), time.monotonic() + _ANYWAY_S)

    def look(self) -> None:
        disk = os.statvfs(".")
        free = disk.f_bfree * disk.f_frsize
        self._grown, self._free = self._grown + max(0, self._free - free), free

    def take_if_due(self, allowance: Allowance) -> bool:
        """If so, it is not due again until `measured` has been called."""
        if self._grown <= allowance.due_bytes and time.monotonic() < allowance.due_s:
            return False
        if allowance.due_s == float("inf"):
            return False
        allowance.due_bytes, allowance.due_s = self._grown, float("inf")
        return True

    @staticmethod
    def measured(allowance: Allowance, percent: int) -> None:
        allowance.due_bytes += allowance.limit * max(0, 100 - percent) // 100
        allowance.due_s = time.monotonic() + _ANYWAY_S

    def remove(self, folder: str) -> None:
        """This and `enforce` are all that a child of the warden does."""
        os.execvpe("rm", ["rm", "-rf", "--", folder], {"PATH": self._path})

    def enforce(self, allowance: Allowance, init: int, init_pid: int) -> None:
        """Exits with the percentage of the limit that is in use."""
        used = self._size(allowance.folders)
        if used + _unlinked_size(init_pid) > allowance.limit:
            _kill_all(init)
            _cut(allowance.folders, self._size(allowance.folders) - allowance.limit * 99 // 100)
        os._exit(min(100, used * 100 // allowance.limit + 1))

    def _size(self, folders: list[str]) -> int:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.dup2(writer, 1)
            os.dup2(os.open("/dev/null", os.O_WRONLY), 2)
            os.execvpe("du", ["du", "-sk", "--", *folders], {"PATH": self._path})
        os.close(writer)
        with open(reader, "rb") as lines:
            size = sum(int(line.split()[0]) << 10 for line in lines)
        os.waitpid(child, 0)
        return size


def _unlinked_size(init_pid: int) -> int:
    """Of the files that a sandbox's processes hold open under no name."""
    sizes = {}
    namespace = os.stat(f"/proc/{init_pid}/ns/pid").st_ino
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd") if os.stat(f"/proc/{pid}/ns/pid").st_ino == namespace else ():
                with suppress(OSError):
                    if not (status := os.stat(f"/proc/{pid}/fd/{fd}")).st_nlink:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _kill_all(init: int) -> None:
    """Process 1 is spared, so the sandbox can still be used and graded."""
    if not (outer := os.fork()):
        linux.setns(init, linux.NEWPID)
        if os.fork():
            os.wait()
        else:
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
        os._exit(0)
    os.waitpid(outer, 0)


def _cut(folders: list[str], excess: int) -> None:
    """Shorten the files that were written last. Each folder is made the root, so that no link leads out of it."""
    tops = [os.open(folder, os.O_RDONLY) for folder in folders]
    found = []
    for top in tops:
        _change_root(top)
        with suppress(OSError):  # a path may be too long
            for path, status in files.walk("/"):
                if stat.S_ISREG(status.st_mode) and status.st_blocks:
                    found.append((status.st_ctime_ns, top, path))
    for _, top, path in sorted(found, reverse=True):
        if excess <= 0:
            break
        _change_root(top)
        with suppress(OSError):
            before = os.stat(path).st_blocks * 512
            os.truncate(path, max(0, min(os.stat(path).st_size, before - excess)))
            excess -= before - os.stat(path).st_blocks * 512


def _change_root(folder: int) -> None:
    os.fchdir(folder)
    os.chroot(".")


def remove_abandoned(path: str) -> None:
    """Becomes `rm`, if any warden that has ended has left a folder."""
    doomed = []
    for name in os.listdir("locks"):
        if name.startswith(_PREFIX) and os.path.isdir(f"partial/{name}"):
            with suppress(OSError), open(f"locks/{name}", "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                doomed += [f"partial/{name}", f"locks/{name}"]
    if doomed:
        os.execvpe("rm", ["rm", "-rf", "--", *doomed], {"PATH": path})
