"""Turns a freshly forked, privileged process into an ordinary member of a sandbox."""

import os
import resource
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import linux, view

# Docker's defaults, less MKNOD and NET_RAW.
AGENT_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7, 8, 10, 18, 29, 31)
# CAP_WAKE_ALARM does nothing in a user namespace. But a process may not trace, or look through /proc into, one that
# has a capability it lacks. So this one shields the grader and all that it starts from the agent's processes.
SHIELD = 35
_GRADER_SPARE_PROCESSES = 64


def fork_into(init: int, home: int, child: Callable[[], None], errors: int) -> int:
    """Run `child` in a new process in the pid namespace of `init`, a pidfd. `home` is our own pid namespace."""
    linux.setns(init, linux.NEWPID)
    try:
        return fork(child, errors)
    finally:
        linux.setns(home, linux.NEWPID)


def fork(child: Callable[[], None], errors: int) -> int:
    """Run `child` in a new process that never returns here. What it raises is written to `errors`."""
    if pid := os.fork():
        return pid
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        child()
        os._exit(0)
    except BaseException as error:
        os.write(errors, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def redirect(stdio: Sequence[int]) -> None:
    for target, fd in enumerate(stdio):
        os.dup2(fd, target)


def enter(request: dict[str, Any], init: int, image: int | None = None) -> dict[str, str]:
    """Join the sandbox's other namespaces and drop privileges. Returns the environment to run with.

    With `image`, a mount of the untouched image, the process gets the grader's view of the files.
    """
    finders, sys.meta_path = sys.meta_path, []
    os.setsid()
    linux.setns(init, linux.NEWNS | linux.NEWIPC | linux.NEWUTS | (0 if request["network"] else linux.NEWNET))
    if image is not None:
        view.build(image, request["guard"])
    linux.setns(init, linux.NEWUSER)
    processes = request["processes"] + (0 if image is None else _GRADER_SPARE_PROCESSES)
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    resource.setrlimit(resource.RLIMIT_NPROC, (min(processes, ceiling) if ceiling >= 0 else processes,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    linux.keep_capabilities(AGENT_CAPABILITIES if image is None else (*AGENT_CAPABILITIES, SHIELD))
    os.umask(0o022)
    env = {**_become(request["user"]), **request["env"]}
    linux.prctl(4, 0)  # PR_SET_DUMPABLE
    try:
        os.chdir(request["cwd"])
    except OSError:  # the agent may have removed it
        os.chdir("/")
    sys.meta_path = finders
    return env


def _become(user: str | None) -> dict[str, str]:
    """Switch to `name`, `uid` or either with `:group`. The files are parsed here, as NSS would load libraries."""
    if user in (None, "root", "0"):
        return {"HOME": "/root", "USER": "root", "LOGNAME": "root"}
    name, _, group = str(user).partition(":")
    row = next((row for row in _table("/etc/passwd", 7) if name in (row[0], row[2])), None)
    if row is None and not name.isdigit():
        raise LookupError(f"no user named {name} in /etc/passwd")
    row = row or [name, "", name, "0", "", "/", ""]
    groups = _table("/etc/group", 4)
    gid = int(next((entry[2] for entry in groups if entry[0] == group), group or row[3]))
    os.setgroups([int(entry[2]) for entry in groups if row[0] in entry[3].split(",")])
    os.setgid(gid)
    os.setuid(int(row[2]))
    return {"HOME": row[5], "USER": row[0], "LOGNAME": row[0]}


def _table(path: str, width: int) -> list[list[str]]:
    with open(path, "rb") as file:
        rows = [line.split(":") for line in file.read(1 << 20).decode(errors="replace").split("\n")]
    return [row for row in rows if len(row) == width]
