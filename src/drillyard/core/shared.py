"""What the episodes of one job share, such as built images and warm processes. Two jobs share nothing."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from drillyard.core.errors import TaskError

T = TypeVar("T")
_MAX_RESULTS = 4096
_RETRY_S = 300


@dataclass
class _Result:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    value: Any = None
    error: TaskError | None = None
    good_until: float = float("-inf")


class Shared:
    """Used with `async with`, on one event loop."""

    def __init__(self) -> None:
        self._instances: dict[type, Any] = {}
        self._results: OrderedDict[Hashable, _Result] = OrderedDict()
        self.resources = AsyncExitStack()
        """Closed when the job ends."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.resources.aclose()
        self._instances.clear()
        self._results.clear()

    def get(self, kind: type[T]) -> T:
        """The job's one instance of a class that takes no arguments. Its `aclose`, if any, is awaited at the end."""
        if kind not in self._instances:
            self._instances[kind] = instance = kind()
            if close := getattr(instance, "aclose", None):
                self.resources.push_async_callback(close)
        found: T = self._instances[kind]
        return found

    async def once(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """What `make` returns, made once for all who ask with this key, and kept while it is among the latest used.

        A TaskError is kept for five minutes, so that each episode of a broken task need not meet it anew.
        """
        result = self._results.setdefault(key, _Result())
        self._results.move_to_end(key)
        if len(self._results) > _MAX_RESULTS:
            self._results.popitem(last=False)
        async with result.lock:
            if time.monotonic() > result.good_until:
                try:
                    result.value, result.error, result.good_until = await make(), None, float("inf")
                except TaskError as error:
                    result.error, result.good_until = error, time.monotonic() + _RETRY_S
        if result.error:
            raise result.error.with_traceback(None)
        value: T = result.value
        return value
