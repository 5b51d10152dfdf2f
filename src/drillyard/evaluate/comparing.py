"""`compare`: pairs two evaluations by task. A task counts only if both sides graded it, so a fault is never a loss."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Frozen
from drillyard.core.stats import paired_interval
from drillyard.evaluate.evaluation import MAY_CHANGE
from drillyard.evaluate.results import Side, TaskResult
from drillyard.rollout.run_folder import STORED_IF_GIVEN, flat

_SAME = 1e-12  # means over seeds can differ by rounding alone
_NO_BEARING = {*MAY_CHANGE, "seeds", "tasks", "loggers", "checkpoint_every", "keep_checkpoints"}


class Figures(Frozen):
    name: str
    pass_rate: float
    """pass@1 over the paired tasks."""
    seeds: Mapping[str, float]
    """The same for each seed, if there are several."""
    deviation: float | None
    """The sample standard deviation between those."""


class Group(Frozen):
    tasks: int
    a: float
    b: float
    difference: float
    interval: tuple[float, float]
    gained: int
    lost: int


class Comparison(Frozen):
    a: Figures
    b: Figures
    tasks: int
    """How many are paired."""
    difference: float
    """B's pass@1 minus A's."""
    interval: tuple[float, float]
    gained: tuple[str, ...]
    lost: tuple[str, ...]
    """The tasks whose pass rate rose or fell, the largest change first."""
    rates: Mapping[str, tuple[float, float]]
    """A's and B's pass rate on each of those."""
    by: Mapping[str, Mapping[str, Group]]
    """For each value of each label, such as `family`."""
    only_a: tuple[str, ...]
    only_b: tuple[str, ...]
    ungraded: tuple[str, ...]
    """In both runs, but with nothing but faults in one. Like the two above, they are left out."""
    edited: tuple[str, ...]
    """Paired by their id, although their content differs."""
    settings: Mapping[str, tuple[Any, Any]]
    """Those that differ."""
    warnings: tuple[str, ...]

    @property
    def conclusion(self) -> str:
        low, high = self.interval
        return "B is better" if low > 0 else "B is worse" if high < 0 else "The difference may be chance"


def compare(a: Side, b: Side) -> Comparison:
    (tasks_a, rates_a), (tasks_b, rates_b) = _pooled(a), _pooled(b)
    if not (pairs := {name: (rate, rates_b[name]) for name, rate in sorted(rates_a.items()) if name in rates_b}):
        raise DrillyardError(f"{a.name} and {b.name} have no graded task in common. Evaluate both on the same tasks.")
    groups: defaultdict[str, defaultdict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for name, pair in pairs.items():
        for label, value in tasks_b[name].labels.items():
            groups[label][value].append(pair)
    groups.pop("composition", None)  # nearly every task has its own
    if len(groups["world"]) < 2:
        del groups["world"]
    figures = _figures(a, pairs, 0), _figures(b, pairs, 1)
    # Seeds differ from each other in ways that no choice of tasks would show.
    between_seeds = sum(side.deviation**2 / len(side.seeds) for side in figures if side.deviation)
    whole = _group(list(pairs.values()), between_seeds)
    change = {name: after - before for name, (before, after) in pairs.items() if abs(after - before) > _SAME}
    changed = sorted(change, key=lambda name: -abs(change[name]))
    odd = {
        "only_a": tuple(sorted(tasks_a.keys() - tasks_b.keys())),
        "only_b": tuple(sorted(tasks_b.keys() - tasks_a.keys())),
        "ungraded": tuple(sorted((tasks_a.keys() & tasks_b.keys()) - pairs.keys())),
        "edited": tuple(name for name in pairs if tasks_a[name].digest != tasks_b[name].digest),
    }
    settings = _differing_settings(a, b)
    return Comparison(
        a=figures[0],
        b=figures[1],
        tasks=whole.tasks,
        difference=whole.difference,
        interval=whole.interval,
        gained=tuple(name for name in changed if change[name] > 0),
        lost=tuple(name for name in changed if change[name] < 0),
        rates={name: pairs[name] for name in changed},
        by={label: {value: _group(own) for value, own in sorted(values.items())} for label, values in groups.items()},
        settings=settings,
        warnings=tuple(_warnings(odd, settings, (a, b))),
        **odd,
    )


def _pooled(side: Side) -> tuple[dict[str, TaskResult], dict[str, float]]:
    """The side's tasks, and the pass rate of those that were graded. Each seed counts alike."""
    tasks: dict[str, TaskResult] = {}
    rates: defaultdict[str, list[float]] = defaultdict(list)
    for seed in side.seeds:
        tasks |= seed.tasks
        for name, task in seed.tasks.items():
            if task.graded:
                rates[name].append(task.passed / task.graded)
    return tasks, {name: sum(own) / len(own) for name, own in rates.items()}


def _figures(side: Side, pairs: Mapping[str, tuple[float, float]], place: int) -> Figures:
    seeds = {}
    for seed in side.seeds if len(side.seeds) > 1 else ():
        if rates := [task.passed / task.graded for name, task in seed.tasks.items() if task.graded and name in pairs]:
            seeds[seed.folder.path.name.removeprefix("seed-")] = fmean(rates)
    deviation = stdev(seeds.values()) if len(seeds) > 1 else None
    return Figures(name=side.name, pass_rate=fmean(p[place] for p in pairs.values()), seeds=seeds, deviation=deviation)


def _group(pairs: Sequence[tuple[float, float]], more_variance: float = 0) -> Group:
    differences = [after - before for before, after in pairs]
    return Group(
        tasks=len(pairs),
        a=fmean([before for before, _ in pairs]),
        b=fmean([after for _, after in pairs]),
        difference=fmean(differences),
        interval=paired_interval(differences, more_variance),
        gained=sum(difference > _SAME for difference in differences),
        lost=sum(difference < -_SAME for difference in differences),
    )


def _differing_settings(a: Side, b: Side) -> dict[str, tuple[Any, Any]]:
    headers = [side.seeds[0].folder.header for side in (a, b)]
    first, second = (dict(flat(header["settings"])) for header in headers)
    keys = first.keys() & second.keys()  # the rest belongs to another command or release
    keys |= {key for key in first | second if key.startswith((*STORED_IF_GIVEN, "weights."))}
    keys -= {*_NO_BEARING, "seed"} if len(a.seeds) > 1 or len(b.seeds) > 1 else _NO_BEARING
    return {key: (first.get(key), second.get(key)) for key in sorted(keys) if first.get(key) != second.get(key)}


def _warnings(odd: Mapping[str, Sequence[str]], settings: Mapping[str, Any], sides: Sequence[Side]) -> Iterator[str]:
    sentences = {
        "only_a": "only A has, which are left out",
        "only_b": "only B has, which are left out",
        "ungraded": "had only faults on one side, which are left out",
        "edited": "have the same id but differ in content, and are paired all the same",
    }
    for key, names in odd.items():
        if names:
            yield f"Tasks that {sentences[key]}: {len(names):,}, such as {names[0]}."
    if others := [key for key in settings if key != "model"]:
        yield f"The runs differ in settings other than the model: {', '.join(others)}."
    for side in sides:
        if any(seed.folder.is_being_written for seed in side.seeds):
            yield f"{side.name} is still running."
