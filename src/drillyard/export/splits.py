"""Divides tasks into training and validation, so that adding tasks moves none.

A task's side follows from its composition if it has one, and otherwise from its id.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from drillyard.core.errors import DrillyardError, UsageError, suggest
from drillyard.core.generation import composition_of
from drillyard.core.records import Task
from drillyard.core.settings import Settings
from drillyard.core.text import seed_of
from drillyard.worlds.registry import part, problem_of

Side = Literal["train", "validation"]
DEFAULT_TRAIN_RATIO = 0.9


class SplitSettings(Settings):
    seed: int = 0
    train_ratio: float | None = Field(default=None, ge=0, le=1)
    """None is 0.9, or 1 if the validation tasks are chosen in another way."""
    validation_count: int | None = Field(default=None, ge=0)
    hold_out: tuple[str, ...] = ()
    """Families or operators that go to validation whole, with each composed task that has one of them as a part."""
    drop_duplicates: bool = False
    """Leave out a validation task that repeats a training task, rather than refuse the split."""


def split(
    tasks: Sequence[Task], settings: SplitSettings, *, validation: Sequence[Task] = (), earlier: Mapping[str, Side] = {}
) -> dict[Side, list[Task]]:
    """`validation` are further tasks for that side. `earlier` holds a counted split steady as tasks are added."""
    if settings.train_ratio is not None and settings.validation_count is not None:
        raise UsageError("Give --train-ratio or --eval-count, not both.")
    known = {family for task in tasks for family in _families(task)}
    for family in settings.hold_out:
        if family not in known:
            raise UsageError(f"No task has the family {family!r}. {suggest(family, known) if known else ''}".strip())
    sides = {task.id: side for task in tasks if (side := _fixed_side(task, settings))}
    units = {task.id: composition_of(task) or task.id for task in tasks if task.id not in sides}
    places = {name: seed_of("split", settings.seed, unit) / 2**63 for name, unit in units.items()}
    if settings.validation_count is None:
        ratio = settings.train_ratio
        if ratio is None:
            ratio = 1 if validation or "validation" in sides.values() else DEFAULT_TRAIN_RATIO
        sides |= {name: "train" if place < ratio else "validation" for name, place in places.items()}
    else:
        settled = {units[name]: earlier[name] for name in places if name in earlier}
        sides |= {name: earlier.get(name, settled[unit]) for name, unit in units.items() if unit in settled}
        wanted = settings.validation_count - list(sides.values()).count("validation")
        fresh = Counter(units[name] for name in sorted(places, key=lambda name: -places[name]) if name not in sides)
        for unit, size in fresh.items():  # a composition that would overshoot the count stays in training
            settled[unit], wanted = ("validation", wanted - size) if size <= wanted else ("train", wanted)
        sides |= {name: settled[unit] for name, unit in units.items() if name not in sides}
    train = [task for task in tasks if sides[task.id] == "train"]
    held = {task.id: task for task in (*(task for task in tasks if sides[task.id] == "validation"), *validation)}
    return {"train": train, "validation": _without_overlap(train, list(held.values()), settings)}


def _families(task: Task) -> list[str]:
    parts = part(task, lambda world: world.parts)
    own = [task.labels["family"]] if "family" in task.labels else []
    return [*own, *task.labels.get("composition", "").split(), *(parts(task) if parts else ())]


def _fixed_side(task: Task, settings: SplitSettings) -> Side | None:
    if settings.hold_out and not set(settings.hold_out).isdisjoint(_families(task)):
        return "validation"
    own = task.labels.get("split", "")
    return "validation" if own.startswith(("eval", "valid", "test", "dev")) else "train" if own == "train" else None


def _without_overlap(train: Sequence[Task], validation: Sequence[Task], settings: SplitSettings) -> list[Task]:
    trained = {key: task.id for task in train for key in (task.id, problem_of(task))}
    twins = {task.id: twin for task in validation if (twin := trained.get(problem_of(task)) or trained.get(task.id))}
    if twins and not settings.drop_duplicates:
        name, twin = next(iter(twins.items()))
        raise DrillyardError(
            f"The splits overlap in {len(twins)} tasks: {name} (validation) is a duplicate of {twin} (train). "
            "Remove one of each pair, or pass --drop-duplicates to leave out the validation copies."
        )
    return [task for task in validation if task.id not in twins]
