"""Chooses each step's tasks. The choice follows from the seed, the step and `yields`, so a resumed run repeats it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from random import Random

from drillyard.core.errors import FaultError, UsageError, suggest
from drillyard.core.generation import GenerateSettings
from drillyard.core.progress import log
from drillyard.core.records import Task
from drillyard.core.text import seed_of
from drillyard.evaluate.checking import check_task
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import Runner
from drillyard.train.settings import TrainSettings
from drillyard.worlds.registry import part, problem_of

_FLOOR = 0.05  # a cell that teaches nothing today is still visited, as it may tomorrow or may be forgotten
_MEMORY = 0.7


def cell_of(task: Task) -> str:
    return "/".join((task.env, task.labels.get("family", ""), task.labels.get("difficulty", "")))


def _by_cell(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    cells: dict[str, list[Task]] = {}
    for task in tasks:
        cells.setdefault(cell_of(task), []).append(task)
    return cells


class Curriculum:
    def __init__(self, tasks: Sequence[Task], settings: TrainSettings, held_out: Collection[str] = ()) -> None:
        """`held_out` has the problems, as `problem_of` names them, that a fresh task must not repeat."""
        self._tasks, self._settings, self._held_out = tasks, settings, held_out
        self._cells = _by_cell(tasks)
        self._sets: defaultdict[str, list[Task]] = defaultdict(list)
        for task in tasks if settings.weights else ():
            self._sets[task.labels.get("set", "")].append(task)
        for name in settings.weights.keys() - self._sets.keys():
            hint = suggest(name, self._sets) if len(self._sets) > 1 else "Weights need several sets of tasks."
            raise UsageError(f"A weight is given for {name!r}, and no set has that name. {hint}")
        self._weights = [settings.weights.get(name, 1) for name in self._sets]
        if self._sets and not any(self._weights):
            raise UsageError("Every set has the weight 0. Give one a higher weight.")
        self._epoch: tuple[int, Sequence[Task]] = (-1, ())
        self.yields = dict.fromkeys(self._cells, 1.0)
        """For each world, family and difficulty: the recent share of its groups that had something to teach."""

    def record(self, task: Task, taught: bool) -> None:
        cell = cell_of(task)
        self.yields[cell] = _MEMORY * self.yields[cell] + (1 - _MEMORY) * taught

    async def draw(self, step: int, count: int, runner: Runner, refill: int = 0) -> list[Task]:
        settings = self._settings
        rng = Random(seed_of(settings.seed, "draw", step, refill))
        sets = rng.choices(list(self._sets.values()), self._weights, k=count) if self._sets else []
        if not settings.curriculum:
            if sets or refill:
                return [rng.choice(tasks) for tasks in sets] or rng.choices(self._tasks, k=count)
            return [self._in_turn(position) for position in range((step - 1) * count, step * count)]
        drawn = [task for tasks in sets for task in self._by_yield(_by_cell(tasks), 1, rng)]
        drawn = drawn or self._by_yield(self._cells, count, rng)
        seeds = {index: rng.getrandbits(62) for index in range(count) if rng.random() < settings.fresh_share}

        async def renew(index: int) -> None:
            drawn[index] = await self._fresh(drawn[index], seeds[index], runner) or drawn[index]

        await for_each(seeds, renew, jobs=settings.jobs)
        return drawn

    def _by_yield(self, cells: Mapping[str, list[Task]], count: int, rng: Random) -> list[Task]:
        chosen = rng.choices(list(cells), [_FLOOR + self.yields[cell] for cell in cells], k=count)
        return [rng.choice(cells[cell]) for cell in chosen]

    def _in_turn(self, position: int) -> Task:
        """The task at this position of the run. Each epoch goes through all tasks in a new order."""
        epoch, place = divmod(position, len(self._tasks))
        if self._epoch[0] != epoch:
            self._epoch = epoch, Random(seed_of(self._settings.seed, epoch)).sample(self._tasks, len(self._tasks))
        return self._epoch[1][place]

    async def _fresh(self, like: Task, seed: int, runner: Runner) -> Task | None:
        """A new, checked task of the same cell, if a procedural family makes those."""
        generator, family = part(like, lambda world: world.generator), like.labels.get("family", "")
        if not (generator and family in generator.families()):
            return None
        made = generator.supply(GenerateSettings(seed=seed, families=(family,)))(0)
        task = Task(id=made.id, env=like.env, spec=made.spec, labels={**like.labels, **made.labels})
        if cell_of(task) != cell_of(like) or problem_of(task) in self._held_out:
            return None
        try:
            return task if (await check_task(task, self._settings, runner)).status == "ok" else None
        except FaultError as fault:
            log.warning("Using a stored task in place of a fresh one: %s", fault)
            return None
