"""Trains with SkyRL on rows of `drillyard export --format parquet`. The arguments are SkyRL's keys, as KEY=VALUE."""

import sys
from typing import Any

import ray
from skyrl.backends.skyrl_train.inference_servers.utils import resolve_policy_model_name
from skyrl.train.entrypoints.main_base import BasePPOExp
from skyrl.train.trainer import RayPPOTrainer
from skyrl.train.utils.callbacks import TrainingCallback
from skyrl.train.utils.utils import initialize_ray

from drillyard.integrations.engines import read_overrides
from drillyard.integrations.recording import RUN_KEY, record_step
from drillyard.integrations.skyrl.config import resolve
from drillyard.integrations.skyrl.generator import Generator

_METRICS = {
    "loss": "policy/final_loss",
    "grad_norm": "policy/grad_norm",
    "clip_share": "policy/loss_metrics/clip_ratio",
    "logprob_gap": "policy/rollout_train_logprobs_abs_diff_mean",
    "seconds": "timing/step",
    "seconds_sampling": "timing/generate",
    "seconds_update": "timing/train_critic_and_policy",
    "seconds_eval": "timing/eval",
}


class Trainer(RayPPOTrainer):
    def compute_advantages_and_returns(self, data: Any) -> Any:
        """A fault's masked row becomes a group of its own, so that it is no part of its group's mean or deviation."""
        trained = data["loss_mask"].any(-1).tolist()
        data.metadata["uids"] = [uid if trained[at] else f"fault-{at}" for at, uid in enumerate(data.metadata["uids"])]
        return super().compute_advantages_and_returns(data)


class Recording(TrainingCallback):
    def __init__(self, run: str | None) -> None:
        self._run = run

    def on_log(self, trainer: Any, event: Any, control: Any) -> None:
        if "timing/step" in event.logs:  # the others are evaluations before the first step
            record_step(self._run, trainer.global_step, event.logs, _METRICS)


class Experiment(BasePPOExp):
    def __init__(self, cfg: Any, run: str | None = None) -> None:
        super().__init__(cfg)
        self._run = run

    def get_generator(self, cfg: Any, tokenizer: Any, inference_engine_client: Any) -> Generator:
        gym, name = cfg.environment.skyrl_gym, resolve_policy_model_name(cfg)
        return Generator(cfg.generator, gym, inference_engine_client, tokenizer, policy_model_name=name, run=self._run)

    def get_trainer(self, **parts: Any) -> Trainer:
        return Trainer(**parts, callbacks=[Recording(self._run)])


def _train(config: Any, run: str | None) -> None:
    Experiment(config, run).run()


if __name__ == "__main__":
    overrides = read_overrides(sys.argv[1:])
    config = resolve(overrides)
    initialize_ray(config)
    ray.get(ray.remote(num_cpus=1, max_retries=0)(_train).remote(config, overrides.get(RUN_KEY)))
