"""SkyRL's generator with our episode loop in place of its own, so that history can be cut and faults masked."""

from collections import defaultdict
from statistics import fmean
from typing import Any
from uuid import uuid4

from skyrl.backends.skyrl_train.inference_servers.engine_utils import get_vllm_sampling_params
from skyrl.train.generators.skyrl_gym_generator import SkyRLGymGenerator, StepWiseOutput, TrajectoryOutput

from drillyard.core.errors import DrillyardError
from drillyard.integrations.recording import record_episode
from drillyard.integrations.skyrl.env import metrics_of, register
from drillyard.integrations.token_server import EngineSample, ServerPolicy
from drillyard.train.samples import samples_of

_FAULT = "fault"
_STEP = "drillyard_step"


class Generator(SkyRLGymGenerator):
    def __init__(self, *args: Any, run: str | None = None, **kwargs: Any) -> None:
        """Episodes are recorded in the folder `run`."""
        super().__init__(*args, **kwargs)
        self._run = run
        register(self.tokenizer, self.generator_cfg.max_input_length)

    async def agent_loop(
        self,
        prompt: Any,
        env_class: str,
        env_extras: dict[str, Any],
        max_tokens: int,
        max_input_length: int,
        sampling_params: dict[str, Any] | None = None,
        cache_salt: str | None = None,
        **_: Any,
    ) -> Any:
        client, session = self.inference_engine_client, uuid4().hex
        sampling = sampling_params or get_vllm_sampling_params(self.generator_cfg.sampling_params)

        async def generate(ids: list[int], room: int, _: object) -> tuple[list[int], list[float] | None]:
            request = {"prompt_token_ids": [ids], "session_ids": [session], "cache_salt": cache_salt}
            params = {**sampling, "max_tokens": room}
            output = await client.generate({**request, "sampling_params": params}, model=self.policy_model_name)
            return output["response_ids"][0], (output.get("response_logprobs") or [None])[0]

        step_wise = self.generator_cfg.step_wise_trajectories
        policy = ServerPolicy(generate, self.tokenizer, max_input_length + max_tokens, one_sequence=not step_wise)
        try:
            episode = await policy.play(env_extras)
        finally:
            await client.finish_session(session)
        record_episode(self._run, env_extras, env_extras.get(_STEP, 0), episode)
        rows, stop, reward = [EngineSample.masked(self.tokenizer.eos_token_id)], _FAULT, 0.0
        if episode.grade:
            rows = [EngineSample.of(sample) for sample in samples_of(episode, merge=not step_wise)]
            reward = episode.grade.reward
            stop = "length" if episode.turns[-1].reply.truncated else "stop"
        outputs = [
            TrajectoryOutput(
                prompt_ids=row.prompt,
                response_ids=row.response,
                loss_mask=row.mask,
                rollout_logprobs=row.logprobs,
                reward=reward if row is rows[-1] else 0.0,  # SkyRL credits all steps from the last one's reward
                stop_reason=stop,
                env_metrics=metrics_of(episode) if row is rows[-1] else {},
            )
            for row in rows
        ]
        return StepWiseOutput(step_outputs=outputs) if step_wise else outputs[0]

    async def generate(self, input_batch: dict[str, Any], **options: Any) -> Any:
        """A fault needs a number. It gets its group's mean, which leaves the baseline of the others where it was."""
        step = getattr(input_batch.get("batch_metadata"), "global_step", None) or 0
        extras = [{**row, _STEP: step} for row in input_batch["env_extras"]]
        output = await super().generate({**input_batch, "env_extras": extras}, **options)
        groups = [trajectory.instance_id for trajectory in output["trajectory_ids"] or input_batch["trajectory_ids"]]
        faults = [at for at, stop in enumerate(output["stop_reasons"]) if stop == _FAULT]
        graded = defaultdict(list)
        for at, last in enumerate(output["is_last_step"] or [True] * len(groups)):
            if last and at not in faults:
                graded[groups[at]].append(output["rewards"][at])
        everyone = [reward for rewards in graded.values() for reward in rewards]
        if not everyone and getattr(input_batch.get("batch_metadata"), "training_phase", "train") == "train":
            raise DrillyardError("Every episode of this step was a fault. Mend the cause, which is logged above.")
        for at in faults:
            output["rewards"][at] = fmean(graded[groups[at]] or everyone or [0.0])
        return output
