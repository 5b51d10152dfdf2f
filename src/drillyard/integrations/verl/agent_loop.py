"""Runs a row's episode, and gives verl an output for each sample: with `per_turn`, each turn with its own return."""

import io
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import PIL.Image
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from drillyard.core.records import Image
from drillyard.integrations.recording import record_episode
from drillyard.integrations.token_server import EngineSample, ServerPolicy
from drillyard.policies.vision import Vision
from drillyard.train.advantages import returns, turn_rewards
from drillyard.train.samples import samples_of


class Output(AgentLoopOutput):
    def as_dict(self) -> dict[str, Any]:
        """verl has by now copied the last output's `reward_score` over the others, so the return is put back."""
        fields: dict[str, Any] = super().as_dict()
        fields["rm_scores"][-1] = self.extra_fields["return"]
        return fields


class AgentLoop(AgentLoopBase):
    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[Output]:
        """A fault has no output, so it is neither trained on nor counted in its group."""
        request_id = uuid4().hex  # keeps the episode on one server, which has its prefix cached
        steps: list[int] = []

        async def generate(ids: list[int], room: int, images: Sequence[Image]) -> tuple[list[int], list[float] | None]:
            output = await self.server_manager.generate(
                request_id=request_id,
                prompt_ids=ids,
                sampling_params={**sampling_params, "max_tokens": room},
                image_data=_pictures(images) or None,
            )
            told = (output.extra_fields.get(key) for key in ("min_global_steps", "max_global_steps"))
            steps.extend(step for step in told if step is not None)
            return output.token_ids, output.log_probs

        rollout, ours = self.rollout_config, self.config.get("drillyard", {})
        vision = Vision(self.processor, self.processor.image_token_id) if self.processor else None
        context = rollout.max_model_len or rollout.prompt_length + rollout.response_length
        episode = await ServerPolicy(generate, self.tokenizer, context, vision=vision).play(row)
        record_episode(ours.get("run"), row, row.get("global_steps", 0), episode)
        if not episode.grade:
            return []
        per_turn = ours.get("per_turn", False)
        samples, scores = samples_of(episode, merge=not per_turn), returns(turn_rewards(episode), ours.get("gamma", 1))
        shared = {
            "reward_extra_info": {"acc": float(episode.passed), "episode_reward": episode.grade.reward},
            "min_global_steps": min(steps, default=row.get("global_steps")),
            "max_global_steps": max(steps, default=row.get("global_steps")),
        }
        metrics = AgentLoopMetrics(generate_sequences=episode.seconds["policy"], tool_calls=episode.seconds["step"])
        outputs = []
        for sample in samples:
            tokens, score = EngineSample.of(sample), scores[sample.turns[0]] if per_turn else episode.grade.reward
            output = Output(
                prompt_ids=tokens.prompt,
                response_ids=tokens.response,
                response_mask=tokens.mask,
                response_logprobs=tokens.logprobs if sampling_params.get("logprobs") else None,
                multi_modal_data={"images": _pictures(sample.images)} if sample.images else {},
                reward_score=score,
                num_turns=len(episode.turns),
                metrics=metrics,
                extra_fields={**shared, "return": score},
            )
            outputs.append(output)
        return outputs


def _pictures(images: Sequence[Image]) -> list[PIL.Image.Image]:
    return [PIL.Image.open(io.BytesIO(image.png)).convert("RGB") for image in images]
