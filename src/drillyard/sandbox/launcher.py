"""Starts this process's warden (see `inside/warden.py`) when it is first needed, and sends it requests."""

import asyncio
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.sandbox.ids import id_map
from drillyard.sandbox.inside import linux
from drillyard.sandbox.interface import DEFAULT_PATH
from drillyard.sandbox.pipes import End, HeadAndTail, pipe
from drillyard.sandbox.store import store_dir

_START = "import sys; sys.path.append(sys.argv[2]); from inside import warden; warden.main()"


class _Warden:
    def __init__(self) -> None:
        bwrap = shutil.which("bwrap")
        if not bwrap:
            raise DrillyardError("bubblewrap is not installed. Install it, for example with `apt install bubblewrap`.")
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))  # a live sandbox takes about four
        config = {"bwrap": bwrap, "sandbox_map": id_map().sandbox_map, "path": DEFAULT_PATH}
        self.owner = os.getpid()
        self.channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the warden
        with theirs:
            argv = [sys.executable, "-IS", "-c", _START, json.dumps(config), str(Path(__file__).parent)]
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


os.register_at_fork(after_in_child=_forget_in_child)


def namespace_advice() -> str:
    for knob, off, on in (
        ("user.max_user_namespaces", "0", "15000"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ):
        with suppress(OSError):
            if Path("/proc/sys", *knob.split(".")).read_text().strip() == off:
                return f"User namespaces are switched off. Switch them on with `sudo sysctl -w {knob}={on}`."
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


async def run_on_store(argv: Sequence[str], *, stdin: Path | None = None, box: int | None = None) -> str:
    """Run a trusted host program in the store as the owner of its files, and return what it printed."""
    source = os.open(stdin or os.devnull, os.O_RDONLY)
    reader, writer = pipe()
    end, said = End(reader), HeadAndTail(1 << 20)
    end.drain(said.add)
    ticket = None
    try:
        ticket = Ticket({"op": "store", "argv": list(argv), "box": box}, [source, writer, writer])
        async with asyncio.timeout(3600):
            code = await ticket.wait()
        end.flush(said.add)
    finally:
        end.close()
        if ticket:
            ticket.close()
    text = said.value().decode(errors="replace")
    if code:
        raise FaultError(f"`{argv[0]}` failed in {store_dir()}: {text.strip()[-500:]}. Check the free space there.")
    return text
