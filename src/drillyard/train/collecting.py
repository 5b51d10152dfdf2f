"""Runs the episodes of one training step, and says what they were like."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from drillyard.core.records import Episode, Fault, Task
from drillyard.evaluate.evaluation import fill_slots
from drillyard.evaluate.report import mean_by_name
from drillyard.policies.local import LocalPolicy
from drillyard.policies.scripted import Oracle
from drillyard.rollout.rewards import named_rewards
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.runners import Runner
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
    graded = [episode for group in groups for episode in group.episodes if episode.grade]
    replies = [turn.reply for episode in graded for turn in episode.turns]
    logprobs = [logprob for reply in replies if reply.tokens for logprob in reply.tokens.logprobs]
    means: dict[str, Sequence[float]] = {
        "reward_mean": [episode.grade.reward for episode in graded if episode.grade],
        "pass_rate": [episode.passed for episode in graded],
        "entropy": [-logprob for logprob in logprobs],  # each token was drawn from the distribution it measures
        "turns_mean": [len(episode.turns) for episode in graded],
        "truncated_share": [reply.truncated for reply in replies],
        "all_pass_share": [group.passes == {True} for group in groups],
        "all_fail_share": [group.passes == {False} for group in groups],
        "equal_reward_share": [not group.spread for group in groups],
        "guided_share": [group.demonstration is not None for group in groups],
        "faulted_share": [bool(faults_of([group])) for group in groups],
    }
    counts = {"episodes": sum(len(group.episodes) for group in groups), "faults": len(faults_of(groups))}
    return (
        {name: fmean(values) if values else None for name, values in means.items()}
        | counts
        | {"sampled_tokens": len(logprobs), "skipped_demonstrations": sum(g.demonstration_skipped for g in groups)}
        | mean_by_name(_parts(episode) for episode in graded)
    )


def _parts(episode: Episode) -> dict[str, float]:
    """An episode's named rewards, and its result under its set, its world and its family."""
    assert episode.grade
    parts = {f"reward/{name}": value for name, value in named_rewards(episode.grade).items()}
    labels = {**episode.task.labels, "world": episode.task.env}
    for label in (key for key in ("set", "world", "family") if key in labels):
        parts[f"pass_rate/{label}/{labels[label]}"] = episode.passed
        parts[f"reward_mean/{label}/{labels[label]}"] = episode.grade.reward
    return parts
