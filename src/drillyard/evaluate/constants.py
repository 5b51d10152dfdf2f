"""Finds the families that a policy solves without reading its tasks.

One task says nothing, since some fixed action solves any task of one action. So this judges families and no task.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from drillyard.core.records import Frozen, Task
from drillyard.core.settings import CheckSettings
from drillyard.core.text import seed_of
from drillyard.policies.scripted import Script
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import Runner
from drillyard.worlds.registry import part

_FEWEST_TASKS, _MOST_TASKS = 6, 10
"""Where three answers are equally likely, one of them is right six times running in one family of 243."""


class ConstantPolicy(Frozen):
    """A policy that sends the same replies whatever the task, and passes nearly all of a family."""

    family: str
    """For tasks without that label, their environment."""
    policy: str
    passed: tuple[str, ...]
    tried: int

    @property
    def note(self) -> str:
        return (
            f"The constant policy {self.policy!r} passes {len(self.passed)} of {self.tried} tasks tried of "
            f"{self.family}, so a model need not read them. Vary what they ask for."
        )


async def constant_policies(tasks: Iterable[Task], settings: CheckSettings, runner: Runner) -> list[ConstantPolicy]:
    families: defaultdict[tuple[str, str], list[Task]] = defaultdict(list)
    for task in tasks:
        if part(task, lambda world: world.constant_policies):
            families[task.labels.get("family", task.env), task.env].append(task)
    found: list[ConstantPolicy] = []

    async def one(key: tuple[str, str]) -> None:
        sample = sorted(families[key], key=lambda task: seed_of(task.id))[:_MOST_TASKS]
        if len(sample) >= _FEWEST_TASKS:
            found.extend(await runner.spread(key[1], _first_that_solves, key[0], sample, settings))

    await for_each(list(families), one, jobs=settings.jobs)
    return sorted(found, key=lambda solved: solved.family)


async def _first_that_solves(
    runner: Runner, family: str, sample: Sequence[Task], settings: CheckSettings
) -> list[ConstantPolicy]:
    """A policy may miss one task in ten. It is dropped at the miss after that, so most cost two episodes."""
    offer = part(sample[0], lambda world: world.constant_policies)
    offered = [offer(task, settings) if offer else {} for task in sample]
    for name in (name for name in offered[0] if all(name in policies for policies in offered)):
        passed: list[str] = []
        for tried, (task, policies) in enumerate(zip(sample, offered, strict=True), 1):
            if (await runner.run(task, Script(*policies[name]), settings)).passed:
                passed.append(task.id)
            if tried - len(passed) > len(sample) // 10:
                break
        else:
            return [ConstantPolicy(family=family, policy=name, passed=tuple(sorted(passed)), tried=len(sample))]
    return []
