"""The warden: one process that starts every sandbox of a drillyard process, and every process inside them.

It is process 1 of its own pid namespace and has its own mount table, and it exits when its socket closes. So however
drillyard ends, `kill -9` included, the kernel removes every process and mount that was made for it.

Each request brings a ticket, a socket on which it is answered. Closing the ticket kills what the request started.
"""

import fcntl
import json
import os
import select
import signal
import socket
import sys
import termios
import warnings  # noqa: F401 - os.execvpe imports it, at a moment when nothing may be imported
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import enter, linux

Request = dict[str, Any]
_STAGE = "/tmp"  # covered only in a mount table of the sandbox's own
# Process 1 of a sandbox reports that it is up, then reaps orphans. The agent can neither signal nor trace it.
_INIT = ("/bin/bash", "-c", "echo ready; exec >&- 2>&-; while :; do read; done")


@dataclass
class Box:
    launcher: int
    """The pid of bubblewrap, whose mount table holds the writable layer."""
    init: int
    """A pidfd of the sandbox's process 1."""


class Warden:
    def __init__(self, channel: socket.socket, config: Request) -> None:
        self._channel, self._config = channel, config
        self._home = os.open("/proc/self/ns/pid", os.O_RDONLY)
        self._null = os.open("/dev/null", os.O_RDWR)
        self._forever, self._forever_writer = os.pipe()
        self._poll = select.epoll()
        self._readers: dict[int, Callable[[], None]] = {}
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._boxes: dict[int, Box] = {}
        self._zygotes: dict[str, socket.socket] = {}

    def run(self) -> None:
        wake, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._watch(wake, lambda: self._reap(wake))
        self._watch(self._channel.fileno(), self._serve)
        while True:
            # One at a time: a handler may close a descriptor whose number the next event would name.
            for fd, _ in self._poll.poll(maxevents=1):
                self._readers[fd]()

    def _watch(self, fd: int, reader: Callable[[], None]) -> None:
        self._readers[fd] = reader
        self._poll.register(fd, select.EPOLLIN)

    def _unwatch(self, fd: int) -> None:
        if self._readers.pop(fd, None):
            self._poll.unregister(fd)

    def _reap(self, wake: int) -> None:
        os.read(wake, 4096)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if callback := self._on_exit.pop(ended[0], None):
                    code = os.waitstatus_to_exitcode(ended[1])
                    callback(code if code >= 0 else 128 - code)

    def _serve(self) -> None:
        received = linux.receive(self._channel)
        if received is None:
            os._exit(0)
        request, (ticket, *fds) = received
        try:
            getattr(self, f"_op_{request['op']}")(request, ticket, fds)
        except (OSError, KeyError) as error:
            self._answer(ticket, error="the sandbox has ended" if isinstance(error, KeyError) else str(error))
        finally:
            for fd in fds:
                os.close(fd)

    def _answer(self, ticket: int, **answer: object) -> None:
        self._unwatch(ticket)
        with suppress(OSError):  # nobody is listening any more
            os.write(ticket, json.dumps(answer).encode())
        os.close(ticket)

    def _supervise(self, pid: int, ticket: int, ended: Callable[[], None] = lambda: None) -> None:
        """Answer with the exit code of `pid`. A byte on the ticket kills it; closing the ticket kills its group."""

        def interrupted() -> None:
            self._unwatch(ticket)
            with suppress(OSError):
                if not os.read(ticket, 1):
                    os.killpg(pid, signal.SIGKILL)
            os.kill(pid, signal.SIGKILL)

        def exited(code: int) -> None:
            ended()
            self._answer(ticket, code=code)

        self._on_exit[pid] = exited
        self._watch(ticket, interrupted)

    def _op_start(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Start a sandbox. fds: where its process 1 says `ready`, or bubblewrap says what went wrong."""
        (info, info_writer), (gate, gate_writer) = os.pipe(), os.pipe()

        def launch() -> None:
            enter.redirect([self._forever, fds[0], fds[0]])
            os.setsid()
            linux.private_mounts()
            linux.mount("tmpfs", _STAGE, f"size={request['disk_mb']}m,nr_inodes={request['disk_mb'] * 256},mode=755")
            for name in ("upper", "work", "root", "shm"):
                os.mkdir(f"{_STAGE}/{name}", 0o755)
            os.chmod(f"{_STAGE}/shm", 0o1777)
            linux.mount_image(request["layers"], f"{_STAGE}/root", f",upperdir={_STAGE}/upper,workdir={_STAGE}/work")
            os.set_inheritable(info_writer, True)
            os.set_inheritable(gate, True)
            argv = ["bwrap", "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
            argv += [] if request["network"] else ["--unshare-net"]
            argv += ["--info-fd", str(info_writer), "--userns-block-fd", str(gate), "--hostname", "sandbox"]
            argv += ["--bind", f"{_STAGE}/root", "/", "--proc", "/proc", "--dev", "/dev"]
            argv += ["--bind", f"{_STAGE}/shm", "/dev/shm", "--remount-ro", "/dev", "--chdir", "/"]
            argv += ["--cap-drop", "ALL", "--cap-add", "CAP_WAKE_ALARM", "--as-pid-1", *_INIT]
            os.execve(self._config["bwrap"], argv, {})

        def cloned() -> None:
            self._unwatch(info)
            with open(info, "rb") as said, open(gate_writer, "wb", buffering=0) as opener, suppress(ValueError):
                child = json.loads(said.read())["child-pid"]  # nothing, if bubblewrap failed before this point
                try:
                    self._map_ids(child)
                    init = os.pidfd_open(child)
                    if launcher in self._on_exit and ticket in self._readers:
                        self._boxes[request["box"]] = Box(launcher, init)
                        opener.write(b".")
                        return
                    os.close(init)
                except OSError as error:
                    print(f"cannot set up a user namespace: {error}", file=sys.stderr)
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)

        def stop() -> None:
            self._unwatch(ticket)
            with suppress(ProcessLookupError):
                if box := self._boxes.get(request["box"]):
                    signal.pidfd_send_signal(box.init, signal.SIGKILL)  # bubblewrap exits once all inside are gone
                else:
                    os.kill(launcher, signal.SIGKILL)  # it may not lead a group yet
                    os.killpg(launcher, signal.SIGKILL)

        def ended(code: int) -> None:
            if box := self._boxes.pop(request["box"], None):
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(box.init, signal.SIGKILL)
                os.close(box.init)
            self._answer(ticket, code=code)

        try:
            launcher = enter.fork(launch, fds[0])
        except OSError:
            os.close(info)
            os.close(gate_writer)
            raise
        finally:
            os.close(info_writer)
            os.close(gate)
        self._on_exit[launcher] = ended
        self._watch(info, cloned)
        self._watch(ticket, stop)

    def _map_ids(self, pid: int) -> None:
        for name in ("uid_map", "gid_map"):
            with open(f"/proc/{pid}/{name}", "wb", buffering=0) as file:
                file.write(self._config["sandbox_map"].encode())

    def _op_spawn(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Start a program in a sandbox, with the grader's view if the request has a `guard`. fds: its stdio."""
        init = self._boxes[request["box"]].init

        def run() -> None:
            enter.redirect(fds)
            env = enter.enter(request, init, _image(request["layers"]) if request["guard"] else None)
            if request["tty"]:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            try:
                os.execvpe(request["argv"][0], request["argv"], env)
            except OSError as error:
                raise OSError(f"{request['argv'][0]}: {error.strerror}") from None

        self._supervise(enter.fork_into(init, self._home, run, 2), ticket)

    def _op_pytest(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Have the base image's waiting pytest grade a sandbox. fds: its results, its output."""
        init = self._boxes[request["box"]].init
        base = request["layers"][0]
        if base not in self._zygotes:
            self._zygotes[base] = self._start_zygote(base)
        zygote = self._zygotes[base]

        def hand_over() -> None:
            linux.send(zygote, request, [init, _image(request["layers"]), *fds])

        self._supervise(enter.fork(hand_over, fds[1]), ticket)

    def _start_zygote(self, base: str) -> socket.socket:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

        def launch() -> None:
            enter.redirect([theirs.fileno(), self._null])
            code = linux.clone_tree(os.path.dirname(__file__))
            linux.private_mounts()
            linux.mount("tmpfs", _STAGE, "mode=755")
            for name in ("upper/tests", "upper/.grader/inside", "work", "root"):
                os.makedirs(f"{_STAGE}/{name}", 0o755)
            linux.mount_image([base], f"{_STAGE}/root", f",upperdir={_STAGE}/upper,workdir={_STAGE}/work")
            os.chdir(f"{_STAGE}/root")
            linux.attach(code, ".grader/inside")
            linux.bind("/dev", "dev")
            linux.bind("/proc", "proc")
            os.chroot(".")
            os.chdir("/.grader")
            script = "import sys; sys.path.append('/.grader'); from inside import zygote; zygote.main()"
            os.execve("/usr/bin/python3", ["/usr/bin/python3", "-IB", "-c", script], {"LANG": "C.UTF-8"})

        with theirs:
            self._on_exit[enter.fork(launch, 2)] = lambda _: self._zygotes.pop(base).close()
        return ours

    def _op_store(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Run a program of the host on the store, as the owner of its files. fds: its stdio.

        With a `box`, that sandbox's writable layer is at /tmp/upper.
        """
        launcher = self._boxes[request["box"]].launcher if request["box"] is not None else None

        def run() -> None:
            enter.redirect(fds)
            os.setsid()
            if launcher is not None:
                linux.setns(os.open(f"/proc/{launcher}/ns/mnt", os.O_RDONLY), linux.NEWNS)
                os.chdir(f"/proc/{launcher}/cwd")
            os.execvpe(request["argv"][0], request["argv"], {"PATH": self._config["path"]})

        self._supervise(enter.fork(run, 2), ticket)


def _image(layers: list[str]) -> int:
    """A detached, read-only mount of an image. Changes this process's mount table, so call it in a child."""
    linux.private_mounts()
    linux.mount_image(layers, _STAGE)
    return linux.clone_tree(_STAGE)


def main() -> None:
    """Standard input is the channel; the working directory is the store, which layer paths are relative to."""
    config = json.loads(sys.argv[1])
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
    os.umask(0o022)
    try:
        linux.unshare(linux.NEWUSER)
        channel.send(b"unshared")
        if not channel.recv(1):  # meanwhile our parent writes the id maps
            return
        with suppress(PermissionError):  # not allowed with a single id
            os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
        linux.private_mounts()
        linux.unshare(linux.NEWPID)
        if os.fork():
            channel.close()
            os.wait()
            return
        linux.mount("proc", "/proc", "", 2 | 4 | 8)  # nosuid, nodev, noexec
        warden = Warden(channel, config)
    except OSError as error:
        channel.send(str(error).encode())
        return
    channel.send(b"ready")
    warden.run()
