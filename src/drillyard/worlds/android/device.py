"""The one interface of every kind of device."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple, Protocol

from drillyard.worlds.android.actions import Action
from drillyard.worlds.android.screen import Screen


class Assignment(NamedTuple):
    goal: str
    max_steps: int


class DeviceScore(NamedTuple):
    value: float
    """From 0 to 1. Only 1 passes."""
    evidence: str


class Device(Protocol):
    """A device with one task on it. A failure of the device is a FaultError, and never shows as a score."""

    name: str
    """The kind of device, which every result carries."""

    async def start(self) -> Assignment:
        """Set the task up, and return the goal that `score` will judge."""

    async def observe(self, *, pixels: bool) -> Screen: ...

    async def act(self, action: Action) -> None:
        """The action has no index. Raises Invalid if the agent asked for the impossible."""

    async def score(self) -> DeviceScore: ...

    async def finish(self) -> None:
        """Undo the task. Called however the episode ended, unless the device failed."""


class Driver(Device, Protocol):
    """A device outside this process."""

    async def connect(self, resources: AsyncExitStack) -> None:
        """Make the device itself answer, entering whatever must be closed into `resources`."""


def share_met(wanted: Sequence[tuple[bool, str]], given: str | None, answer: str | None) -> DeviceScore:
    """`wanted` has, for each condition, whether it holds and what to say if not. An `answer` is one more."""
    if answer is not None:
        right = given is not None and _plain(given) == _plain(answer)
        wanted = [*wanted, (right, f"The answer is {answer!r}, not {given!r}.")]
    missed = [complaint for holds, complaint in wanted if not holds]
    return DeviceScore(
        1 - len(missed) / (len(wanted) or 1), " ".join(missed) or "The goal is met, with no side effect."
    )


def _plain(answer: str) -> str:
    """Case, spacing, quotes and a closing full stop do not count. Anything more, such as a second guess, does."""
    return " ".join(answer.casefold().split()).strip("\"'.")
