"""Keeps the memory limit of a whole sandbox by measuring, where no cgroup can. It runs in a child of the warden."""

import os
import signal
from collections import defaultdict
from contextlib import suppress


def enforce(limits: dict[int, int]) -> None:
    """Kill the largest processes of each sandbox that is past its limit. `limits` has bytes by the pid of process 1."""
    members: defaultdict[int, list[int]] = defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            members[_namespace(int(pid))].append(int(pid))
    for init, limit in limits.items():
        with suppress(OSError):
            pids = [pid for pid in members[_namespace(init)] if pid != init]
            # The first measure is quick, but counts a page once for each process that shares it.
            if sum(_bytes(pid, "status", ("RssAnon:", "RssShmem:")) for pid in pids) > limit:
                sizes = sorted((_bytes(pid, "smaps_rollup", ("Pss_Anon:", "Pss_Shmem:")), pid) for pid in pids)
                while sum(size for size, _ in sizes) > limit:
                    os.kill(sizes.pop()[1], signal.SIGKILL)


def _namespace(pid: int) -> int:
    return os.stat(f"/proc/{pid}/ns/pid").st_ino


def _bytes(pid: int, name: str, keys: tuple[str, ...]) -> int:
    with suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as lines:
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(keys))
    return 0
