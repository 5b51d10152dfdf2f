"""Decides when the warden measures the sandboxes whose disk or memory no cgroup or quota limits."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from . import enter, memory, scratch
from .box import Box

_LONGEST_PAUSE_S = 2


class Measuring:
    def __init__(
        self, boxes: Collection[Box], disk: scratch.Scratch, on_exit: dict[int, Callable[[int], None]]
    ) -> None:
        """`boxes` is a live view. Measuring is done in child processes, which the warden reports through `on_exit`."""
        self._boxes, self._disk, self._on_exit = boxes, disk, on_exit
        self._next_look: float | None = None
        self._next_weighing = 0.0

    @property
    def pause_s(self) -> float | None:
        """How long the warden may wait before it calls `look_if_due` again."""
        return None if self._next_look is None else scratch.TICK_S

    def add(self, box: Box) -> None:
        if (box.allowance or box.measured_bytes) and self._next_look is None:
            self._next_look = time.monotonic()

    def look_if_due(self) -> None:
        if self._next_look is None or time.monotonic() < self._next_look:
            return
        self._disk.look()
        allowed = [(box, box.allowance) for box in self._boxes if box.allowance]
        weighed = [box for box in self._boxes if box.measured_bytes]
        self._next_look = time.monotonic() + scratch.TICK_S if allowed or weighed else None
        if weighed and time.monotonic() >= self._next_weighing:
            self._weigh(weighed)
        for box, allowance in allowed:
            if self._disk.take_if_due(allowance):
                self._measure(box, allowance)

    def _weigh(self, boxes: list[Box]) -> None:
        def weigh() -> None:
            memory.enforce({box.init_pid(): box.measured_bytes or 0 for box in boxes})

        def ended(_: int) -> None:  # with many sandboxes, it is done less often
            self._next_weighing = began + min(_LONGEST_PAUSE_S, 10 * (time.monotonic() - began))

        began = time.monotonic()
        with suppress(OSError):
            self._on_exit[enter.fork(weigh, 2)] = ended
            self._next_weighing = float("inf")

    def _measure(self, box: Box, allowance: scratch.Allowance) -> None:
        def measure() -> None:
            with suppress(OSError):  # the sandbox is starting, or has ended
                self._disk.enforce(allowance, box.init(), box.init_pid())
            os._exit(100)

        try:
            self._on_exit[enter.fork(measure, 2)] = lambda percent: self._disk.measured(allowance, percent)
        except OSError:
            self._disk.measured(allowance, 100)
