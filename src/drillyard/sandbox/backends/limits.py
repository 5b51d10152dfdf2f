"""Finds where this process may make control groups. They are only ever made beneath its own."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from drillyard.sandbox.inside import cgroups

_CONTROLLERS = ("memory", "pids", "cpu")
_LEAF = "drillyard-main"
ADVICE = (
    "This host gives us no memory cgroup, so the memory limit holds for each process and not for a whole sandbox. "
    "With systemd, start the command with `systemd-run --user --scope -p Delegate=yes`."
)
CPU_ADVICE = (
    "This host gives us no CPU cgroup, so `cpus` is not enforced. "
    "With systemd, set `Delegate=cpu memory pids` in user@.service, "
    "and start the command with `systemd-run --user --scope -p Delegate=yes`."
)


@dataclass(frozen=True)
class Cgroups:
    homes: dict[str, str]
    """Our own group's folder, for each controller that we may use."""
    unified: bool


def prefix(pid: int) -> str:
    return f"drillyard-{os.stat('/proc/self/ns/pid').st_ino}-{pid}-"


@cache
def available() -> Cgroups:
    try:
        own = own_groups(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
    except OSError:
        return Cgroups({}, False)
    homes = {name: str(own[name]) for name in _CONTROLLERS if name in own and os.access(own[name], os.W_OK)}
    if homes or "" not in own:
        return Cgroups(homes, False)
    home = own[""].parent if own[""].name == _LEAF else own[""]
    return Cgroups(dict.fromkeys(_delegate(home), str(home)), True)


def own_groups(memberships: str, mounts: str) -> dict[str, Path]:
    """Folders by controller, from the text of /proc/self/cgroup and mountinfo. The unified one's name is empty."""
    rows = [line.split(":", 2) for line in memberships.splitlines()]
    paths = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    found = {}
    for root, point, kind, options in re.findall(r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", mounts):
        for name in [""] if kind == "cgroup2" else options.split(","):
            if name in paths and paths[name].is_relative_to(root):
                found[name] = Path(point, paths[name].relative_to(root))
    return found


def file_system(path: Path) -> str:
    """The type of the file system that holds `path`."""
    mounts = re.findall(r"(?m)^(?:\S+ ){4}(\S+) .* - (\S+) ", os.fsdecode(Path("/proc/self/mountinfo").read_bytes()))
    above = [(point, kind) for point, kind in mounts if path.resolve().is_relative_to(point.replace("\\040", " "))]
    return str(max(reversed(above), key=lambda mount: len(mount[0]), default=("", "an unknown file system"))[1])


def _delegate(home: Path) -> list[str]:
    """A unified group hands controllers down only while it holds no process, so if we are alone we step into a leaf."""
    control = home / "cgroup.subtree_control"
    with suppress(OSError):
        if (home / "cgroup.procs").read_text().split() == [str(os.getpid())] and os.access(control, os.W_OK):
            (home / _LEAF).mkdir(exist_ok=True)
            (home / _LEAF / "cgroup.procs").write_text("0")
            offered = (home / "cgroup.controllers").read_text().split()
            control.write_text(" ".join(f"+{name}" for name in _CONTROLLERS if name in offered))
        if os.access(home, os.W_OK):
            return [name for name in control.read_text().split() if name in _CONTROLLERS]
    return []


def remove_abandoned() -> None:
    """A warden removes its groups as it ends, unless it is killed itself."""
    homes = available().homes
    ours = re.compile(prefix(0).removesuffix("0-") + r"(\d+)-")
    for owner in {match[1] for home in homes.values() for name in os.listdir(home) if (match := ours.match(name))}:
        if not os.path.exists(f"/proc/{owner}"):
            cgroups.remove(homes, prefix(int(owner)))
