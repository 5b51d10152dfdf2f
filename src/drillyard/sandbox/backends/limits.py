"""Finds where sandboxes' control groups may be made: beneath this process's own, or in a scope that systemd lends."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from drillyard.sandbox.inside import cgroups

_CONTROLLERS = ("memory", "pids", "cpu")
_LEAF = "drillyard-main"
_LOGIN = re.compile(r"/(user-\d+\.slice)/(session-[^/]*\.scope|user@\d+\.service/.*)$")
_SAY_CONTROLLERS = "cat /sys/fs/cgroup`sed -n s/^0:://p /proc/self/cgroup`/cgroup.controllers"
ADVICE = (
    "This host gives us no memory cgroup, as in a Slurm job, so the memory limit is kept by measuring, and a sandbox "
    "can pass it for a moment. With systemd, start the command with `systemd-run --user --scope -p Delegate=yes`."
)
CPU_ADVICE = (
    "This host gives us no CPU cgroup, so `cpus` is not enforced. "
    "With systemd, set `Delegate=cpu memory pids` in user@.service."
)


@dataclass(frozen=True)
class Cgroups:
    homes: dict[str, str]
    """The folder of our own group, for each controller that we may use. In a scope, it is known only later."""
    unified: bool
    scope_command: tuple[str, ...] = ()
    """What to start the warden with. drillyard itself stays in its session, which keeps systemd from ending it."""


def prefix(pid: int) -> str:
    return f"drillyard-{os.stat('/proc/self/ns/pid').st_ino}-{pid}-"


@cache
def available() -> Cgroups:
    try:
        own = _groups_of(os.getpid())
    except OSError:
        return Cgroups({}, False)
    homes = {name: str(own[name]) for name in _CONTROLLERS if name in own and os.access(own[name], os.W_OK)}
    if homes or "" not in own:
        return Cgroups(homes, False)
    home = own[""].parent if own[""].name == _LEAF else own[""]
    # systemd would undo changes to a login's group. A job's or a service's limits are not ours to leave.
    if (login := _LOGIN.search(str(home))) and own[""] == home and _members(home) != [str(os.getpid())]:
        return _scope(login[1])
    return Cgroups(_delegate(home), True)


def homes_of(warden: int) -> dict[str, str]:
    return _delegate(_groups_of(warden)[""]) if available().scope_command else available().homes


def _groups_of(pid: int) -> dict[str, Path]:
    return own_groups(Path(f"/proc/{pid}/cgroup").read_text(), os.fsdecode(Path("/proc/self/mountinfo").read_bytes()))


def _scope(own_slice: str) -> Cgroups:
    manager = "--user" if os.geteuid() else f"--slice={own_slice}"
    command = ("systemd-run", manager, "--scope", "--quiet", "--collect", "--property=Delegate=yes")
    with suppress(subprocess.SubprocessError):
        if shutil.which(command[0]):
            said = subprocess.run([*command, "sh", "-c", _SAY_CONTROLLERS], capture_output=True, timeout=60).stdout
            if offered := [name for name in said.decode().split() if name in _CONTROLLERS]:
                return Cgroups(dict.fromkeys(offered, ""), True, command)
    return Cgroups({}, True)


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


def _members(home: Path) -> list[str]:
    return (home / "cgroup.procs").read_text().split()


def _delegate(home: Path) -> dict[str, str]:
    """A unified group hands controllers down only while it holds no process, so those that it has move into a leaf.

    They stay within the group and its limits. The root of the whole tree, which has no `cgroup.type`, is exempt.
    """
    control = home / "cgroup.subtree_control"
    with suppress(OSError):
        if os.access(control, os.W_OK) and os.access(home, os.W_OK):
            offered = [name for name in (home / "cgroup.controllers").read_text().split() if name in _CONTROLLERS]
            for _ in range(10 if offered and (home / "cgroup.type").exists() else 0):  # they may fork meanwhile
                for pid in _members(home):
                    (home / _LEAF).mkdir(exist_ok=True)
                    with suppress(ProcessLookupError):
                        (home / _LEAF / "cgroup.procs").write_text(pid)
            control.write_text(" ".join(f"+{name}" for name in offered))
            return dict.fromkeys(offered, str(home))
    return {}


def remove_abandoned() -> None:
    """A warden removes its groups as it ends, unless it is killed itself."""
    homes = {} if available().scope_command else available().homes  # systemd removes a scope
    ours = re.compile(prefix(0).removesuffix("0-") + r"(\d+)-")
    for owner in {match[1] for home in homes.values() for name in os.listdir(home) if (match := ours.match(name))}:
        if not os.path.exists(f"/proc/{owner}"):
            cgroups.remove(homes, prefix(int(owner)))
