"""What a world provides so that `generate` can make its tasks by program."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from pydantic import Field, PositiveInt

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
