"""One control group for each live sandbox. They are used again, since the kernel is slow to make and to free them."""

import errno
import itertools
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

SPARE_PROCESSES = 64
"""So that a grader can run in a sandbox that is full."""
Limits = tuple[int, int, float | None]
"""Memory in MiB, processes, and cores."""
_PERIOD_US = 100_000


@dataclass(frozen=True)
class Group:
    limits: Limits
    doors: tuple[str, ...]
    """The files that a process writes to, to join."""

    def open(self) -> list[int]:
        return [os.open(path, os.O_WRONLY) for path in self.doors]


def join(doors: list[int]) -> None:
    for fd in doors:
        os.write(fd, b"0")
        os.close(fd)


class Pool:
    """`config` has `homes`, the folder of drillyard's own group for each usable controller, `unified` and `prefix`."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._homes: dict[str, str] = config["homes"]
        self._unified, self._prefix = config["unified"], config["prefix"]
        self._numbers = itertools.count()
        self._idle: dict[Limits, list[Group]] = {}

    def take(self, memory_mb: int, processes: int, cpus: float | None) -> Group:
        if idle := self._idle.get((memory_mb, processes, cpus)):
            return idle.pop()
        name = f"{self._prefix}{next(self._numbers)}"
        folders = [f"{home}/{name}" for home in set(self._homes.values())]
        for folder in folders:
            os.mkdir(folder)
        share = 1.25 ** -os.nice(0)  # a sandbox weighs as much as one process of ours
        if self._unified:
            values = {"memory.max": memory_mb << 20, "memory.swap.max": 0, "cpu.weight": max(1, int(100 * share))}
        else:
            values = {"memory.limit_in_bytes": memory_mb << 20, "memory.swappiness": 0, "cpu.shares": int(1024 * share)}
        for key, value in (values | {"pids.max": processes + SPARE_PROCESSES}).items():
            home = self._homes.get(key.partition(".")[0])
            if home and (os.path.exists(f"{home}/{name}/{key}") or "swap" not in key):
                with open(f"{home}/{name}/{key}", "wb", buffering=0) as file:
                    file.write(b"%d" % value)
        if cpus and "cpu" in self._homes and cpus < (os.cpu_count() or 1):
            self._cap(f"{self._homes['cpu']}/{name}", max(1000, int(cpus * _PERIOD_US)))
        # A lone thread that moves itself through `tasks` spares the kernel a lock that takes milliseconds.
        door = "cgroup.procs" if self._unified else "tasks"
        return Group((memory_mb, processes, cpus), tuple(f"{folder}/{door}" for folder in folders))

    def _cap(self, folder: str, quota_us: int) -> None:
        try:
            with open(f"{folder}/cpu.{'max' if self._unified else 'cfs_quota_us'}", "wb", buffering=0) as file:
                file.write(b"%d" % quota_us)
        except OSError as error:
            if error.errno != errno.EINVAL:  # a group above has a lower cap already
                raise

    def give_back(self, group: Group) -> None:
        self._idle.setdefault(group.limits, []).append(group)


def remove(homes: dict[str, str], prefix: str) -> None:
    """Remove the groups whose names start with `prefix`. One that still has a process stays."""
    for home in set(homes.values()):
        for name in os.listdir(home):
            if name.startswith(prefix):
                with suppress(OSError):
                    os.rmdir(f"{home}/{name}")
