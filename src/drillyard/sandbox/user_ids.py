"""Which user ids of the host stand for those inside a sandbox."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from drillyard.core.errors import DrillyardError

if sys.platform == "linux":
    import pwd

_COUNT = 65536
_ROOT_BASE = 0x6F000000  # in the range that systemd sets aside for containers
# A user namespace, and then a mount namespace: AppArmor allows the first and takes away the right to the second.
_TRY_NAMESPACES = "import ctypes; call = ctypes.CDLL(None).unshare; raise SystemExit(call(0x10000000) or call(0x20000))"
Range = tuple[int, int, int]
"""First id inside, first id outside, count."""


@dataclass(frozen=True)
class IdMap:
    uids: tuple[Range, ...]
    gids: tuple[Range, ...]
    has_namespaces: bool = True
    """If not, layers hold the host's own ids. The first range then only says who owns the store."""

    @property
    def several_users(self) -> bool:
        return len(self.uids) > 1 or self.uids[0][2] > 1

    @property
    def name(self) -> str:
        """Layers hold host ids, so each map has a store of its own."""
        return "-".join(str(outside) for _, outside, _ in self.uids) + ("" if self.has_namespaces else "-unmapped")

    @property
    def sandbox_map(self) -> str:
        """From the warden's ids to a sandbox's: the same numbers, range by range as the kernel demands."""
        return "".join(f"{inside} {inside} {count}\n" for inside, _, count in self.uids if inside < _COUNT)

    def apply(self, pid: int) -> None:
        if not self.several_users:
            Path(f"/proc/{pid}/setgroups").write_text("deny")
        for kind, ranges in (("uid", self.uids), ("gid", self.gids)):
            if os.geteuid() == 0 or not self.several_users:
                Path(f"/proc/{pid}/{kind}_map").write_text("".join("{} {} {}\n".format(*row) for row in ranges))
                continue
            words = [str(number) for row in ranges for number in row]
            done = subprocess.run([f"new{kind}map", str(pid), *words], capture_output=True, text=True, timeout=30)
            if done.returncode:
                raise DrillyardError(f"{done.stderr.strip()}. Check your line in /etc/sub{kind}.")


@cache
def id_map() -> IdMap:
    uid, gid = os.geteuid(), os.getegid()
    if subprocess.run([sys.executable, "-IS", "-c", _TRY_NAMESPACES], capture_output=True, timeout=120).returncode:
        return IdMap(((0, uid, _COUNT),), ((0, gid, _COUNT),), has_namespaces=False)
    if uid == 0 and _owned(_ROOT_BASE):
        # A sandbox's root must not be the host's, who owns /dev/null. The warden alone also gets the host's root.
        ranges = ((0, _ROOT_BASE, _COUNT), (_COUNT, 0, 1))
        return IdMap(ranges, ranges)
    if uid == 0 and _owned(1):  # root of a container that has only ids of its own
        ranges = ((0, 0, 1), (1, 1, _COUNT - 1))
        return IdMap(ranges, ranges)
    uids, gids = _subordinate("/etc/subuid"), _subordinate("/etc/subgid")
    if uid and uids and gids and shutil.which("newuidmap") and shutil.which("newgidmap"):
        return IdMap(((0, uid, 1), (1, uids, _COUNT - 1)), ((0, gid, 1), (1, gids, _COUNT - 1)))
    return IdMap(((0, uid, 1),), ((0, gid, 1),))


def advice() -> str:
    """How to get several users in a sandbox."""
    steps = [] if shutil.which("newuidmap") and shutil.which("newgidmap") else ["install the package uidmap"]
    if not (_subordinate("/etc/subuid") and _subordinate("/etc/subgid")):
        ids = f"{(first := _first_free())}-{first + _COUNT - 1}"
        steps.append(f"run `sudo usermod --add-subuids {ids} --add-subgids {ids} $USER`")
    remedy = " and ".join(steps) or f"give this container {_COUNT} ids"
    return f"Without subordinate ids a sandbox has only root. To mend that, {remedy}."


def _first_free() -> int:
    texts = (Path(path).read_text() for path in ("/etc/subuid", "/etc/subgid") if os.access(path, os.R_OK))
    ranges = re.findall(r"(?m):(\d+):(\d+)\s*$", "\n".join(texts))
    return max([100000, *(int(first) + int(count) for first, count in ranges)])


def _owned(first: int) -> bool:
    rows = [[int(word) for word in line.split()] for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return any(start <= first and first + _COUNT - 1 <= start + count for start, _, count in rows)


def _subordinate(path: str) -> int | None:
    try:
        owners = {str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name}
        rows = [line.strip().split(":") for line in Path(path).read_text().splitlines()]
        return next((int(row[1]) for row in rows if row[0] in owners and int(row[2]) >= _COUNT - 1), None)
    except (OSError, KeyError, ValueError, IndexError):
        return None
