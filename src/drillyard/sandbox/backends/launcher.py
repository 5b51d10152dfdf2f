"""Starts this process's warden (see `inside/warden.py`) when it is first needed, and sends it requests."""

import asyncio
import dataclasses
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.text import printable
from drillyard.sandbox.backends import limits
from drillyard.sandbox.backends.pipes import Capture, End
from drillyard.sandbox.image import DEFAULT_PATH
from drillyard.sandbox.inside import linux
from drillyard.sandbox.store import store_dir
from drillyard.sandbox.user_ids import id_map

if sys.platform == "linux":
    import resource

_START = "import sys; sys.path.append(sys.argv[2]); from inside import warden; warden.main()"
_starts = itertools.count()


def _host_path() -> str:
    return f"{DEFAULT_PATH}:{os.environ.get('PATH', '')}"


class _Warden:
    def __init__(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))  # a live sandbox takes about four
        groups = dataclasses.asdict(limits.available()) | {"prefix": f"{limits.prefix(os.getpid())}{next(_starts)}-"}
        config = {"sandbox_map": id_map().sandbox_map, "cgroups": groups, "path": _host_path()}
        self.channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the warden
        with theirs:
            argv = [sys.executable, "-IS", "-c", _START, json.dumps(config), str(Path(__file__).parent.parent)]
            self.process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=self.log, stderr=self.log, cwd=store_dir(), start_new_session=True
            )
        self.channel.settimeout(120)
        try:
            if (said := self.channel.recv(1000)) == b"unshared":
                id_map().apply(self.process.pid)
                self.channel.send(b".")
                said = self.channel.recv(1000)
        except OSError as error:
            said = str(error).encode()
        if said != b"ready":
            self.channel.close()
            raise DrillyardError(f"Cannot create a sandbox ({said.decode() or self.said()}). {namespace_advice()}")

    def said(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        return os.pread(self.log.fileno(), 1000, max(0, size - 1000)).decode(errors="replace").strip()


_lock = threading.Lock()
_warden: _Warden | None = None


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
    return "drillyard needs user namespaces, which a container's own profile often forbids. Run `drillyard doctor`."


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
        async with self._reading:
            if self._answer is None:
                said = await self._end.read()
                self._answer = json.loads(said) if said else {"error": f"its helper ended. {self._warden.said()}"}
                self._end.close()
        if "error" in self._answer:
            raise FaultError(f"The sandbox failed: {self._answer['error']}")
        return int(self._answer["code"])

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
            async with asyncio.timeout(3600):
                code = await ticket.wait()
        text = os.fsdecode(said.value())
    if code:
        raise FaultError(f"Writing to the image cache in {store_dir()} failed: {printable(text.strip()[-500:])}")
    return text


async def run_on_store(argv: Sequence[str], *, stdin: Path | None = None) -> str:
    """Run a trusted host program in the store as the owner of its files, and return what it printed."""
    return await store_job("run", argv=list(argv), path=_host_path(), stdin=stdin)
