"""`train`: sample groups of episodes, credit their tokens, update the weights, and again."""

import asyncio
import copy
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import torch

from drillyard.core.errors import DrillyardError, UsageError
from drillyard.core.progress import log
from drillyard.core.records import Episode, Frozen, Task
from drillyard.core.text import seed_of
from drillyard.evaluate.evaluation import MAY_CHANGE, fill_slots
from drillyard.evaluate.report import Score, summarise
from drillyard.policies.choose import SCRIPTED
from drillyard.policies.local import LocalPolicy
from drillyard.rollout import models
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet, joined, load_sources, warn_of_benchmarks
from drillyard.train import checkpoint
from drillyard.train.collecting import Group, collect, describe, faults_of
from drillyard.train.credit import Batch, has_spread
from drillyard.train.curriculum import Curriculum
from drillyard.train.demonstrations import require_source, warm_start
from drillyard.train.learner import Learner
from drillyard.train.logbook import Logbook, require_loggers
from drillyard.train.settings import TrainSettings
from drillyard.worlds.registry import problem_of

_MAY_CHANGE = {
    *MAY_CHANGE,
    *("steps", "patience", "max_logprob_gap", "eval_every", "checkpoint_every", "keep_checkpoints", "loggers"),
    *("micro_batch_tokens", "gradient_checkpointing", "precision", "overlap"),
}


class TrainReport(Frozen):
    steps: int
    model: str
    """The trained model's Hugging Face folder."""
    eval_pass_rate: float | None = None
    """The pass rate on the held-out tasks after the last step."""
    base_pass_rate: float | None = None
    """The same for the model as it was given."""
    warm_start_pass_rate: float | None = None
    """The same after the warm start and before any reinforcement learning."""
    best_step: int | None = None
    """The step of the model that `--model RUN` loads, if there are held-out tasks."""
    error: str | None = None


async def train(tasks: TaskSet, settings: TrainSettings, out_dir: Path, held_out: TaskSet | None = None) -> TrainReport:
    """`held_out` stands in for the setting `eval_tasks`."""
    if settings.base_url or settings.model in SCRIPTED:
        raise UsageError("Training needs a model's weights. Pass a Hugging Face id or folder as --model.")
    require_loggers(settings.loggers)
    for sentence in settings.unread():
        log.warning("%s", sentence)
    settings = settings.model_copy(update={"model": models.resolve_model(settings.model)})
    tasks = joined([tasks, *(load_sources([source]) for source in settings.mix)])
    training = tasks.readable()
    warn_of_benchmarks(training)
    held_out = held_out or (load_sources([settings.eval_tasks]) if settings.eval_tasks else None)
    evaluation = held_out.readable() if held_out else ()
    reserved = set(map(problem_of, evaluation))
    if both := [task.id for task in training if problem_of(task) in reserved]:
        raise DrillyardError(f"{both[0]} is both a training and a held-out task ({len(both)} are). Separate the two.")
    if settings.warm_start.steps and not (out_dir / checkpoint.NAME).exists():
        require_source(settings.warm_start.run, training)
    curriculum = Curriculum(training, settings, evaluation)
    saved = settings.model_dump(mode="json") | {"tasks": f"{seed_of(*(task.digest for task in training)):016x}"}
    async with AsyncExitStack() as stack:
        runner = await stack.enter_async_context(Runner())
        runner.check([*training, *evaluation], settings)
        learner = Learner(settings)
        run = stack.enter_context(RunFolder.writing(out_dir, "train", saved, may_change=_MAY_CHANGE))
        sources = (*tasks.sources, *(held_out.sources if held_out else ()))
        run.record(TaskSet((*training, *evaluation), (), sources), model_revision=models.revision_of(settings.model))
        try:
            restored = checkpoint.restore(out_dir, learner)
            position = restored or checkpoint.RunPosition()
            logbook = stack.enter_context(Logbook(run, position.step, settings.loggers))
            trainer = _Trainer(learner, curriculum, evaluation, runner, run, logbook, position)
            if not position.step:
                await trainer.begin(training, warm=restored is not None)
            error = await trainer.train()
        except torch.OutOfMemoryError:
            raise DrillyardError(
                "The GPU ran out of memory. Lower micro_batch_tokens or cache_mb and run the same command to resume, "
                "or start again with lora_rank."
            ) from None
        learner.networks.save(out_dir)
    lines = logbook.evaluated.get(position.step), logbook.labelled.get("base"), logbook.labelled.get("warm start")
    last, base, warm = (line and line["pass_rate"] for line in lines)
    return TrainReport(
        steps=position.step,
        model=str(out_dir / "model"),
        eval_pass_rate=last,
        base_pass_rate=base,
        warm_start_pass_rate=warm,
        best_step=models.best_step(out_dir, set(models.saved_models(out_dir))),
        error=error,
    )


class _Trainer:
    def __init__(
        self,
        learner: Learner,
        curriculum: Curriculum,
        held_out: Sequence[Task],
        runner: Runner,
        run: RunFolder,
        logbook: Logbook,
        position: checkpoint.RunPosition,
    ) -> None:
        self.learner, self.settings, self.curriculum, self.held_out = learner, learner.settings, curriculum, held_out
        self.runner, self.run, self.logbook, self.position = runner, run, logbook, position
        position.yields = curriculum.yields = curriculum.yields | position.yields
        self._ahead: asyncio.Task[list[Group]] | None = None
        self._unsaved: checkpoint.RunPosition | None = None
        """Where the last step ended, if no checkpoint holds that and the weights have not changed since."""

    async def begin(self, training: Sequence[Task], *, warm: bool) -> None:
        """Score the base model, then take the warm start and score that. `warm` says that a checkpoint holds it."""
        has_warm_start = self.settings.warm_start.steps > 0
        if self.held_out and not warm and not self.logbook.evaluated:
            await self._evaluate("base")
        if has_warm_start and not warm:
            await warm_start(training, self.learner, self.runner, self.held_out)
            checkpoint.save(self.run.path, self.learner, self.position)
        if has_warm_start and self.held_out and not self.logbook.labelled.keys() - {"base"}:
            await self._evaluate("warm start")

    async def train(self) -> str | None:
        """Takes the remaining steps. If the run fails and stops early, it returns the reason."""
        settings, position = self.settings, self.position
        async with LocalPolicy(self.learner.model, temperature=settings.temperature, stop=self.settings.stop) as policy:
            try:
                while position.step < settings.steps:
                    groups = await self._step(policy)
                    if position.idle_steps >= settings.patience:
                        return self._explain_idleness(groups)
            except Exception:
                if self._unsaved:
                    checkpoint.save(self.run.path, self.learner, self._unsaved)
                raise
            finally:
                self.learner.abandon.set()
                if self._ahead:
                    self._ahead.cancel()
                    with suppress(asyncio.CancelledError, DrillyardError):
                        await self._ahead
        if position.step and position.idle_steps == position.step:
            log.warning("There was no learning signal in any step, so the model is as it was. Try --guide.")
        return None

    async def _step(self, policy: LocalPolicy) -> list[Group]:
        settings, position, step = self.settings, self.position, self.position.step + 1
        started, sampled_before = time.perf_counter(), policy.sampling_s
        groups = await (self._ahead or collect(step, self.curriculum, policy, settings, self.runner, self.run))
        self._ahead = None
        collected, sampling_s = time.perf_counter(), policy.sampling_s - sampled_before
        taught = self._take_stock(step, groups)
        last = step == settings.steps or position.idle_steps >= settings.patience
        evaluating = bool(self.held_out) and (last or step % settings.eval_every == 0)

        self._unsaved = None
        async with policy.paused():
            if settings.overlap and not (last or evaluating):  # the next episodes set up while the weights change
                self._ahead = asyncio.create_task(
                    collect(step + 1, self.curriculum, policy, settings, self.runner, self.run)
                )
            update = await asyncio.to_thread(self._learn, step, groups if taught else [])
        position.step = step

        updated = time.perf_counter()
        metrics = {"step": step, **describe(groups), **update}
        if evaluating:
            metrics |= {"eval_pass_rate": await self._evaluate(), "seconds_eval": time.perf_counter() - updated}
        metrics |= {
            "seconds": updated - started,
            "seconds_sampling": sampling_s,
            "seconds_waiting_for_envs": max(0.0, collected - started - sampling_s),
            "seconds_update": updated - collected,
        }
        self.logbook.metrics(metrics)
        log.info(
            "step %d/%d  reward %.2f  %.0f s", step, settings.steps, metrics["reward_mean"] or 0, updated - started
        )
        is_best = evaluating and models.best_step(self.run.path, {step, *models.saved_models(self.run.path)}) == step
        if last or is_best or step % settings.checkpoint_every == 0:
            checkpoint.save(self.run.path, self.learner, position)
        else:
            self._unsaved = copy.deepcopy(position)
        return groups

    def _take_stock(self, step: int, groups: Sequence[Group]) -> bool:
        """Count a step's faults and tell the curriculum how it went. Returns whether it has anything to teach."""
        position = self.position
        episodes = [episode for group in groups for episode in group.episodes]
        faults = faults_of(groups)
        position.episodes += len(episodes)
        position.faults += len(faults)
        if faults and position.faults > self.settings.max_fault_share * position.episodes:
            raise DrillyardError(
                f"{position.faults} of {position.episodes} episodes were faults. One: {faults[0].error}\n"
                "Mend that and run the same command to resume."
            )
        versions = {turn.reply.tokens.policy_version for e in episodes for turn in e.turns if turn.reply.tokens}
        if stale := versions - {self.learner.model.version}:
            raise DrillyardError(f"Step {step} was sampled from stale weights (version {min(stale)}). Run it again.")
        for group in groups:
            self.curriculum.record(group.task, group.teaches, group.passes)
        # A critic also compares across tasks.
        taught = any(group.teaches for group in groups) or (self.settings.algorithm == "ppo" and has_spread(episodes))
        position.idle_steps = 0 if taught else position.idle_steps + 1
        return taught or self.settings.shuffle_rewards

    def _learn(self, step: int, groups: Sequence[Group]) -> dict[str, float]:
        settings, learner = self.settings, self.learner
        batch = Batch([group.episodes for group in groups], settings, seed_of(settings.seed, "shuffle", step))
        rows = batch.rows([group.demonstration for group in groups if group.demonstration])
        if settings.algorithm == "grpo" and not settings.kl_coef:  # then these have no gradient
            rows = [row for row in rows if row.advantages is None or any(row.advantages)]
        rows = learner.measure(rows)
        if settings.algorithm == "ppo":
            rows = batch.with_gae(rows)
        metrics = learner.update(rows, settings.rate * min(1, step / (settings.learning_rate_ramp_steps or 1)))
        self.logbook.credit([groups[g].slots[attempt] for g, attempt in batch.places], rows, learner.model.chat)
        return metrics | {"trained_tokens": sum(len(row.sample.positions) for row in rows)}

    async def _evaluate(self, label: str | None = None) -> float | None:
        step, scores = self.position.step, []

        def keep(slot: Slot, episode: Episode) -> None:
            scores.append(Score.of(episode))
            self.run.save(slot, episode)

        async with LocalPolicy(
            self.learner.model, temperature=self.settings.eval_temperature, stop=self.settings.stop
        ) as policy:
            slots = [(Slot.of(task, 0, step=step, group=int(label == "warm start")), task) for task in self.held_out]
            await fill_slots(slots, policy, self.settings, self.runner, keep, label="held-out")
        report = summarise(scores)
        self.logbook.evaluation(step, report, label)
        log.info(
            "%s  held-out: %d of %d passed, %d faults",
            label or f"step {step}",
            report.passed,
            report.episodes,
            report.faults,
        )
        return report.pass_at_k.get(1)

    def _explain_idleness(self, groups: Sequence[Group]) -> str | None:
        stopped = f"Stopped at step {self.position.step}: no learning signal in {self.position.idle_steps} steps"
        if all(group.passes == {True} for group in groups):
            log.warning("%s, as every attempt passes. Add harder tasks to go on.", stopped)
            return None
        return (
            f"{stopped}, as all attempts at a task earned the same. "
            "Try --guide, --warm-start or easier tasks, or raise `patience`."
        )
