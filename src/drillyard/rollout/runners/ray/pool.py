"""One worker for each CPU of the cluster, started when it is first needed. Nodes may come and go."""

import asyncio
import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from drillyard.core.clock import Timeout
from drillyard.core.errors import DrillyardError, FaultError, OutOfTime, UsageError
from drillyard.rollout.runners.worker import Worker

_REFRESH_S, _SHUNNED_S = 10, 60
_DEADLINE_S = 7200  # above any limit of an episode's own, so only a frozen node meets it
_CLOSE_S = 120


def require_ray() -> None:
    if not find_spec("ray"):
        raise DrillyardError("This needs Ray. Run `pip install 'ray[default]'`, at the cluster's version.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")


@dataclass
class _Member:
    """One CPU of a node, and its worker once that has started."""

    node: str
    actor: Any = None
    episodes: int = 0


class Clusters:
    """One job's workers, on each cluster that its settings name."""

    def __init__(self) -> None:
        self._pools: dict[str, Pool] = {}

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    def pool(self, address: str) -> "Pool":
        if address not in self._pools:
            self._pools[address] = Pool(address)
        return self._pools[address]


class Pool:
    shares_files = False

    def __init__(self, address: str) -> None:
        if address != "auto" and ":" not in address:  # Ray would start a cluster of its own
            raise UsageError(f"--ray takes a running cluster, as HOST:PORT or `auto`, not {address!r}.")
        require_ray()
        import ray

        try:
            ray.init(address, ignore_reinit_error=True, logging_level="error", log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise DrillyardError(f"Cannot join the Ray cluster at {address}: {error}\nCheck `ray status`.") from None
        self._ray: Any = ray
        self._class: Any = ray.remote(Worker)
        self._members: dict[tuple[str, int], _Member] = {}
        self._shunned: dict[str, float] = {}
        self._refreshed = float("-inf")

    async def aclose(self) -> None:
        """Each worker closes what its episodes shared, and ends."""
        started = [member for member in self._members.values() if member.actor is not None]
        await asyncio.gather(
            *(self._call(member, "", "end", deadline_s=_CLOSE_S) for member in started), return_exceptions=True
        )
        for member in started:
            self._ray.kill(member.actor)

    @asynccontextmanager
    async def lease(self, about: str = "") -> AsyncIterator[Callable[..., Awaitable[Any]]]:
        """Yields a way to call the least busy worker about one episode. Whatever that opens there is closed after."""
        member = self._least_busy()
        call = partial(self._call, member, uuid.uuid4().hex)
        member.episodes += 1
        try:
            yield call
        finally:
            member.episodes -= 1
            with suppress(FaultError):  # a grade that has arrived stands, even if its node is lost now
                await call("close", deadline_s=_CLOSE_S)

    def _least_busy(self) -> _Member:
        now = time.monotonic()
        if now - self._refreshed > _REFRESH_S:
            nodes = {
                node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in self._ray.nodes() if node["Alive"]
            }
            keys = sorted((cpu, node) for node, cpus in nodes.items() for cpu in range(cpus))
            self._members = {(node, cpu): self._members.get((node, cpu)) or _Member(node) for cpu, node in keys}
            self._refreshed = now
        if not self._members:
            raise FaultError("No node of the Ray cluster has a CPU. Check `ray status`.")
        member = min(self._members.values(), key=lambda one: (self._shunned.get(one.node, 0) > now, one.episodes))
        if member.actor is None:
            there = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(member.node, soft=False)
            # It reserves no CPU, so that it cannot keep a trainer or a queued job from starting.
            options = self._class.options(num_cpus=0, scheduling_strategy=there, max_concurrency=10_000)
            member.actor = options.remote(version("drillyard"))
        return member

    async def _call(
        self, member: _Member, episode: str, method: str, *args: Any, deadline_s: float = _DEADLINE_S
    ) -> Any:
        errors = self._ray.exceptions
        try:
            async with Timeout(deadline_s):
                result = await member.actor.call.remote(episode, method, *args)
        except errors.RayTaskError:  # a bug, which is no fault to retry
            raise
        except (errors.RayError, TimeoutError) as error:
            # Ray may take a while to call the node dead. Until then, retries go elsewhere.
            self._shunned[member.node] = time.monotonic() + _SHUNNED_S
            self._members = {key: _Member(own.node) if own is member else own for key, own in self._members.items()}
            self._refreshed = float("-inf")
            said = str(error).strip().splitlines() or ["it did not answer"]
            raise FaultError(f"The worker on Ray node {member.node[:8]} is lost: {said[-1][:300]}") from None
        if isinstance(result, DrillyardError | OutOfTime):
            raise result
        return result
