"""Runs a group of episodes of one row's task, local or served, and gives AReaL one sequence for each."""

import asyncio
from statistics import fmean
from typing import Any
from uuid import uuid4

import torch
from areal import workflow_context
from areal.api import ModelRequest, RolloutWorkflow
from areal.utils import stats_tracker
from areal.utils.data import concat_padded_tensors
from areal.utils.hf_utils import load_hf_tokenizer

from drillyard.integrations.recording import is_held_out, record_episode
from drillyard.integrations.token_server import EngineSample, ServerPolicy
from drillyard.train.advantages import returns, turn_rewards
from drillyard.train.samples import samples_of

_Played = tuple[EngineSample, list[int], float]
"""An episode's row, the policy version of each sampled token, and its discounted reward."""


class Workflow(RolloutWorkflow):
    """AReaL finds a group by its place in the batch, so one dropped episode would shift every later group.

    Hence the group is run here, with `gconfig.n_samples` at 1. A fault keeps its place, masked, at the group's mean.
    """

    def __init__(
        self, gconfig: Any, tokenizer: str, group_size: int = 1, gamma: float = 1.0, run: str | None = None
    ) -> None:
        self._tokenizer = load_hf_tokenizer(tokenizer)
        self._gconfig = gconfig.new_with_stop_and_pad_token_ids(self._tokenizer)
        self._group_size, self._gamma, self._run = group_size, gamma, run

    async def arun_episode(self, engine: Any, data: dict[str, Any]) -> dict[str, torch.Tensor] | None:
        # AReaL samples ahead of its trainer, and does not say which step will take a group.
        step = engine.get_version() + (not is_held_out(data))
        group = await asyncio.gather(*(self._episode(engine, data, step) for _ in range(self._group_size)))
        if not (rewards := [played[2] for played in group if played]):
            return None
        fault: _Played = (EngineSample.masked(self._tokenizer.eos_token_id), [], fmean(rewards))
        batch: dict[str, torch.Tensor] = concat_padded_tensors([_tensors(*(played or fault)) for played in group])
        return batch

    async def _episode(self, engine: Any, data: dict[str, Any], step: int) -> _Played | None:
        request_id = uuid4().hex  # keeps the episode on one server, which has its prefix cached
        versions: list[int] = []

        async def generate(ids: list[int], room: int, _: object) -> tuple[list[int], list[float]]:
            gconfig = self._gconfig.new(n_samples=1, max_new_tokens=room)
            request = ModelRequest(rid=request_id, input_ids=ids, gconfig=gconfig, tokenizer=self._tokenizer)
            response = await engine.agenerate(request)
            versions.extend(response.output_versions)
            return response.output_tokens, response.output_logprobs

        episode = await ServerPolicy(generate, self._tokenizer, self._gconfig.max_tokens, one_sequence=True).play(data)
        record_episode(self._run, data, step, episode)
        stats = stats_tracker.get(workflow_context.stat_scope())
        stats.scalar(fault=float(not episode.grade))
        if not episode.grade:
            return None
        stats.scalar(reward=episode.grade.reward, passed=float(episode.passed), turns=len(episode.turns))
        (row,) = map(EngineSample.of, samples_of(episode))
        # Earlier versions are those of attempts that ended in a fault.
        return row, versions[-sum(row.mask) :], returns(turn_rewards(episode), self._gamma)[0]


def _tensors(row: EngineSample, versions: list[int], reward: float) -> dict[str, torch.Tensor]:
    mask, version = [0] * len(row.prompt) + row.mask, iter(versions)
    return {
        "input_ids": torch.tensor([row.prompt + row.response], dtype=torch.int32),
        "loss_mask": torch.tensor([mask], dtype=torch.int32),
        "logprobs": torch.tensor([[0.0] * len(row.prompt) + row.logprobs], dtype=torch.float32),
        "versions": torch.tensor([[next(version) if sampled else -1 for sampled in mask]], dtype=torch.int32),
        "attention_mask": torch.ones(1, len(mask), dtype=torch.bool),
        "rewards": torch.tensor([reward], dtype=torch.float32),
    }


def arguments(config: Any, gamma: float, run: str | None = None) -> dict[str, Any]:
    """For `PPOTrainer.train`. Evaluation runs one greedy episode of each task."""
    path, shared = f"{__name__}.Workflow", {"tokenizer": config.tokenizer_path, "run": run}
    training = {"gconfig": config.gconfig, "group_size": config.actor.reward_norm.group_size, "gamma": gamma}
    return {
        "workflow": path,
        "workflow_kwargs": shared | training,
        "eval_workflow": path,
        "eval_workflow_kwargs": shared | {"gconfig": config.eval_gconfig.new(greedy=True)},
    }
