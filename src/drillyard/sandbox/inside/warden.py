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
from typing import Any

from . import activity, cgroups, enter, files, launch, layers, links, linux, scratch, sockets
from .box import Box
from .measuring import Measuring

Request = dict[str, Any]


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
        self._groups = cgroups.Pool(config["cgroups"])
        self._zygotes: dict[str, socket.socket] = {}
        self._scratch = scratch.Scratch(config["path"])
        self._measuring = Measuring(self._boxes.values(), self._scratch, self._on_exit)

    def run(self) -> None:
        wake, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._watch(wake, lambda: self._reap(wake))
        self._watch(self._channel.fileno(), self._serve)
        while True:
            # One at a time: a handler may close a descriptor whose number the next event would name.
            for fd, _ in self._poll.poll(self._measuring.pause_s, maxevents=1):
                self._readers[fd]()
            self._measuring.look_if_due()

    def _discard(self, folder: str | None) -> None:
        if folder:
            with suppress(OSError):  # then it goes when the warden ends
                enter.fork(lambda: self._scratch.remove(folder), 2)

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
        request["folder"] = self._scratch.folder(str(request["box"])) if request["on_disk"] else None
        for mount in request["wiring"]["shared"]:
            mount["folder"] = self._scratch.folder(f"{request['wiring']['group']}/{mount['name']}")
        folders = [one["folder"] for one in (request, *request["wiring"]["shared"]) if one["folder"]]
        for folder in folders:
            os.makedirs(folder, 0o755, exist_ok=True)
        allowance = self._scratch.allow(folders, request["disk_mb"]) if folders else None
        group = self._groups.take(request["memory_mb"], request["processes"], request["cpus"])
        (info, info_writer), (gate, gate_writer) = os.pipe(), os.pipe()

        def start() -> None:
            enter.redirect([self._forever, fds[0], fds[0]])
            os.setsid()
            os.close(gate_writer)
            cgroups.join(group.open())
            getattr(launch, request["launcher"])(request, info_writer, gate)

        def cloned() -> None:
            self._unwatch(info)
            with open(info, "rb") as said, open(gate_writer, "wb", buffering=0) as opener, suppress(ValueError):
                child = json.loads(said.read())["child-pid"]  # nothing, if bubblewrap failed before this point
                try:
                    if request["user_namespace"]:
                        self._map_ids(child)
                    if launcher in self._on_exit and ticket in self._readers:
                        init = None if child == launcher else linux.pidfd_open(child)
                        measured = request["data_mb"] and request["data_mb"] << 20
                        self._boxes[request["box"]] = Box(launcher, group, allowance, request["folder"], measured, init)
                        self._measuring.add(self._boxes[request["box"]])
                        opener.write(b".")
                        return
                except OSError as error:
                    print(f"cannot set up a user namespace: {error}", file=sys.stderr)
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)

        def stop() -> None:
            self._unwatch(ticket)
            with suppress(KeyError, ProcessLookupError):  # the launcher exits once all inside are gone
                return linux.pidfd_kill(self._boxes[request["box"]].init())
            with suppress(ProcessLookupError):
                os.kill(launcher, signal.SIGKILL)  # it may not lead a group yet
                os.killpg(launcher, signal.SIGKILL)
            return None

        def ended(code: int) -> None:
            if (box := self._boxes.pop(request["box"], None)) and box.pidfd is not None:
                with suppress(ProcessLookupError):
                    linux.pidfd_kill(box.pidfd)
                os.close(box.pidfd)
            self._groups.give_back(group)
            self._answer(ticket, code=code)
            self._discard(request["folder"])

        try:
            launcher = enter.fork(start, fds[0])
        except OSError:
            self._groups.give_back(group)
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
        """Start a program in a sandbox, with the grader's view if the request has a `guard`.

        fds: its stdio, then optionally where to report a fault of ours. With a `copy`, that is done in its place.
        """
        box = self._boxes[request["box"]]
        init = box.init()

        def run() -> None:
            enter.redirect(fds[:3])
            try:
                view = _view_mounts(request, box) if request["guard"] else []
            except OSError as error:
                os.write(fds[-1], str(error).encode())
                os._exit(127)
            try:
                env = enter.enter(request, init, box.group.open(), view)
            except enter.Fault as error:
                os.write(fds[-1], str(error).encode())
                os._exit(127)
            if request.get("copy"):
                os.closerange(3, 1 << 30)  # a link through /proc/self/fd must lead nowhere
                return files.write(request["copy"])
            if request["tty"]:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            return enter.run(request["argv"], env)

        self._supervise(enter.fork_into(init, self._home, run, 2), ticket)

    def _op_confirm(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Answer with an error if a sandbox has ended."""
        ended = select.poll()
        ended.register(self._boxes[request["box"]].init(), select.POLLIN)
        if ended.poll(0):
            raise ProcessLookupError("the sandbox has ended")
        self._answer(ticket, code=0)

    def _op_activity(self, request: Request, ticket: int, fds: list[int]) -> None:
        self._answer(ticket, **activity.look(self._boxes[request["box"]].init_pid()))

    def _op_share(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Keep a group's shared folders until the ticket is closed."""

        def closed() -> None:
            self._answer(ticket, code=0)
            self._discard(self._scratch.folder(request["group"]))

        self._watch(ticket, closed)

    def _op_connect(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Keep private networks between sandboxes until the ticket is closed. fds: where to say `ready`, or why not."""
        pids = [self._boxes[member["box"]].init_pid() for member in request["members"]]

        def run() -> None:
            enter.redirect([self._forever, fds[0], fds[0]])
            os.closerange(3, 1 << 30)  # it lives long, and must not hold what others wait to see closed
            namespaces = [os.open(f"/proc/{pid}/ns/net", os.O_RDONLY) for pid in pids]
            links.connect([(fd, member["ports"]) for fd, member in zip(namespaces, request["members"], strict=True)])
            os.write(1, b"ready\n")
            signal.pause()

        self._supervise(enter.fork(run, 2), ticket)

    def _op_route(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Run slirp4netns for a sandbox until the ticket is closed. fds: where it says it is ready, and its log."""
        pid = self._boxes[request["box"]].init_pid()

        def run() -> None:
            enter.redirect([self._null, fds[1], fds[1]])
            os.setsid()
            os.set_inheritable(fds[0], True)
            argv = [*request["argv"], f"--ready-fd={fds[0]}", "--netns-type=path", f"/proc/{pid}/ns/net", "tap0"]
            os.execve(argv[0], argv, {})

        self._supervise(enter.fork(run, 2), ticket)

    def _op_listen(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Make a socket that listens on a sandbox's loopback. fds: where to send it."""
        init = self._boxes[request["box"]].init()

        def run() -> None:
            if not request["network"]:
                linux.setns(init, linux.NEWNET)
            sockets.send_listener(socket.socket(fileno=fds[0]), request["port"])

        self._supervise(enter.fork(run, fds[0]), ticket)

    def _op_pytest(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Have the base image's waiting pytest grade a sandbox. fds: its results, output and compiled tests."""
        box = self._boxes[request["box"]]
        init, base = box.init(), request["layers"][0]
        if base not in self._zygotes:
            self._zygotes[base] = self._start_zygote(base)
        lent = _view_mounts(request, box)
        try:
            request["mounts"] = len(lent)
            lent += box.group.open()
            linux.send(self._zygotes[base], request, [init, *fds, *lent])
        finally:
            for fd in lent:
                os.close(fd)
        self._answer(ticket, code=0)

    def _start_zygote(self, base: str) -> socket.socket:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

        def start() -> None:
            enter.redirect([theirs.fileno(), self._null])
            code = linux.clone_tree(os.path.dirname(__file__))
            launch.mount_root([base], disk_mb=16)
            os.chdir(launch.ROOT)
            for name in ("tests", ".grader/inside"):
                os.makedirs(name, 0o755)
            linux.attach(code, ".grader/inside")
            linux.bind("/dev", "dev")
            linux.bind("/proc", "proc")
            os.chroot(".")
            os.chdir("/.grader")
            script = "import sys; sys.path.append('/.grader'); from inside import zygote; zygote.main()"
            os.execve("/usr/bin/python3", ["/usr/bin/python3", "-IB", "-c", script], {"LANG": "C.UTF-8"})

        with theirs:
            self._on_exit[enter.fork(start, 2)] = lambda _: self._zygotes.pop(base).close()
        return ours

    def _op_store(self, request: Request, ticket: int, fds: list[int]) -> None:
        """Do one of the jobs in `layers`, as the owner of the store's files. fds: its stdio."""
        if "box" in request:
            box = self._boxes[request["box"]]
            request["launcher"] = box.launcher
            request["spare_folder"] = _spare_folder(box) if request["job"] == "mount" else None
        request["folder"] = self._scratch.folder(os.urandom(8).hex()) if request.get("on_disk") else None
        if folder := request["folder"]:
            os.makedirs(folder, 0o755)

        def run() -> None:
            enter.redirect(fds)
            os.setsid()
            getattr(layers, request["job"])(request)

        def ended() -> None:
            self._discard(folder)
            if not self._config["sandbox_map"]:  # drillyard, which is not root, must be able to rename a new layer
                for name in os.listdir("partial"):
                    with suppress(OSError):
                        os.lchown(f"partial/{name}", os.stat(".").st_uid, -1)

        self._supervise(enter.fork(run, 2), ticket, ended)


def _view_mounts(request: Request, box: Box) -> list[int]:
    folder = None if request["memory_holds_writes"] else _spare_folder(box)
    return [linux.image_tree(request["layers"]), *([linux.clone_tree(folder)] if folder else [])]


def _spare_folder(box: Box) -> str | None:
    """For a sandbox that writes to disk, a new folder there that it cannot see. It goes with the sandbox."""
    if box.folder:
        os.mkdir(folder := f"{box.folder}/{os.urandom(8).hex()}", 0o755)
        return folder
    return None


def main() -> None:
    """The working directory is the store, which layer paths are relative to.

    The second argument is `mapped` if it is to make a user namespace. Standard input is the channel; in an engine's
    container, a third argument is the path of a socket to connect to instead.
    """
    if len(sys.argv) > 3:
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        channel.connect(sys.argv[3])
    else:
        channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
    os.umask(0o022)
    try:
        if sys.argv[2] == "mapped":
            linux.unshare(linux.NEWUSER)
        channel.send(b"unshared")
        if not (said := channel.recv(1 << 20)):  # meanwhile our parent writes the id maps
            return
        config = json.loads(said)
        with suppress(PermissionError):  # not allowed with a single id
            os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
        linux.private_mounts()
        linux.unshare(linux.NEWPID)
        if os.fork():
            channel.close()
            os.wait()
            cgroups.remove(config["cgroups"]["homes"], config["cgroups"]["prefix"])
            scratch.remove_abandoned(config["path"])
            return
        linux.mount("proc", "/proc", "", 2 | 4 | 8)  # nosuid, nodev, noexec
        warden = Warden(channel, config)
    except OSError as error:
        channel.send(str(error).encode())
        return
    channel.send(b"ready")
    warden.run()
