"""The Docker and Podman back ends: a container for each sandbox, and `exec` for each process.

A container lasts as long as we hold its standard input, so it ends with us however we end. The grader's view is made
by `inside/sidecar.py` in a second container. The engine must be on this machine, which lends that one its code.
"""

import asyncio
import json
import os
import secrets
import shlex
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from drillyard.core.clock import Timeout
from drillyard.core.errors import FaultError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import builtin, file_systems, network, store
from drillyard.sandbox.backends import programs, self_test, transfer
from drillyard.sandbox.backends.engine import MOUNTED, Engine
from drillyard.sandbox.backends.interface import COPY_S, Exec, Need, Process, Sandbox
from drillyard.sandbox.backends.pipes import Capture, End, received_listener
from drillyard.sandbox.backends.programs import Program
from drillyard.sandbox.backends.wiring import Wiring
from drillyard.sandbox.file import File
from drillyard.sandbox.guard import Guard, guarded_env, view_request
from drillyard.sandbox.image import Image
from drillyard.sandbox.inside import cgroups, launch, linux

if sys.platform == "linux":
    import resource
    import termios

_DEADLINE_S = 120
_MAX_ULIMIT = 32768
_AGENT_CAPABILITIES = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE SYS_CHROOT"
_AGENT_CAPABILITIES += " AUDIT_WRITE SETFCAP NET_RAW"
_SIDECAR_CAPABILITIES = f"{_AGENT_CAPABILITIES} WAKE_ALARM SYS_ADMIN SYS_PTRACE"
# An engine cannot signal what `exec` started, so each process first says its pid.
_ANNOUNCE = 'cd "$0" 2>/dev/null || cd /; unset OLDPWD; {}echo $$; exec "$@"'
_LENT = "/.drillyard"
_SIDECAR = f"import sys; sys.path.append('{_LENT}-code'); from inside import sidecar; sidecar.{{}}()"


@dataclass
class _Process:
    sandbox: "Docker"
    program: Program
    input: End
    output: End
    pid: int | None
    early: bytes

    async def write(self, data: bytes) -> None:
        await self.input.write(data)

    async def read(self) -> bytes:
        early, self.early = self.early, b""
        return early or await self.output.read()

    async def wait(self) -> int:
        code = await self.program.wait()
        return code if self.pid else 127

    def kill(self) -> None:
        if self.pid:
            self.sandbox.kill_soon(self.pid)


class Docker(Sandbox):
    name = "docker"
    needs_builtin_image = True

    def __init__(self, image: Image, settings: SandboxSettings, wiring: Wiring | None = None) -> None:
        super().__init__(image, settings, wiring)
        self._engine = Engine(self.name)
        self._container = f"drillyard-{secrets.token_hex(8)}"
        self._open = ExitStack()
        self._life: tuple[End, Program] | None = None
        self._lent_env: Mapping[str, str] = {}

    @classmethod
    def lacks(cls) -> Mapping[Need, str]:
        return {
            "disk limit": f"{cls.name} can limit the size of each file, but not of all that a sandbox writes.",
            "own network": f"Under --sandbox {cls.name}, sandboxes that have the network share this host's ports.",
            "several services": f"--sandbox {cls.name} runs only one. Pass --sandbox bubblewrap or apptainer.",
        }

    async def __aenter__(self) -> Self:
        await self_test.require(self)
        try:
            self._tag = await self._engine.load(self.image.layers)
            argv = [*self._run(self._container, _AGENT_CAPABILITIES, self.settings.processes), *self._wiring()]
            argv += ["--network", "host" if self.settings.network else "none", "--ipc", "shareable"]
            argv += [self._tag, "/bin/bash", "-c", launch.INIT]
            (stdin, feeder), (reader, stdout) = os.pipe(), os.pipe()
            with Capture() as errors, closing(End(reader)) as said:
                self._life = End(feeder), Program(argv, [stdin, stdout, errors.writer])
                if (await _first_line(said))[0] != b"ready":
                    raise FaultError(f"The sandbox did not start: {errors.value().decode(errors='replace').strip()}")
            await self._arrange_folders()
            if self.settings.network:
                files, self._lent_env = network.lent()
                await self.write_files({path: file for path, file in files.items() if path not in MOUNTED})
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cancel_background()
        with self._open:
            if self._life:
                feeder, program = self._life
                feeder.close()
                with closing(program):
                    try:
                        await asyncio.wait_for(program.wait(), 10)
                    except TimeoutError:  # the agent may hold process 1's input open
                        await self._engine.succeeds("rm", "--force", self._container)

    def _wiring(self) -> list[str]:
        wiring = self.wiring
        hosts = [*(wiring.hosts or ()), ("127.0.0.1", wiring.hostname)]
        flags = [f"--add-host={name}:{address}" for address, names in hosts for name in names.split()]
        flags += [f"--tmpfs={one.target}:exec,size={one.size_mb}m,mode={one.mode:o}" for one in wiring.tmpfs]
        flags += [f"--dns={address}" for address in wiring.nameservers if self.settings.network]
        if self.settings.cpus and self.settings.cpus < (os.cpu_count() or 1):
            flags.append(f"--cpus={max(0.01, self.settings.cpus):.2f}")
        return [*flags, "--hostname", wiring.hostname, f"--shm-size={self.settings.memory_mb}m"]

    async def _arrange_folders(self) -> None:
        commands = [["rm", "-rf", "--", path] for path in self.wiring.removed]
        commands += [["mkdir", "-p", "-m", f"{mode:o}", "--", path] for path, mode in self.wiring.folders]
        if commands:
            done = await self.exec(["/bin/sh", "-ec", "\n".join(map(shlex.join, commands))], timeout_s=_DEADLINE_S)
            if done.code:
                raise FaultError(f"The sandbox did not start: {done.output.strip()[-300:]}")

    def _run(self, name: str, capabilities: str, processes: int) -> list[str]:
        memory = f"{self.settings.memory_mb}m"
        argv = [self._engine.program, "run", "--rm", "-i", "--name", name, "--pull", "never", "--log-driver", "none"]
        argv += ["--memory", memory, "--memory-swap", memory, "--pids-limit", str(processes)]
        argv += ["--ulimit", f"fsize={self.settings.disk_mb << 20}", "--ulimit", "core=0", "--cap-drop", "ALL"]
        for key, kind in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
            most = resource.getrlimit(kind)[1]  # Podman would otherwise ask for more than it may have
            argv += ["--ulimit", f"{key}={most if 0 < most < _MAX_ULIMIT else _MAX_ULIMIT}"]
        return argv + [f"--cap-add={capability}" for capability in capabilities.split()]

    def _exec(self, user: str | None, cwd: str | None, env: Mapping[str, str] | None, first: str = "") -> list[str]:
        name = (user or "root").partition(":")[0]
        variables = {"USER": name, "LOGNAME": name, **self._variables(env)}
        argv = [self._engine.program, "exec", "-i", "--user", user or "0:0"]
        argv += [f"--env={key}={value}" for key, value in variables.items()]
        return [*argv, self._container, "/bin/sh", "-c", _ANNOUNCE.format(first), cwd or self.image.workdir]

    def _variables(self, env: Mapping[str, str] | None) -> dict[str, str]:
        return {**self._lent_env, **self.image.env, **(env or {})}

    async def _sidecar(self, name: str, job: str, layers: Sequence[str] = (), volumes: Sequence[str] = ()) -> list[str]:
        """The command that runs a function of `inside/sidecar.py`, on the image with `layers` above it."""
        tag = await self._engine.load((*self.image.layers, *layers)) if layers else self._tag
        base = store.store_dir() / builtin.LAYER
        libraries = next((base / "usr/lib").glob("*-linux-gnu*")).relative_to(base)
        loader = next((base / libraries).glob("ld-linux*")).name
        argv = self._run(name, _SIDECAR_CAPABILITIES, cgroups.SPARE_PROCESSES + self.settings.processes)
        argv += [f"--{kind}=container:{self._container}" for kind in ("pid", "ipc", "network")]
        argv += ["--read-only", "--security-opt=apparmor=unconfined", "--security-opt=seccomp=unconfined"]
        # The image's own loader settings must not reach the privileged Python.
        lent = {_LENT: base, f"{_LENT}-code/inside": Path(launch.__file__).parent, "/etc/ld.so.preload": os.devnull}
        argv += [f"--volume={source}:{target}:ro" for target, source in lent.items()]
        argv += [f"--volume={volume}" for volume in volumes]
        argv += [tag, f"{_LENT}/{libraries}/{loader}", "--inhibit-cache", "--library-path"]
        argv += [f"{_LENT}/{libraries}", f"{_LENT}/usr/bin/python3", "-ISB", "-X", "utf8"]
        return [*argv, "-c", _SIDECAR.format(job)]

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
        sidecar = f"{self._container}-{secrets.token_hex(4)}"
        if guard:
            request = {"argv": list(argv), "user": user, "cwd": cwd or self.image.workdir}
            asked = view_request(guard, self.settings.disk_mb, MOUNTED)
            volumes = [] if file_systems.memory_holds_writes() else [f"{_LENT}-writes"]  # goes with its container
            request["writes"] = next(iter(volumes), None)
            body = json.dumps(request | {"env": guarded_env(self._variables(env)), "guard": asked}).encode()
            command = await self._sidecar(sidecar, "main", guard.layers, volumes)
            stdin = b"%16d%s%s" % (len(body), body, stdin)
        else:
            command = [*self._exec(user, cwd, env), *argv]
        with Capture(later=True) as output, Capture() as errors:
            program = Program(command, [linux.memory_file(stdin), output.writer, errors.writer])
            with closing(program):
                line, early = await _first_line(output.end)
                if not line.isdigit():
                    return await self._unstarted(program, line + early, errors, guard)
                output.start(early)
                ended = False
                try:
                    async with Timeout(timeout_s):
                        code, ended = await program.wait(), True
                except TimeoutError:
                    code = 137
                finally:
                    if not ended:
                        await self._engine.succeeds(*(["kill", sidecar] if guard else self._kill(-int(line))))
                return Exec(code, output.value(), errors.value(), timed_out=not ended)

    async def _unstarted(self, program: Program, said: bytes, errors: Capture, guard: Guard | None) -> Exec:
        """The sandbox may be too wrecked to start a process. That is the agent's doing, unlike a dead engine."""
        code = 1
        with suppress(TimeoutError):
            code = await asyncio.wait_for(program.wait(), 10)
        said += errors.value()
        running = await self._engine.call("inspect", "--format", "{{.State.Running}}", self._container)
        if running.strip() != "true" or (guard and code != 137):
            raise FaultError(f"The sandbox failed: {said.decode(errors='replace').strip()[-500:]}")
        return Exec(code if guard else 127, b"", said)

    def _kill(self, pid: int) -> list[str]:
        """A negative pid is a group, which the process leads if the runtime gave it a session."""
        script = f"kill -s KILL -- {pid} {abs(pid)}"
        return ["exec", "--user", "0:0", self._container, "/bin/sh", "-c", script]

    def kill_soon(self, pid: int) -> None:
        null = os.open(os.devnull, os.O_RDWR)
        self._open.callback(Program([self._engine.program, *self._kill(pid)], [null] * 3).close)

    async def spawn(
        self, argv: Sequence[str], *, tty: bool = False, user: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        command = [*self._exec(user, None, env, "stty rows 24 cols 80; " if tty else "exec 2>&1; "), *argv]
        if tty:
            command.insert(2, "--tty")
            master, terminal = os.openpty()
            termios.tcsetwinsize(terminal, (24, 80))
            ours, theirs = [End(master)] * 2, [terminal] * 3
        else:
            (stdin, feeder), (reader, stdout) = os.pipe(), os.pipe()
            ours, theirs = [End(feeder), End(reader)], [stdin, stdout, stdout]
        for end in ours:
            self._open.callback(end.close)
        program = self._open.enter_context(closing(Program(command, theirs)))
        line, early = await _first_line(ours[1])
        if line.isdigit():
            return _Process(self, program, ours[0], ours[1], int(line), early)
        await self._engine.call("inspect", self._container)  # raises if it is the engine that failed
        return _Process(self, program, ours[0], ours[1], None, line + early)

    async def write_files(self, files: Mapping[str, File]) -> None:
        process = await self.spawn(["tar", "-xmpf", "-", "-C", "/"])
        said = self.in_background(_all_output(process))
        async with Timeout(COPY_S):
            with suppress(BrokenPipeError):  # it has failed, and says why
                for data in transfer.pack(files):
                    await process.write(data)
            assert isinstance(process, _Process)
            process.input.close()
            if await process.wait():
                raise FaultError(f"Could not copy files into the sandbox: {await said}")

    async def listen(self, port: int = 0) -> socket.socket:
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ours:
            ours.bind(path := f"{folder}/channel")
            name = f"{self._container}-{secrets.token_hex(4)}"
            argv = await self._sidecar(name, "listen", volumes=[f"{path}:{_LENT}-channel"])
            if (done := await programs.run([*argv, f"{_LENT}-channel", str(port)], timeout_s=_DEADLINE_S)).code:
                raise FaultError(f"Cannot listen in the sandbox: {done.output.strip()[-500:]}")
            return received_listener(ours)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Image]:
        layers = (*self.image.layers, f"snapshot-{secrets.token_hex(8)}")
        try:
            await self._engine.call("commit", self._container, Engine.tag(layers), timeout_s=600)
            yield replace(self.image, layers=layers)
        finally:
            await self._engine.succeeds("rmi", Engine.tag(layers))


class Podman(Docker):
    name = "podman"


async def _all_output(process: Process) -> str:
    tail = b""
    while data := await process.read():
        tail = (tail + data)[-300:]
    return tail.decode(errors="replace").strip()


async def _first_line(end: End) -> tuple[bytes, bytes]:
    """And what came with it."""
    data = b""
    try:
        async with Timeout(_DEADLINE_S):
            while b"\n" not in data and (more := await end.read()):
                data += more
    except TimeoutError:
        raise FaultError(f"The container engine gave no answer in {_DEADLINE_S} s.") from None
    line, _, rest = data.partition(b"\n")
    return line.strip(), rest
