"""Leases each device to one episode at a time, first come first served, and sets sick devices aside.

A lease is a file lock and sickness is a file beside it, so both hold across all the user's processes on this machine.
"""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import filelock
import platformdirs

from drillyard.core.errors import FaultError
from drillyard.core.progress import log

_POLL_S = 0.05


class Shard:
    def __init__(self, address: str) -> None:
        self.address = address
        folder = platformdirs.user_state_path("drillyard") / "shards"
        folder.mkdir(parents=True, exist_ok=True)
        name = hashlib.sha256(address.replace("//localhost:", "//127.0.0.1:").encode()).hexdigest()[:16]
        self._lock, self._sick = filelock.FileLock(folder / f"{name}.lock", thread_local=False), folder / f"{name}.sick"

    def try_lock(self) -> bool:
        if self._lock.is_locked:
            return False
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            return False
        return True

    def unlock(self) -> None:
        self._lock.release()

    def set_aside(self, why: str) -> None:
        self._sick.write_text(why, encoding="utf-8", errors="replace")

    def mark_well(self) -> None:
        self._sick.unlink(missing_ok=True)

    @property
    def sick_for_s(self) -> float | None:
        """The time since the device last failed, or None if it is healthy."""
        with suppress(FileNotFoundError):
            return max(0.0, time.time() - self._sick.stat().st_mtime)
        return None


class DevicePool:
    def __init__(self, addresses: Sequence[str]) -> None:
        self.shards = [Shard(address) for address in addresses]
        self._queue = asyncio.Lock()  # it wakes its waiters in order
        self._failures: dict[str, str] = {}
        self._ever_well = False
        self._outage_began: float | None = None

    async def take(self, *, rest_s: float, outage_timeout_s: float) -> Shard:
        """A locked shard. Waiting for a busy one has no limit and is no fault; waiting while all are sick has."""
        async with self._queue:
            while True:
                sick = {shard: shard.sick_for_s for shard in self.shards}
                if None in sick.values():
                    self._outage_began = None
                elif self._outage_began is None:
                    self._outage_began = time.monotonic()
                for shard, age in sick.items():
                    untried = not self._ever_well and shard.address not in self._failures
                    if (age is None or age >= rest_s or untried) and shard.try_lock():
                        self.shards.append(self.shards.pop(self.shards.index(shard)))  # the others are tried first
                        return shard
                self.check_outage(outage_timeout_s)
                await asyncio.sleep(_POLL_S)

    def check_outage(self, timeout_s: float) -> None:
        """A pool in which no shard has ever answered is a mistake in the settings, so it is not waited for."""
        never_up = not self._ever_well and len(self._failures) == len(self.shards)
        if never_up or (self._outage_began is not None and time.monotonic() - self._outage_began > timeout_s):
            cause = next(reversed(self._failures.values()), "All are set aside.")
            raise FaultError(f"No device answers. {cause} Start them, or correct options.android.shards.")

    def answered(self, shard: Shard) -> None:
        self._ever_well, self._outage_began = True, None
        shard.mark_well()

    def failed(self, shard: Shard, why: str) -> None:
        if shard.sick_for_s is None:
            log.warning("Setting %s aside. %s", shard.address, why)
        self._failures[shard.address] = why
        shard.set_aside(why)


_POOLS: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[tuple[str, ...], DevicePool]] = WeakKeyDictionary()


def pool_of(addresses: tuple[str, ...]) -> DevicePool:
    """The episodes of one event loop share a queue."""
    pools = _POOLS.setdefault(asyncio.get_running_loop(), {})
    if addresses not in pools:
        pools[addresses] = DevicePool(addresses)
    return pools[addresses]
