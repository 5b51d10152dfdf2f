"""Keeps emulators running, one to a shard. One that dies or is set aside is restarted, and the others go on."""

import asyncio
from asyncio.subprocess import Process
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import IO

from pydantic import Field, PositiveFloat

from drillyard.core.errors import DrillyardError, FaultError, UsageError, suggest
from drillyard.core.progress import log
from drillyard.core.records import Frozen
from drillyard.core.settings import Settings
from drillyard.worlds.android import sdk
from drillyard.worlds.android.drivers.adb_server import PRIVATE, adb_call, adb_server
from drillyard.worlds.android.pool import Shard
from drillyard.worlds.android.ports import MAX_SHARDS, Ports, is_free
from drillyard.worlds.android.programs import running
from drillyard.worlds.android.suite import BRIDGE

_POLL_S = 0.25
_MAX_PAUSE_S = 60


class EmulatorSettings(Settings):
    avd: str
    count: int = Field(default=1, ge=1, le=MAX_SHARDS)
    android_world: str | None = None
    """The Python that has android_world. Without it the shards are for plain adb."""
    setup: bool = False
    emulator: str = "emulator"
    emulator_args: tuple[str, ...] = ()
    adb: str = "adb"
    console_port: int = Field(default=Ports().console, ge=1024, le=65_400, multiple_of=2)
    grpc_port: int = Field(default=Ports().grpc, ge=1024, le=65_400)
    http_port: int = Field(default=Ports().http, ge=1024, le=65_400)
    adb_server_port: int = Field(default=Ports().adb_server, ge=1024, le=65_400)
    boot_timeout_s: PositiveFloat = 900


class EmulatorReport(Frozen):
    shards: tuple[str, ...]
    """The addresses to pass as `options.android.shards`."""
    failed: Mapping[str, str]
    """The emulators whose first start failed. They are tried again."""


async def keep_running(settings: EmulatorSettings, logs: Path, ready: Callable[[EmulatorReport], object]) -> None:
    """Runs until cancelled. `ready` is called once every shard has started or failed to."""
    first = Ports(settings.console_port, settings.grpc_port, settings.http_port, settings.adb_server_port)
    ports = [first.of_shard(index) for index in range(settings.count)]
    settings = _checked(settings, [port for own in ports for port in (*own, own.adb)])
    logs.mkdir(parents=True, exist_ok=True)
    keepers = [_Keeper(settings, own, logs / f"{own.serial}.log") for own in ports]
    tasks = [asyncio.create_task(keeper.keep()) for keeper in keepers]
    try:
        while not any(task.done() for task in tasks) and not all(keeper.tried for keeper in keepers):
            await asyncio.sleep(_POLL_S)
        failed = {keeper.shard.address: keeper.failure for keeper in keepers if keeper.failure}
        if len(failed) == len(keepers):
            raise DrillyardError(f"No emulator started. {keepers[0].failure} `drillyard doctor` may say why.")
        if all(keeper.tried for keeper in keepers):
            ready(EmulatorReport(shards=tuple(keeper.shard.address for keeper in keepers), failed=failed))
        (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0].pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _checked(settings: EmulatorSettings, ports: list[int]) -> EmulatorSettings:
    """The settings, checked, with the full path of each program."""
    if settings.setup and (settings.count > 1 or not settings.android_world):
        raise UsageError("--setup writes android_world's apps into the AVD. Give --android-world, and no --count.")
    if len(set(ports)) < len(ports) or 5037 in ports:
        raise UsageError("The shards' ports overlap each other or adb's usual 5037. Choose first ports further apart.")
    paths = {}
    for key in ("emulator", "adb", "android_world"):
        if name := getattr(settings, key):
            paths[key] = sdk.find_program(name)
            if not paths[key]:
                raise DrillyardError(f"Cannot find {name}. Install it, or pass its path as --{key.replace('_', '-')}.")
    if settings.avd not in (known := sdk.avds()):
        hint = suggest(settings.avd, known) if known else "Create one as docs/android.md shows."
        raise UsageError(f"There is no AVD {settings.avd!r}. {hint}")
    if taken := [port for port in ports if not is_free(port)]:
        raise DrillyardError(f"Port {taken[0]} is in use. Stop what uses it, or choose other ports.")
    return settings.model_copy(update=paths)


class _Keeper:
    def __init__(self, settings: EmulatorSettings, ports: Ports, log_file: Path) -> None:
        self._settings, self._ports, self._log_file = settings, ports, log_file
        self.shard = Shard(ports.url if settings.android_world else ports.adb_address)
        self.tried, self.failure = False, ""

    async def keep(self) -> None:
        """The shard's lease is held from before it is stopped until it has started, so no episode spans a restart."""
        pause_s = 1.0
        self.shard.set_aside("It is starting.")
        await self._lease()
        try:
            while True:
                try:
                    async with AsyncExitStack() as stack:
                        async with asyncio.timeout(self._settings.boot_timeout_s):
                            processes = await self._start(stack, stack.enter_context(self._log_file.open("ab")))
                        self.tried, self.failure, pause_s = True, "", 1.0
                        await self._serve(processes)
                except (FaultError, TimeoutError) as error:
                    cause = str(error) or f"It did not start in {self._settings.boot_timeout_s:g} s."
                    self.tried, self.failure = True, f"{cause} See {self._log_file}."
                    log.warning("%s: %s", self.shard.address, self.failure)
                    await asyncio.sleep(pause_s)
                    pause_s = min(2 * pause_s, _MAX_PAUSE_S)
        finally:
            self.shard.unlock()

    async def _serve(self, processes: list[Process]) -> None:
        self.shard.mark_well()
        self.shard.unlock()
        log.info("%s is up.", self.shard.address)
        while self.shard.sick_for_s is None and all(process.returncode is None for process in processes):
            await asyncio.sleep(_POLL_S)
        await self._lease()
        self.shard.set_aside("It is restarting.")
        log.warning("Restarting %s.", self.shard.address)

    async def _lease(self) -> None:
        while not self.shard.try_lock():
            self.shard.set_aside("It is waiting for a restart.")  # or the next episode would take it first
            await asyncio.sleep(_POLL_S)

    async def _start(self, stack: AsyncExitStack, output: IO[bytes]) -> list[Process]:
        settings, ports = self._settings, self._ports
        env = {**PRIVATE, "ANDROID_ADB_SERVER_PORT": str(ports.adb_server)}
        stack.push_async_callback(self._stop_stray_adb_server)
        await stack.enter_async_context(adb_server(settings.adb, ports.adb_server))
        argv = [settings.emulator, "-avd", settings.avd, "-port", str(ports.console), "-no-window", "-no-audio"]
        argv += ["-no-snapshot", *["-read-only"] * (not settings.setup), *settings.emulator_args]
        argv += ["-grpc", str(ports.grpc)] * bool(settings.android_world)
        emulator = await stack.enter_async_context(running(argv, env=env, output=output, grace_s=20 * settings.setup))
        while not await self._booted():
            await _pause(emulator, "The emulator")
        if not settings.android_world:
            return [emulator]
        argv = [settings.android_world, str(BRIDGE), "serve", "--adb", settings.adb, *["--setup"] * settings.setup]
        argv += [f"--port={ports.http}", f"--console-port={ports.console}", f"--grpc-port={ports.grpc}"]
        argv += [f"--adb-server-port={ports.adb_server}"]
        bridge = await stack.enter_async_context(running(argv, env=env, output=output))
        while True:
            with suppress(OSError):  # it listens once it has reached the emulator
                (await asyncio.open_connection("127.0.0.1", ports.http))[1].close()
                return [emulator, bridge]
            await _pause(bridge, "android_world")

    async def _booted(self) -> bool:
        adb, ports = self._settings.adb, self._ports
        with suppress(FaultError, TimeoutError):
            async with asyncio.timeout(30):
                await adb_call(adb, ports.adb_server, "connect", f"emu:{ports.console},{ports.adb}")
                asking = "-s", ports.serial, "exec-out", "getprop sys.boot_completed"
                return (await adb_call(adb, ports.adb_server, *asking)).strip() == b"1"
        return False

    async def _stop_stray_adb_server(self) -> None:
        """After a failed call android_world replaces the shard's server with a daemon, which is not our child."""
        with suppress(FaultError, TimeoutError):
            async with asyncio.timeout(10):
                await adb_call(self._settings.adb, self._ports.adb_server, "kill-server")


async def _pause(process: Process, name: str) -> None:
    if process.returncode is not None:
        raise FaultError(f"{name} exited with {process.returncode}.")
    await asyncio.sleep(_POLL_S)
