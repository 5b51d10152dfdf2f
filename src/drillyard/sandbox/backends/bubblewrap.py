"""The bubblewrap and Apptainer back ends: that program on an overlay whose writable layer has a capped size.

The program makes a sandbox's namespaces and mounts. The warden then puts each process into them.
"""

import asyncio
import itertools
import os
import re
import secrets
import shutil
import socket
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

from drillyard.core.clock import Timeout
from drillyard.core.errors import FaultError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import builtin, file_systems, network, store, user_ids
from drillyard.sandbox.backends import git_objects, limits, messages, programs, self_test
from drillyard.sandbox.backends.crowding import Crowding
from drillyard.sandbox.backends.interface import COPY_S, MAX_OUTPUT_BYTES, Exec, Need, Process, Sandbox
from drillyard.sandbox.backends.launcher import Ticket, is_in_engine, run_on_store, store_job
from drillyard.sandbox.backends.pipes import Capture, End, HeadAndTail, feeding, pipe, received_listener
from drillyard.sandbox.backends.wiring import Wiring
from drillyard.sandbox.file import Copy, File
from drillyard.sandbox.guard import Guard, guarded_env, view_request
from drillyard.sandbox.image import DEFAULT_PATH, Image
from drillyard.sandbox.inside import linux, seccomp

if sys.platform == "linux":
    import termios

MAX_IN_MEMORY_MB = 1024
"""A sandbox that may write more than this writes to disk."""
_MIN_FREE_MB = 256
_DEADLINE_S = 120  # for our own machinery, on a loaded host
_MAX_COMPILED_BYTES = 256 << 10
_numbers = itertools.count()


@dataclass
class _Process:
    ticket: Ticket
    input: End
    output: End

    async def write(self, data: bytes) -> None:
        await self.input.write(data)

    async def read(self) -> bytes:
        return await self.output.read()

    async def wait(self) -> int:
        return await self.ticket.wait()

    def kill(self) -> None:
        self.ticket.kill()


class Bubblewrap(Sandbox):
    name = "bubblewrap"
    covered: tuple[str, ...] = ()
    """Files of the image that the program mounts its own over."""

    def __init__(self, image: Image, settings: SandboxSettings, wiring: Wiring | None = None) -> None:
        super().__init__(image, settings, wiring)
        self._number = next(_numbers)
        self._open: list[End | Ticket] = []
        self._life: Ticket | None = None
        self._lent_env: Mapping[str, str] = {}
        self._on_host_network = settings.network and not (self.wiring.group or self._has_router)
        self._on_disk = writes_to_disk(is_large=settings.disk_mb > MAX_IN_MEMORY_MB)
        self._crowding = Crowding(1 if "cpu limit" in self.lacks() else min(1, settings.cpus or 1))
        self._look: asyncio.Task[None] | None = None

    @property
    def _has_router(self) -> bool:
        return self.settings.network and self.wiring.own_network and "own network" not in self.lacks()

    @classmethod
    def lacks(cls) -> Mapping[Need, str]:
        return _lacks()

    @classmethod
    @asynccontextmanager
    async def together(cls, sandboxes: Sequence[Self]) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.enter_context(closing(Ticket({"op": "share", "group": sandboxes[0].wiring.group}, [])))
            for sandbox in sandboxes:  # in turn, since the first to mount a shared folder fills it
                await stack.enter_async_context(sandbox)
            members = [{"box": one._number, "ports": asdict(one.wiring)["ports"]} for one in sandboxes]
            reader, writer = pipe()
            with closing(End(reader)) as said:
                ticket = stack.enter_context(closing(Ticket({"op": "connect", "members": members}, [writer])))
                await _ready(said, ticket, "The services' network")
            yield

    async def __aenter__(self) -> Self:
        await self_test.require(self)
        self._require_room()
        launcher = {"launcher": self.name, "program": _program(self.name), "path": DEFAULT_PATH}
        sizes = {key: getattr(self.settings, key) for key in ("disk_mb", "memory_mb", "processes", "cpus")}
        sizes["on_disk"] = self._on_disk
        wiring: dict[str, Any] = {"wiring": asdict(self.wiring), "hosts": self.wiring.hosts_text()}
        wiring["copied_up"] = await git_objects.in_layers(self.image.layers)
        try:
            reader, writer = pipe()
            with closing(End(reader)) as said:
                self._life = Ticket(self._request("start", **launcher, **sizes, **wiring), [writer])
                await _ready(said, self._life, "The sandbox")
            if self._on_host_network:
                files, self._lent_env = network.lent()
                own = self.wiring.hosts_text().encode() if self.wiring.hosts is not None else b""
                await self.write_files(files | {"/etc/hosts": File(own + files["/etc/hosts"].data)})
            elif self._has_router:
                await self._route()
            if self.settings.network and self.wiring.nameservers:
                lines = "".join(f"nameserver {address}\n" for address in self.wiring.nameservers)
                await self.write_files({"/etc/resolv.conf": File(lines.encode())})
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cancel_background()
        if self._look:
            self._look.cancel()
        try:
            if self._life:
                self._life.kill()
                with suppress(FaultError, TimeoutError):  # the ticket is closed below, which kills as well
                    async with Timeout(_DEADLINE_S):
                        await self._life.wait()
        finally:
            for item in (*self._open, self._life):
                if item:
                    item.close()
            self._open.clear()

    def core_wait_s(self) -> float:
        if self._crowding.tick(time.monotonic()) and (not self._look or self._look.done()):
            self._look = asyncio.create_task(self._look_at_activity())
        return self._crowding.waited_s

    async def _look_at_activity(self) -> None:
        with suppress(FaultError), closing(Ticket(self._request("activity"), [])) as ticket:  # it may have ended
            seen = await ticket.answer()
            self._crowding.add(seen["cpu_s"], runnable=seen["runnable"])

    def _require_room(self) -> None:
        """Asked at the start and again before grading, since on a full disk a right solution may have failed."""
        if self._on_disk and shutil.disk_usage(store.store_dir()).free < _MIN_FREE_MB << 20:
            raise FaultError(f"The disk of {store.cache_dir()} is full. Run `drillyard clean --layers`, or make room.")

    async def _route(self) -> None:
        files, self._lent_env, needs_loopback = network.lent_behind_router()
        argv = [_program("slirp4netns"), "--configure", "--mtu=65520", "--enable-sandbox", "--enable-seccomp"]
        argv += [] if needs_loopback else ["--disable-host-loopback"]
        reader, writer = os.pipe()
        with closing(End(reader)) as ready, Capture() as said:
            self._open.append(ticket := Ticket(self._request("route", argv=argv), [writer, said.writer]))
            with suppress(TimeoutError):
                if await asyncio.wait_for(ready.read(), _DEADLINE_S):
                    self._own(os.dup(said.end.fd)).drain(lambda _: None)
                    return await self.write_files(files)
            ticket.kill()
            await ticket.wait()
            raise FaultError(f"slirp4netns did not start: {said.value().decode(errors='replace').strip()[-300:]}")

    def _own(self, fd: int) -> End:
        self._open = [item for item in self._open if not (isinstance(item, End) and item.fd < 0)]
        self._open.append(end := End(fd))
        return end

    def _request(self, op: str, **more: object) -> dict[str, Any]:
        return {
            "op": op,
            "box": self._number,
            "layers": self.image.layers,
            "network": self._on_host_network,
            "data_mb": self.settings.memory_mb if "memory limit" in self.lacks() else None,
            "user_namespace": user_ids.id_map().has_namespaces,
            "memory_holds_writes": file_systems.memory_holds_writes(),
            **more,
        }

    def _layers(self, guard: Guard | None) -> tuple[str, ...]:
        return (*self.image.layers, *(guard.layers if guard else ()))

    def _entry(
        self, op: str, user: str | None, cwd: str | None, env: Mapping[str, str] | None, guard: Guard | None
    ) -> dict[str, Any]:
        """A request to start a process inside."""
        if guard:
            self._require_room()
        variables = {**self._lent_env, **self.image.env, **(env or {})}
        return self._request(
            op,
            layers=self._layers(guard),
            user=user,
            cwd=cwd or self.image.workdir,
            env=guarded_env(variables) if guard else variables,
            guard=guard and view_request(guard, self.settings.disk_mb),
            processes=self.settings.processes,
            uncover=self.covered,
        )

    async def exec(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float,
        user: str | None = None,
        stdin: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        guard: Guard | None = None,
    ) -> Exec:
        request = self._entry("spawn", user, cwd, env, guard) | {"argv": list(argv), "tty": False}
        return await self._run(request, linux.memory_file(stdin), timeout_s)

    async def copy(self, step: Copy, *, timeout_s: float) -> Exec:
        """Needs no program of the image's."""
        request = self._entry("spawn", None, "/", None, None) | {"copy": messages.copy(step)}
        async with feeding(messages.contents([step])) as stdin:
            return await self._run(request, stdin, timeout_s)

    async def write_files(self, files: Mapping[str, File]) -> None:
        if (done := await self.copy(Copy("", files), timeout_s=COPY_S)).code:
            raise FaultError(f"Could not copy files into the sandbox: {done.output.strip()[-300:]}")

    async def _run(self, request: dict[str, Any], stdin: int, timeout_s: float) -> Exec:
        """It takes over `stdin`."""
        pipes = pipe(), pipe()
        streams = [(self._own(reader), HeadAndTail(MAX_OUTPUT_BYTES)) for reader, _ in pipes]
        for end, kept in streams:
            end.drain(kept.add)  # this goes on after we return, so that a server left running can still print
        faults, fault_writer = os.pipe()
        with closing(End(faults)) as fault:
            fds = [stdin, *(writer for _, writer in pipes), fault_writer]
            with closing(Ticket(request, fds)) as ticket:
                try:
                    async with Timeout(timeout_s, self.core_wait_s):
                        code, timed_out = await ticket.wait(), False
                except TimeoutError:
                    code, timed_out = 137, True
            if cause := fault.read_now():
                raise FaultError(f"Cannot enter the sandbox: {cause.decode(errors='replace')}")
        for end, kept in streams:
            end.flush(kept.add)
        return Exec(code, streams[0][1].value(), streams[1][1].value(), timed_out)

    async def spawn(
        self, argv: Sequence[str], *, tty: bool = False, user: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        if tty:
            master, terminal = os.openpty()
            termios.tcsetwinsize(terminal, (24, 80))
            ours, theirs = [self._own(master)] * 2, [terminal] * 3
        else:
            (stdin, feeder), (reader, stdout) = os.pipe(), pipe()
            ours, theirs = [self._own(feeder), self._own(reader)], [stdin, stdout, stdout]
        ticket = Ticket(self._entry("spawn", user, None, env, None) | {"argv": list(argv), "tty": tty}, theirs)
        self._open.append(ticket)
        return _Process(ticket, *ours)

    async def preloaded_pytest(
        self, test_file: str, guard: Guard, compiled: bytearray, *, timeout_s: float, env: Mapping[str, str]
    ) -> Exec | None:
        if not _has_builtin_python(self._layers(guard), self.image.env["PATH"]):
            return None
        pipes = os.pipe(), pipe()  # the results pipe is not for reopening
        results, output = (self._own(reader) for reader, _ in pipes)
        lines, printed = HeadAndTail(MAX_OUTPUT_BYTES), HeadAndTail(8192)
        output.drain(printed.add)
        request = self._entry("pytest", None, None, env, guard) | {"test_file": test_file}
        code = self._own(linux.memory_file(bytes(compiled)))
        ticket = Ticket(request, [*(writer for _, writer in pipes), os.dup(code.fd)])
        timed_out = False
        try:
            # The clock starts with the first line, so that waiting for the grader to start is not the agent's time.
            async with Timeout(_DEADLINE_S, self.core_wait_s) as clock:
                await ticket.wait()
                while data := await results.read():
                    if not lines.total:
                        clock.allow(timeout_s)
                    lines.add(data)
                    if data.endswith(b'{"finished": true}\n'):
                        if not compiled and (size := os.fstat(code.fd).st_size) <= _MAX_COMPILED_BYTES:
                            compiled[:] = os.pread(code.fd, size, 0)
                        break
                else:  # the grader was killed, which is the agent's doing only if the sandbox is still there
                    with closing(Ticket(self._request("confirm"), [])) as alive:
                        await alive.wait()
        except TimeoutError:
            timed_out = True
        finally:
            ticket.close()
            results.close()
            code.close()
        output.flush(printed.add)
        return Exec(0, lines.value(), printed.value(), timed_out)

    async def listen(self, port: int = 0) -> socket.socket:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        with ours, closing(Ticket(self._request("listen", port=port), [theirs.detach()])) as ticket:
            with suppress(TimeoutError):
                await asyncio.wait_for(ticket.wait(), _DEADLINE_S)
            return received_listener(ours)

    async def store_job(self, job: str, **request: Any) -> str:
        """Have one of the jobs in `inside/layers.py` done to this sandbox."""
        return await store_job(job, box=self._number, **request)

    async def save_layer(self, path: str, skip: Sequence[str] = ()) -> None:
        """Copy what has been written to `path` in the store, less the patterns in `skip` and what was lent."""
        lent = map(re.escape, network.REPLACED) if self.settings.network else ()
        await store_job("save", box=self._number, target=path, skip="|".join([*skip, *lent]))

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Image]:
        # It stays among the partial layers, so that `clean` removes it once its lock is free.
        layer = f"partial/{secrets.token_hex(12)}"
        try:
            async with store.locked(layer):
                await self.save_layer(layer)
                yield replace(self.image, layers=(*self.image.layers, layer))
        finally:
            await run_on_store(["rm", "-rf", layer])
            store.forget(layer)


class Apptainer(Bubblewrap):
    name = "apptainer"
    covered = ("/etc/hostname", "/etc/resolv.conf")


async def _ready(end: End, ticket: Ticket, what: str) -> None:
    try:
        async with Timeout(_DEADLINE_S):
            said = await end.read()
    except TimeoutError:
        said = f"no answer in {_DEADLINE_S} s".encode()
    if said != b"ready\n":
        if not said:
            await ticket.wait()
        raise FaultError(f"{what} did not start: {said.decode(errors='replace').strip()}")


def writes_to_disk(*, is_large: bool) -> bool:
    return not file_systems.memory_holds_writes() or (is_large and "disk storage" not in _lacks())


def builder(backend: str) -> type[Bubblewrap]:
    """What runs the steps of a build. A host that has Apptainer need not have bubblewrap."""
    return Apptainer if backend == Apptainer.name else Bubblewrap


@cache
def _program(name: str) -> str:
    return programs.find("bwrap" if name == Bubblewrap.name else name, f"The {name} sandbox", name)


@cache
def _lacks() -> dict[Need, str]:
    lacks: dict[Need, str] = {}
    if not user_ids.id_map().several_users:
        lacks["several users"] = lacks["sudo"] = user_ids.advice()
    elif "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        lacks["sudo"] = "drillyard was started with no-new-privileges, which sandboxes inherit."
    controllers = {} if is_in_engine() else limits.available().homes
    if "memory" not in controllers:
        lacks["memory limit"] = limits.ADVICE
    if "cpu" not in controllers:
        lacks["cpu limit"] = limits.CPU_ADVICE
    if advice := file_systems.advice(store.cache_dir()):
        lacks["disk storage"] = f"A sandbox's writes count as its memory. {advice}"
    if not (shutil.which("slirp4netns") and os.access("/dev/net/tun", os.R_OK | os.W_OK)):
        lacks["own network"] = (
            "Sandboxes that have the network share this host's ports, so their servers may clash. "
            "Install the package slirp4netns, and make sure that you may open /dev/net/tun."
        )
    if not seccomp.FILTER:
        lacks["seccomp"] = f"There is no seccomp filter for {os.uname().machine}. Pass --sandbox docker to have one."
    return lacks


@lru_cache(maxsize=4096)
def _has_builtin_python(layers: tuple[str, ...], path: str) -> bool:
    """Whether `python3` in this image is the program that the waiting pytest runs on."""
    above = (f"{store.store_dir() / layer}{folder}/python3" for layer in layers[1:] for folder in path.split(":"))
    return layers[0] == builtin.LAYER and not any(map(os.path.lexists, above))
