"""Estimates how long a sandbox has waited for a core that others held. No time limit should count that.

Each look stands for the time since the last. If a process was runnable, the sandbox wanted a core for that time, and
what it did not get is its wait. Chance errors of either sign cancel, so a sandbox that has room earns next to nothing.
"""

import math
from dataclasses import dataclass

_STALE_S = 5  # nobody has asked meanwhile, so no limit was running
_MOST = 0.95
"""Of any stretch of time. So a limit still ends a program that hides its CPU time."""


@dataclass
class Crowding:
    cores: float
    """What the sandbox may use, up to one. Its own processes crowding each other is no wait."""
    waited_s: float = 0
    looked_at: float = -math.inf
    _cpu_s: float = 0
    _balance_s: float = 0

    def add(self, now: float, cpu_s: float, *, runnable: bool) -> None:
        span_s, had_s = now - self.looked_at, (cpu_s - self._cpu_s) / self.cores
        self.looked_at, self._cpu_s = now, cpu_s
        if span_s <= _STALE_S and had_s >= 0:  # less than before: a process has taken its count with it
            self._balance_s += min(runnable * span_s - min(had_s, span_s), _MOST * span_s)
            self.waited_s = max(self.waited_s, self._balance_s)
