"""Estimates how long a sandbox has waited for a core that others held. No time limit should count that.

Each look stands for the time that limits have counted since the last. If a process was runnable, the sandbox wanted a
core for that time, and what it did not get is its wait. Chance errors of either sign cancel, so a sandbox that has
room earns next to nothing.
"""

import math
from dataclasses import dataclass

from drillyard.core.clock import counted_s

_LOOK_S = 0.4


@dataclass
class Crowding:
    cores: float
    """What the sandbox may use, up to one. Its own processes crowding each other is no wait."""
    waited_s: float = 0
    _ticked_at: float = -math.inf
    _span_s: float = 0
    _cpu_s: float = 0
    _balance_s: float = 0

    def tick(self, now: float) -> bool:
        """Call it whenever a limit ticks. It says whether a look is due."""
        self._span_s += counted_s(now - self._ticked_at)
        self._ticked_at = now
        return self._span_s > _LOOK_S

    def add(self, cpu_s: float, *, runnable: bool) -> None:
        span_s, had_s = self._span_s, (cpu_s - self._cpu_s) / self.cores
        self._span_s, self._cpu_s = 0, cpu_s
        if had_s >= 0:  # less than before: a process has taken its count with it
            self._balance_s += runnable * span_s - min(had_s, span_s)
            self.waited_s = max(self.waited_s, self._balance_s)
