"""AndroidWorld's task types as task files. The installed android_world lists them, so none is missing or misspelt."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.records import Frozen, Task
from drillyard.core.settings import Settings
from drillyard.core.text import seed_of
from drillyard.worlds.android.formats import write
from drillyard.worlds.android.programs import run_program
from drillyard.worlds.android.spec import (
    IN_DISTRIBUTION,
    MAX_STEPS,
    OUT_OF_DISTRIBUTION,
    TRAIN,
    AndroidWorldSpec,
    task_of,
)

BRIDGE = Path(__file__).parent / "inside" / "bridge.py"
_LIST_TIMEOUT_S = 600


class SuiteSettings(Settings):
    android_world: str
    """The Python interpreter that has android_world installed."""
    per_type: int = Field(default=5, ge=1, le=10_000)
    seed: int = 0


class SuiteReport(Frozen):
    tasks: int
    types: int


async def write_suite(settings: SuiteSettings, out_dir: Path) -> SuiteReport:
    budgets = await _budgets(settings.android_world)
    tasks = _tasks(budgets, settings.per_type, settings.seed)
    out_dir.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        write(task, out_dir)
    return SuiteReport(tasks=len(tasks), types=len(budgets))


async def _budgets(python: str) -> dict[str, int]:
    """The steps allowed for each task type."""
    try:
        async with asyncio.timeout(_LIST_TIMEOUT_S):
            printed = await run_program([python, str(BRIDGE), "list"])
        return dict(json.loads(printed.splitlines()[-1]))
    except (FaultError, TimeoutError, ValueError, IndexError) as error:
        raise DrillyardError(
            f"Cannot list android_world's tasks. {error}\nPass the Python of an environment that has android_world."
        ) from None


def _tasks(budgets: Mapping[str, int], per_type: int, seed: int) -> list[Task]:
    """About a fifth of the types are never trained on. Of each other type, the first instance is held out."""
    tasks = []
    for name, budget in sorted(budgets.items()):
        difficulty = "easy" if budget <= 12 else "medium" if budget <= 24 else "hard"
        for number in range(per_type):
            split = OUT_OF_DISTRIBUTION if seed_of(name) % 5 == 0 else TRAIN if number else IN_DISTRIBUTION
            own_seed = seed_of(seed, name, number) % 2**32
            spec = AndroidWorldSpec(task_type=name, seed=own_seed, max_steps=min(budget, MAX_STEPS))
            tasks.append(
                task_of(f"{name}-{own_seed}", spec, {"family": name, "difficulty": difficulty, "split": split})
            )
    return tasks
