"""A real device for one episode: leased from its pool, probed first, and with a deadline on every call."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TypeVar

from drillyard.core.errors import FaultError, TaskError, UsageError
from drillyard.core.progress import log
from drillyard.worlds.android.actions import Action
from drillyard.worlds.android.device import Assignment, DeviceScore, Driver
from drillyard.worlds.android.drivers.adb import AdbDriver
from drillyard.worlds.android.drivers.android_world import BridgeDriver, StockDriver
from drillyard.worlds.android.options import AndroidOptions
from drillyard.worlds.android.pool import pool_of
from drillyard.worlds.android.ports import Ports
from drillyard.worlds.android.programs import run_program
from drillyard.worlds.android.screen import Screen
from drillyard.worlds.android.spec import AdbSpec, AndroidWorldSpec

T = TypeVar("T")
_WORKER_VARIABLES = ("DRILLYARD_WORKER", "RAY_WORKER_ID", "LOCAL_RANK")


class LeasedDevice:
    def __init__(self, driver: Driver, address: str, options: AndroidOptions) -> None:
        self._driver, self.address, self._options = driver, address, options
        self.name = driver.name
        self.failure: str | None = None

    async def connect(self, resources: AsyncExitStack) -> None:
        await self._call("health", self._driver.connect(resources))

    async def start(self) -> Assignment:
        return await self._call("start", self._driver.start(), self._options.setup_timeout_s)

    async def observe(self, *, pixels: bool) -> Screen:
        return await self._call("observe", self._driver.observe(pixels=pixels))

    async def act(self, action: Action) -> None:
        await self._call("act", self._driver.act(action))

    async def score(self) -> DeviceScore:
        return await self._call("score", self._driver.score())

    async def finish(self) -> None:
        await self._call("finish", self._driver.finish())

    async def _call(self, what: str, call: Awaitable[T], timeout_s: float | None = None) -> T:
        timeout_s = timeout_s or self._options.call_timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                return await call
        except (TimeoutError, FaultError) as error:
            cause = str(error) if isinstance(error, FaultError) else f"No answer in {timeout_s:g} s."
            self.failure = f"The {self.name} device at {self.address} failed in `{what}`: {cause}"
            raise FaultError(self.failure) from None


@asynccontextmanager
async def lease_device(spec: AdbSpec | AndroidWorldSpec, options: AndroidOptions) -> AsyncIterator[LeasedDevice]:
    """A shard that fails its probe costs no episode: the next one is tried."""
    pool = pool_of(addresses_of(spec, options))
    while True:
        shard = await pool.take(rest_s=options.rest_s, outage_timeout_s=options.outage_timeout_s)
        device = None
        try:
            device = LeasedDevice(_driver(spec, shard.address, options), shard.address, options)
            async with AsyncExitStack() as resources:
                with suppress(FaultError):
                    await device.connect(resources)
                if not device.failure:
                    pool.answered(shard)
                    resources.push_async_callback(_tear_down, device)
                    yield device
                    return
        finally:
            try:
                if device and device.failure:
                    pool.failed(shard, device.failure)
                    await _restart(shard.address, options)
            finally:
                shard.unlock()
        pool.check_outage(options.outage_timeout_s)


def addresses_of(spec: AdbSpec | AndroidWorldSpec, options: AndroidOptions) -> tuple[str, ...]:
    shards = options.shards
    if shards is None:
        raise UsageError(
            f"Tasks for {spec.device} need a device, and never run on the simulated phone. Pass their number or "
            "addresses, as in --set options.android.shards=8 after `drillyard emulators start`."
        )
    if isinstance(shards, int):
        ports = [Ports().of_shard(index) for index in range(shards)]
        shards = tuple(own.adb_address if isinstance(spec, AdbSpec) else own.url for own in ports)
    shards = tuple(dict.fromkeys(address.strip().rstrip("/") for address in shards))
    if options.bind is None:
        return shards
    if options.bind == "worker":
        worker = next((os.environ[name] for name in _WORKER_VARIABLES if name in os.environ), "")
        if not worker.isdecimal():
            raise UsageError('options.android.bind = "worker" needs the worker\'s number. Set DRILLYARD_WORKER to it.')
        return (shards[int(worker) % len(shards)],)
    if options.bind >= len(shards):
        raise UsageError(f"options.android.bind is {options.bind}. Choose a shard from 0 to {len(shards) - 1}.")
    return (shards[options.bind],)


def _driver(spec: AdbSpec | AndroidWorldSpec, address: str, options: AndroidOptions) -> Driver:
    if isinstance(spec, AdbSpec):
        return AdbDriver(spec, address, options)
    if options.server == "stock" and options.observation != "screenshot":
        raise UsageError("The stock server has no UI tree. Pass --set options.android.observation=screenshot.")
    return (StockDriver if options.server == "stock" else BridgeDriver)(spec, address, options)


async def _tear_down(device: LeasedDevice) -> None:
    """If this fails the device is set aside, and the grade, which came before, stands."""
    if not device.failure:
        with suppress(FaultError, TaskError):
            await device.finish()


async def _restart(address: str, options: AndroidOptions) -> None:
    """Without a command this is left to `drillyard emulators start`, which sees that the shard was set aside."""
    if options.restart_command:
        port = re.split("[:@]", address)[-1]
        argv = [word.replace("{address}", address).replace("{port}", port) for word in options.restart_command]
        try:
            async with asyncio.timeout(options.setup_timeout_s):
                await run_program(argv)
        except (TimeoutError, FaultError) as error:
            log.warning("Could not restart %s. %s", address, str(error) or "The command did not end.")
