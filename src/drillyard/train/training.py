"""`train`: sample groups of episodes, compare them within each group, update, and again."""

import json
import random
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from drillyard.core.errors import DrillyardError, UsageError
from drillyard.core.files import atomic_folder, write_atomic
from drillyard.core.progress import log
from drillyard.core.records import Episode, Fault, Frozen, Task
from drillyard.core.text import seed_of
from drillyard.envs.registry import TaskSet
from drillyard.evaluate.evaluation import MAY_CHANGE, fill_slots
from drillyard.policies.choose import SCRIPTED
from drillyard.policies.local import LocalPolicy
from drillyard.policies.model import Model
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.train import checkpoint
from drillyard.train.advantages import group_advantages
from drillyard.train.learner import Learner, Row
from drillyard.train.samples import samples_of
from drillyard.train.settings import TrainSettings


class TrainReport(Frozen):
    steps: int
    model: str
    """The trained model's Hugging Face folder."""
    error: str | None = None


async def train(tasks: TaskSet, settings: TrainSettings, out_dir: Path) -> TrainReport:
    if settings.base_url or settings.model in SCRIPTED:
        raise UsageError("Training needs a model's weights. Pass a Hugging Face id or folder as --model.")
    for task in tasks.unreadable:
        log.warning("Skipping %s", task.reason)
    if not tasks.tasks:
        raise DrillyardError("No task could be read. Run `drillyard check` on them.")
    learner = Learner(Model(settings), settings)
    saved = settings.model_dump(mode="json")
    with RunFolder.writing(out_dir, "train", saved, may_change={*MAY_CHANGE, "steps", "checkpoint_every"}) as run:
        step = checkpoint.restore(out_dir, learner)
        write_atomic(run.metrics.path, "".join(f"{json.dumps(m)}\n" for m in run.metrics if m["step"] <= step))
        async with LocalPolicy(learner.model, temperature=settings.temperature) as policy:
            while step < settings.steps:
                step += 1
                started = time.perf_counter()
                groups = await _roll_out(_draw(tasks.tasks, step, settings), step, policy, settings, run)
                metrics = {"step": step, **learner.update(_rows(groups, step, settings))}
                metrics["reward_mean"] = fmean(e.grade.reward for group in groups for e in group if e.grade)
                metrics["seconds"] = time.perf_counter() - started
                run.metrics.append(metrics)
                log.info(
                    "step %d/%d  reward %.2f  %.0f s", step, settings.steps, metrics["reward_mean"], metrics["seconds"]
                )
                if step % settings.checkpoint_every == 0 or step == settings.steps:
                    checkpoint.save(out_dir, learner, step)
        with atomic_folder(out_dir / "model") as folder:
            learner.model.save(folder)
    return TrainReport(steps=step, model=str(out_dir / "model"))


def _draw(tasks: Sequence[Task], step: int, settings: TrainSettings) -> list[Task]:
    """Each epoch goes through all tasks in an order of its own."""
    drawn = []
    for position in range((step - 1) * settings.tasks_per_step, step * settings.tasks_per_step):
        epoch, place = divmod(position, len(tasks))
        drawn.append(random.Random(seed_of(settings.seed, epoch)).sample(tasks, len(tasks))[place])
    return drawn


async def _roll_out(
    tasks: Sequence[Task], step: int, policy: LocalPolicy, settings: TrainSettings, run: RunFolder
) -> list[list[Episode]]:
    slots = [
        [Slot.of(task, attempt, phase="train", step=step, group=group) for attempt in range(settings.group_size)]
        for group, task in enumerate(tasks)
    ]
    episodes: dict[Slot, Episode] = {}

    def keep(slot: Slot, episode: Episode) -> None:
        episodes[slot] = episode
        run.save(slot, episode)

    await fill_slots([(slot, tasks[slot.group]) for group in slots for slot in group], policy, settings, keep)
    faults = [episode.outcome for episode in episodes.values() if isinstance(episode.outcome, Fault)]
    if len(faults) == len(episodes):
        raise DrillyardError(f"Every episode of step {step} was a fault. One: {faults[0].error}")
    return [[episodes[slot] for slot in group] for group in slots]


def _rows(groups: Sequence[Sequence[Episode]], step: int, settings: TrainSettings) -> list[Row]:
    rewards = [episode.grade.reward for group in groups for episode in group if episode.grade]
    if settings.shuffle_rewards:
        random.Random(seed_of(settings.seed, "shuffle", step)).shuffle(rewards)
    dealt = iter(rewards)
    credited = [
        (samples_of(episode), advantage)
        for group in groups
        for episode, advantage in zip(
            group, group_advantages([next(dealt) if e.grade else None for e in group]), strict=True
        )
        if advantage
    ]
    counts = [sum(len(sample.positions) for sample in samples) for samples, _ in credited]
    return [
        Row(sample, 1 / (count * len(counts) if settings.reduction == "sequence" else sum(counts)), advantage)
        for (samples, advantage), count in zip(credited, counts, strict=True)
        for sample in samples
    ]
