"""The settings under `options.android`. docs/android.md explains each."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from drillyard.core.settings import Settings
from drillyard.worlds.android.ports import MAX_SHARDS


class Rewards(Settings):
    """A step earns exactly one of these."""

    step: float = -0.01
    invalid: float = -0.1
    success: float = 10.0
    failure: float = -1.0


class AndroidOptions(Settings):
    observation: Literal["elements", "screenshot", "both"] = "elements"
    prompt: Literal["full", "terse"] = "full"
    rewards: Rewards = Rewards()
    max_steps: PositiveInt | None = None
    """None takes each task's own budget."""
    trace_dir: Path | None = None
    job: str | None = Field(default=None, pattern=r"^\w[\w.-]{0,99}$")

    shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The addresses of the devices, or how many `drillyard emulators start` started."""
    bind: NonNegativeInt | Literal["worker"] | None = None
    server: Literal["bridge", "stock"] = "bridge"
    call_timeout_s: PositiveFloat = 120
    setup_timeout_s: PositiveFloat = 600
    rest_s: NonNegativeFloat = 10
    outage_timeout_s: PositiveFloat = 600
    restart_command: tuple[str, ...] = ()
    adb: str = "adb"
    settle_s: NonNegativeFloat = 1.0
