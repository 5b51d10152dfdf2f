"""Chooses each step's tasks. The choice follows from the seed, the step and `yields`, so a resumed run repeats it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from random import Random

from drillyard.core.errors import FaultError, UsageError, suggest
from drillyard.core.generation import GenerateSettings, composition_of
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
_FRESH_TRIES = 8


def cell_of(task: Task) -> str:
    return "/".join((task.env, task.labels.get("family", ""), task.labels.get("difficulty", "")))


def _by_cell(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    cells: dict[str, list[Task]] = {}
    for task in tasks:
        cells.setdefault(cell_of(task), []).append(task)
    return cells


def _ladder_of(task: Task) -> dict[str, str]:
    """The cells of the tasks that differ from this one only in depth, the shallowest first, each with its family."""
    generator = part(task, lambda world: world.generator)
    for ladder in generator.ladders() if generator else ():
        if generator and task.labels.get("family") in ladder:
            levels = generator.families()
            return {f"{task.env}/{family}/{levels[family]}": family for family in ladder}
    return {}


class Curriculum:
    def __init__(self, tasks: Sequence[Task], settings: TrainSettings, held_out: Sequence[Task] = ()) -> None:
        """No fresh task repeats one of `held_out`, or has a composition that only they have."""
        self._tasks, self._settings = tasks, settings
        self._reserved = set(map(composition_of, held_out)) - set(map(composition_of, tasks)) - {None}
        self._reserved |= set(map(problem_of, held_out))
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
        """For each world, family and difficulty: the recent share of its groups that had something to teach.

        A depth that no stored task has is drawn from once it is here.
        """

    def record(self, task: Task, taught: bool, passes: Collection[bool] = ()) -> None:
        """`passes` are the group's outcomes. If all pass, the next depth opens, and if none does, the one before."""
        cell, settings = cell_of(task), self._settings
        rungs = list(_ladder_of(task)) if settings.curriculum and settings.fresh_share else []
        if cell in rungs and len(set(passes)) == 1:
            place = rungs.index(cell) + (1 if True in passes else -1)
            if 0 <= place < len(rungs):
                self.yields.setdefault(rungs[place], 1.0)
                taught = False  # whatever a guide or a shaped reward made of it, another depth suits the model better
        self.yields[cell] = _MEMORY * self.yields[cell] + (1 - _MEMORY) * taught

    async def draw(self, step: int, count: int, runner: Runner, refill: int = 0) -> list[Task]:
        settings = self._settings
        rng = Random(seed_of(settings.seed, "draw", step, refill))
        sets = rng.choices(list(self._sets.values()), self._weights, k=count) if self._sets else []
        if not settings.curriculum:
            if sets or refill:
                return [rng.choice(tasks) for tasks in sets] or rng.choices(self._tasks, k=count)
            return [self._in_turn(position) for position in range((step - 1) * count, step * count)]
        chosen = [pair for tasks in sets for pair in self._by_yield(_by_cell(tasks), 1, rng)]
        chosen = chosen or self._by_yield(self._cells, count, rng)
        drawn = [task for task, _ in chosen]
        seeds = {
            index: rng.getrandbits(62)
            for index, (task, family) in enumerate(chosen)
            if rng.random() < settings.fresh_share or family != task.labels.get("family", "")
        }

        async def renew(index: int) -> None:
            drawn[index] = await self._fresh(*chosen[index], seeds[index], runner) or drawn[index]

        await for_each(seeds, renew, jobs=settings.jobs)
        return drawn

    def _by_yield(self, stored: Mapping[str, list[Task]], count: int, rng: Random) -> list[tuple[Task, str]]:
        """Stored tasks, each with the family that is wanted. That is another than its own for a depth that has none."""
        cells = {cell: (tasks, tasks[0].labels.get("family", "")) for cell, tasks in stored.items()}
        for tasks in stored.values() if len(self.yields) > len(self._cells) else ():
            for cell, family in _ladder_of(tasks[0]).items():
                if cell in self.yields and cell not in self._cells:
                    cells.setdefault(cell, (tasks, family))
        chosen = rng.choices(list(cells), [_FLOOR + self.yields[cell] for cell in cells], k=count)
        return [(rng.choice(cells[cell][0]), cells[cell][1]) for cell in chosen]

    def _in_turn(self, position: int) -> Task:
        """The task at this position of the run. Each epoch goes through all tasks in a new order."""
        epoch, place = divmod(position, len(self._tasks))
        if self._epoch[0] != epoch:
            self._epoch = epoch, Random(seed_of(self._settings.seed, epoch)).sample(self._tasks, len(self._tasks))
        return self._epoch[1][place]

    async def _fresh(self, like: Task, family: str, seed: int, runner: Runner) -> Task | None:
        """A new, checked task for the same world and set, if a procedural family makes those."""
        generator = part(like, lambda world: world.generator)
        if not (generator and family in generator.families()):
            return None
        for made in map(generator.supply(GenerateSettings(seed=seed, families=(family,))), range(_FRESH_TRIES)):
            task = Task(id=made.id, env=like.env, spec=made.spec, labels={**like.labels, **made.labels})
            if made.labels.get("split") != like.labels.get("split") and "split" in made.labels:
                continue  # its world keeps it for evaluation
            if cell_of(task) in self.yields and self._reserved.isdisjoint((problem_of(task), composition_of(task))):
                break
        else:
            return None
        # A task is proven by its own reference and grader, whatever agent and reward the run has.
        plain = self._settings.model_copy(update={"agent_command": None, "agent_setup": None, "reward": ()})
        try:
            return task if (await check_task(task, plain, runner)).status == "ok" else None
        except FaultError as fault:
            log.warning("Using a stored task in place of a fresh one: %s", fault)
            return None
