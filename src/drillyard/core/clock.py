"""Time limits that leave out the time in which this process could not run, so that nobody else is charged for it.

A scheduler may suspend drillyard, and a trainer may block its event loop. The limit is therefore counted in short
ticks, and a tick that comes late counts only as long as it was meant to be.
Nor does time count in which the work itself waited for a core.
"""

import asyncio
import math
import time
from collections.abc import Callable
from types import TracebackType
from typing import Self

_LONGEST_TICK_S, _SHORTEST_TICK_S = 0.5, 0.01
_LATE_S = 0.1
_LEAST_SHARE = 0.05
"""Of the ticks' time, this much is never excused. So a limit ends even a program that hides its CPU time."""


def counted_s(passed_s: float, tick_s: float = _LONGEST_TICK_S) -> float:
    """What counts of the time between two ticks."""
    return tick_s if passed_s > tick_s + _LATE_S else passed_s


class Timeout:
    """Used as `asyncio.timeout` is."""

    def __init__(self, limit_s: float, waited_s: Callable[[], float] = float) -> None:
        """`waited_s` gives a running total, in the time of `counted_s`. What it gains between ticks is excused."""
        self._waited_s, self._waited_before_s = waited_s, math.inf
        self._limit_s, self._inner = limit_s, asyncio.timeout(None)
        self._had_grace = False
        self._counted_s, self._tick_s, self._wound = 0.0, 0.0, -math.inf
        self._least_s = 0.0

    async def __aenter__(self) -> Self:
        await self._inner.__aenter__()
        self._wind(self._limit_s)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._unwind()
        await self._inner.__aexit__(kind, error, traceback)

    @property
    def spent_s(self) -> float:
        return self._counted_s + counted_s(time.monotonic() - self._wound, self._tick_s)

    @property
    def left_s(self) -> float:
        return self._limit_s - self.spent_s

    def expired(self) -> bool:
        return self._inner.expired()

    def allow(self, left_s: float) -> None:
        """From now on, that much time is left."""
        if not self.expired():
            self._unwind()
            self._limit_s = self.spent_s + left_s
            self._waited_before_s = math.inf
            self._wind(left_s)

    def _wind(self, left_s: float) -> None:
        self._tick_s = max(0, min(left_s, _LONGEST_TICK_S, max(_SHORTEST_TICK_S, self._limit_s / 20)))
        self._next = asyncio.get_running_loop().call_later(self._tick_s, self._tick)
        self._wound = time.monotonic()

    def _unwind(self) -> None:
        self._next.cancel()
        spent_s = self.spent_s
        self._least_s += _LEAST_SHARE * (spent_s - self._counted_s)
        self._counted_s, self._tick_s, self._wound = spent_s, 0, -math.inf

    def _excuse(self, share: float) -> None:
        before_s, self._waited_before_s = self._waited_before_s, self._waited_s()
        self._counted_s = max(self._least_s, self._counted_s - share * max(0, self._waited_before_s - before_s))

    def _tick(self) -> None:
        passed_s = time.monotonic() - self._wound
        is_late = passed_s > self._tick_s + _LATE_S
        share = self._tick_s / counted_s(passed_s) if is_late else 1  # what was not counted is not excused either
        self._unwind()
        self._excuse(share)
        if self.left_s > 0:
            self._wind(max(self.left_s, _SHORTEST_TICK_S))  # or a part of each last tick could be excused for ever
        elif is_late and not self._had_grace:  # what we wait for may have ended long ago, and not yet been read
            self._had_grace = True
            self._wind(_LONGEST_TICK_S)
        else:
            self._inner.reschedule(0)
