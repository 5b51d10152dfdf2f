"""Starts this process's warden (see `inside/warden.py`) when it is first needed, and sends it requests."""

import asyncio
import json
import os
import secrets
import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from drillyard.core.clock import Timeout
from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.text import printable
from drillyard.sandbox import file_systems
from drillyard.sandbox.backends import engine_warden, limits
from drillyard.sandbox.backends.pipes import Capture, End
from drillyard.sandbox.image import DEFAULT_PATH
from drillyard.sandbox.inside import linux
from drillyard.sandbox.store import cache_dir, store_dir
from drillyard.sandbox.user_ids import id_map

if sys.platform == "linux":
    import resource

_START = "import sys; sys.path.append(sys.argv[1]); from inside import warden; warden.main()"
_CODE = Path(__file__).parent.parent


def _host_path() -> str:
    return f"{DEFAULT_PATH}:{os.environ.get('PATH', '')}"


class _Warden:
    def __init__(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))  # a live sandbox takes about four
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the warden
        argv = [sys.executable, "-IS", "-c", _START, str(_CODE), "mapped" if id_map().has_namespaces else "unmapped"]
        if not (id_map().has_namespaces or _as_root_for):
            raise no_namespaces()
        try:
            self.channel = self._start_in_engine(argv) if is_in_engine() else self._start_here(argv)
            self.channel.settimeout(120)
            if (said := self.channel.recv(1000)) == b"unshared":
                self.channel.send(json.dumps(self._config()).encode())
                said = self.channel.recv(1000)
        except OSError as error:
            said = str(error).encode()
        if said != b"ready":
            self.process.kill()
            advice = namespace_advice() if id_map().has_namespaces else f"See that {_as_root_for} may start containers."
            raise DrillyardError(f"Cannot create a sandbox ({self.said() or said.decode()}). {advice}")

    def _start_here(self, argv: list[str]) -> socket.socket:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._run([*limits.available().scope_command, *argv], theirs.fileno())
        return ours

    def _start_in_engine(self, argv: list[str]) -> socket.socket:
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(path := f"{folder}/channel")
            listener.listen()
            self._run(engine_warden.command(_as_root_for, [*argv, path], _CODE, Path(path)), subprocess.DEVNULL)
            while not select.select([listener], [], [], 0.2)[0]:
                if self.process.poll() is not None:
                    raise OSError(f"{_as_root_for} did not start it")
            return listener.accept()[0]

    def _run(self, argv: list[str], stdin: int) -> None:
        self.process = subprocess.Popen(
            argv, stdin=stdin, stdout=self.log, stderr=self.log, cwd=store_dir(), start_new_session=True
        )

    def _config(self) -> dict[str, Any]:
        """Gives the warden its ids and its cgroups, and says what they are."""
        if (ids := id_map()).has_namespaces:
            ids.apply(self.process.pid)
        homes = {} if is_in_engine() else limits.homes_of(self.process.pid)
        prefix = f"{limits.prefix(os.getpid())}{secrets.token_hex(4)}-"  # a killed job may have had our pid
        groups = {"homes": homes, "unified": limits.available().unified, "prefix": prefix}
        return {"sandbox_map": ids.has_namespaces and ids.sandbox_map, "cgroups": groups, "path": _host_path()}

    def said(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        return os.pread(self.log.fileno(), 1000, max(0, size - 1000)).decode(errors="replace").strip()


_lock = threading.Lock()
_warden: _Warden | None = None
_as_root_for = ""


def allow_host_root(backend: str) -> None:
    """Let the warden be the host's root, should this host forbid user namespaces. Docker or Podman then runs it."""
    global _as_root_for
    _as_root_for = backend


def is_in_engine() -> bool:
    return not id_map().has_namespaces and _as_root_for != "apptainer"


def no_namespaces() -> DrillyardError:
    return DrillyardError(
        f"Cannot create a user namespace. {namespace_advice()} Without them, pass --sandbox docker, or as root "
        "--sandbox apptainer; or run `drillyard serve` on another machine, and pass its URL as the tasks."
    )


def _forget_in_child() -> None:
    """A forked child must not hold the channel, or the parent's sandboxes would outlive the parent."""
    global _warden, _lock
    if _warden:
        _warden.channel.close()
    _warden, _lock = None, threading.Lock()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_forget_in_child)


def namespace_advice(knobs: Path = Path("/proc/sys")) -> str:
    def is_set(knob: str, value: str) -> bool:
        path = knobs.joinpath(*knob.split("."))
        return os.access(path, os.R_OK) and path.read_text().strip() == value

    for knob, on in (("user.max_user_namespaces", "15000"), ("kernel.unprivileged_userns_clone", "1")):
        if is_set(knob, "0"):
            return f"User namespaces are switched off. Switch them on with `sudo sysctl -w {knob}={on}`."
    if is_set(knob := "kernel.apparmor_restrict_unprivileged_userns", "1"):
        python = os.path.realpath(sys.executable)
        return (
            f"AppArmor restricts user namespaces, as on Ubuntu since 23.10. Run `sudo sysctl -w {knob}=0`. Or allow "
            f'them to this Python alone: put `abi <abi/4.0>, profile drillyard "{python}" flags=(unconfined) '
            "{ userns, }` in /etc/apparmor.d/drillyard and run `sudo systemctl reload apparmor`."
        )
    return "drillyard needs user namespaces, which a container's own profile often forbids."


class Ticket:
    """A request that the warden is carrying out. It takes over `fds`. Closing it kills what the request started."""

    def __init__(self, request: dict[str, Any], fds: Sequence[int]) -> None:
        global _warden
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            with _lock:
                if _warden is None or _warden.process.poll() is not None:
                    _warden = _Warden()
                self._warden = _warden
                linux.send(_warden.channel, request, [theirs.fileno(), *fds])
            self._end = End(ours.detach())
        except OSError as error:
            raise FaultError(f"The sandbox helper does not answer: {error}") from None
        finally:
            ours.close()
            theirs.close()
            for fd in set(fds):
                os.close(fd)
        self._answer: dict[str, Any] | None = None
        self._reading = asyncio.Lock()

    async def wait(self) -> int:
        return int((await self.answer())["code"])

    async def answer(self) -> dict[str, Any]:
        async with self._reading:
            if self._answer is None:
                said = await self._end.read()
                self._answer = json.loads(said) if said else {"error": f"its helper ended. {self._warden.said()}"}
                self._end.close()
        if "error" in self._answer:
            raise FaultError(f"The sandbox failed: {self._answer['error']}")
        return self._answer

    def kill(self) -> None:
        with suppress(OSError):  # it has ended already
            os.write(self._end.fd, b".")

    def close(self) -> None:
        self._end.close()


async def store_job(job: str, *, stdin: Path | int | None = None, stdout: Path | None = None, **request: object) -> str:
    """Have the warden do one of the jobs in `inside/layers.py`, and return what that printed.

    It takes over `stdin` if that is a descriptor.
    """
    with open(stdin or os.devnull, "rb") as source, open(stdout or os.devnull, "wb") as sink, Capture() as said:
        fds = [os.dup(source.fileno()), os.dup(sink.fileno()) if stdout else said.writer, said.writer]
        source.close()
        with closing(Ticket({"op": "store", "job": job, **request}, fds)) as ticket:
            async with Timeout(3600):
                code = await ticket.wait()
        text = os.fsdecode(said.value())
    if code:
        cause = f"{printable(text.strip()[-500:])}\n{file_systems.advice(cache_dir())}".strip()
        raise FaultError(f"Writing to the image cache in {store_dir()} failed: {cause}")
    return text


async def run_on_store(argv: Sequence[str], *, stdin: Path | None = None) -> str:
    """Run a trusted host program in the store as the owner of its files, and return what it printed."""
    return await store_job("run", argv=list(argv), path=_host_path(), stdin=stdin)
