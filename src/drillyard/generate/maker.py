"""What a world provides so that `generate` can make its tasks by program."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from drillyard.core.errors import UsageError, suggest
from drillyard.core.records import Task
from drillyard.evaluate.checking import CheckSettings

_MAKERS = {
    "terminal": "drillyard.generate.terminal.procedural:MAKER",
    "vimgolf": "drillyard.generate.vimgolf:MAKER",
    "phone": "drillyard.generate.phone:MAKER",
}


class GenerateSettings(CheckSettings):
    num_tasks: PositiveInt = Field(default=100, le=10_000_000)
    seed: int = 0
    families: tuple[str, ...] = ()
    """Empty means all."""
    difficulties: tuple[str, ...] = ()
    """Empty means all."""
    repeats: PositiveInt = Field(default=2, le=1000)
    max_attempts: PositiveInt | None = None
    """None is 20 more than twice `num_tasks`, or with a model five times."""
    format: Literal["harbor", "endless"] | None = None
    """Of terminal tasks. None is Harbor's."""
    build_sif: bool = False

    model: str | None = None
    """Writes the tasks. The settings from here on are for it."""
    base_url: str | None = None
    temperature: float = Field(default=1.0, ge=0)
    reply_tokens: PositiveInt = 8192
    token_budget: PositiveInt | None = None
    repair_rounds: int = Field(default=3, ge=0, le=100)
    topics: Path | None = None
    avoid: tuple[Path, ...] = ()
    """Benchmarks that no task may overlap."""
    similarity: float = Field(default=0.5, ge=0.3, le=1)
    """From which two descriptions are near duplicates."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.build_sif and self.format != "endless":
            raise ValueError("A SIF belongs in an Endless Terminals folder. Pass --format endless with --build-sif.")
        if not self.model and (self.base_url or self.token_budget or self.topics or self.avoid):
            raise ValueError("--base-url, --token-budget, --topics and --avoid are for a model. Pass --model too.")
        return self


@dataclass(frozen=True)
class Maker:
    tasks: Callable[[GenerateSettings], Callable[[int], Task]]
    """Given the settings, an endless numbered supply of unchecked tasks. The same seed gives the same supply."""
    write: Callable[[Task, Path], None]
    """Adds one task to a folder, whole or not at all, so that `load_tasks` finds it there."""


@cache
def maker(kind: str) -> Maker:
    if kind not in _MAKERS:
        raise UsageError(f"Cannot generate {kind!r} tasks. {suggest(kind, _MAKERS)}")
    found: Maker = resolve_name(_MAKERS[kind])
    return found
