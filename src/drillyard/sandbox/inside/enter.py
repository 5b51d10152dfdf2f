"""Turns a freshly forked, privileged process into an ordinary member of a sandbox."""

import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from . import cgroups, grader_view, linux, seccomp, users

# Docker's defaults, less MKNOD.
AGENT_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 29, 31)
# CAP_WAKE_ALARM does nothing in a user namespace. But a process may not trace, or look through /proc into, one that
# has a capability it lacks. So this one shields the grader and all that it starts from the agent's processes.
SHIELD = 35


class Fault(Exception):
    """Our own preparations failed, which must not pass for a failure of the program."""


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


@contextmanager
def no_imports() -> Iterator[None]:
    finders, sys.meta_path = sys.meta_path, []
    yield
    sys.meta_path = finders


def enter(request: dict[str, Any], init: int, doors: list[int], view: Sequence[int] = ()) -> dict[str, str]:
    """Join the sandbox's other namespaces and its cgroups, and drop privileges. Returns the environment to run with.

    With `view`, the process gets the grader's view of the files. It holds the mounts that `grader_view.build` takes.
    """
    with no_imports():
        try:
            os.setsid()
            with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
                file.write(b"1000")  # when memory runs out, it goes before the sandbox's process 1 or a trainer
            if not request["network"]:
                linux.setns(init, linux.NEWNET)
                _open_network()
            linux.setns(init, linux.NEWNS | linux.NEWIPC | linux.NEWUTS)
            linux.allow_setuid("/")
            for path in request["uncover"]:
                linux.detach(path)
            if view:
                grader_view.build(view[0], view[1] if len(view) > 1 else None, request["guard"])
            cgroups.join(doors)
            if request["user_namespace"]:
                linux.setns(init, linux.NEWUSER)
        except OSError as error:
            raise Fault(error) from None
        if request["user_namespace"]:  # without one, it would count a user's processes in all sandboxes together
            _limit(resource.RLIMIT_NPROC, request["processes"] + (cgroups.SPARE_PROCESSES if view else 0))
        if request["data_mb"]:
            _limit(resource.RLIMIT_DATA, request["data_mb"] << 20)
        return drop_privileges(request)


def _open_network() -> None:
    """As in Docker, any user may ping, and may listen on a port below 1024."""
    for name, value in (("ip_unprivileged_port_start", b"0"), ("ping_group_range", b"0 65535")):
        with suppress(OSError), open(f"/proc/sys/net/ipv4/{name}", "wb", buffering=0) as file:  # it may be read-only
            file.write(value)


def drop_privileges(request: dict[str, Any]) -> dict[str, str]:
    _limit(resource.RLIMIT_CORE, 0)
    if seccomp.FILTER:
        linux.install_filter(seccomp.FILTER)
    linux.keep_capabilities((*AGENT_CAPABILITIES, SHIELD) if request["guard"] else AGENT_CAPABILITIES)
    os.umask(0o022)
    user = users.ROOT
    if request["user"] not in (None, "root", "0"):
        user = users.find(request["user"])
        os.setgroups(user.groups)
        os.setgid(user.gid)
        os.setuid(user.uid)
    linux.prctl(4, 0)  # PR_SET_DUMPABLE
    try:
        os.chdir(request["cwd"])
    except OSError:  # the agent may have removed it
        os.chdir("/")
    return {"HOME": user.home, "USER": user.name, "LOGNAME": user.name, **request["env"]}


def _limit(kind: int, value: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (min(value, ceiling) if ceiling >= 0 else value,) * 2)


def run(argv: list[str], env: dict[str, str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        raise OSError(f"{argv[0]}: {error.strerror}") from None
