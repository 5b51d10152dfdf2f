"""How much CPU time a sandbox has had, and whether it wants more. It needs no cgroup."""

import os
from contextlib import suppress

_ROOT_OF_PROC = 1


def look(init_pid: int) -> dict[str, float]:
    """`cpu_s` counts its live processes and the children that they have waited for."""
    proc = os.open(f"/proc/{init_pid}/root/proc", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(proc).st_ino != _ROOT_OF_PROC:
            raise FileNotFoundError("the sandbox has no /proc")
        ticks, runnable = 0, False
        for pid in filter(str.isdigit, os.listdir(proc)):
            with suppress(OSError, IndexError):  # it has just ended
                fields = _stat(proc, pid)
                ticks += sum(map(int, fields[11:15]))
                runnable = runnable or fields[0] == b"R" or (fields[17] != b"1" and _has_runnable_thread(proc, pid))
        return {"cpu_s": ticks / os.sysconf("SC_CLK_TCK"), "runnable": runnable}
    finally:
        os.close(proc)


def _has_runnable_thread(proc: int, pid: str) -> bool:
    threads = os.open(f"{pid}/task", os.O_RDONLY | os.O_DIRECTORY, dir_fd=proc)
    try:
        return any(_stat(threads, thread)[0] == b"R" for thread in os.listdir(threads))
    finally:
        os.close(threads)


def _stat(folder: int, pid: str) -> list[bytes]:
    """The fields that follow the name."""
    with open(os.open(f"{pid}/stat", os.O_RDONLY, dir_fd=folder), "rb", buffering=0) as file:
        return file.read(4096).rpartition(b")")[2].split()
