"""Runs the episodes of one training step, and says what they were like."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from drillyard.core.records import Episode, Fault, Task
from drillyard.evaluate.evaluation import fill_slots
from drillyard.policies.local import LocalPolicy
from drillyard.policies.scripted import Oracle
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.runners import Runner
from drillyard.train import figures
from drillyard.train.credit import has_spread
from drillyard.train.curriculum import Curriculum
from drillyard.train.demonstrations import demonstrate
from drillyard.train.settings import TrainSettings


@dataclass
class Group:
    """The attempts at one task in one step."""

    task: Task
    slots: Sequence[Slot]
    episodes: Sequence[Episode]
    spread: bool
    demonstration: Episode | None = None
    demonstration_skipped: bool = False
    """Whether it was to be guided, but has no reference solution that passes when the agent types it."""

    @property
    def passes(self) -> set[bool]:
        return {episode.passed for episode in self.episodes if episode.grade}

    @property
    def teaches(self) -> bool:
        return self.spread or self.demonstration is not None


async def collect(
    step: int, curriculum: Curriculum, policy: LocalPolicy, settings: TrainSettings, runner: Runner, run: RunFolder
) -> list[Group]:
    """A group for each task drawn, and up to `refills` further rounds in place of the groups that teach nothing."""
    groups: list[Group] = []
    episodes: dict[Slot, Episode] = {}

    def keep(slot: Slot, episode: Episode) -> None:
        episodes[slot] = episode
        run.save(slot, episode)

    for refill in range(1 + settings.refills):
        if not (missing := settings.tasks_per_step - sum(group.teaches for group in groups)):
            break
        drawn = [
            (task, [Slot.of(task, n, phase="train", step=step, group=index) for n in range(settings.group_size)])
            for index, task in enumerate(await curriculum.draw(step, missing, runner, refill), len(groups))
        ]
        await fill_slots([(slot, task) for task, slots in drawn for slot in slots], policy, settings, runner, keep)
        new = []
        for task, slots in drawn:
            attempts = [episodes[slot] for slot in slots]
            new.append(Group(task, slots, attempts, has_spread(attempts, settings.gamma)))
        if stuck := [group for group in new if settings.guide and group.passes == {False}]:
            shown = await demonstrate([(group.task, Oracle()) for group in stuck], policy.model, settings, runner)
            for group, episode in zip(stuck, shown, strict=True):
                group.demonstration, group.demonstration_skipped = episode, episode is None
        groups += new
    return groups


def faults_of(groups: Sequence[Group]) -> list[Fault]:
    return [episode.outcome for group in groups for episode in group.episodes if isinstance(episode.outcome, Fault)]


def describe(groups: Sequence[Group]) -> dict[str, float | None]:
    return figures.describe([list(map(figures.Figures.of, group.episodes)) for group in groups]) | {
        "equal_reward_share": fmean(not group.spread for group in groups),  # of returns, which may be discounted
        "guided_share": fmean(group.demonstration is not None for group in groups),
        "skipped_demonstrations": sum(group.demonstration_skipped for group in groups),
    }
