"""Trains with SkyRL on rows of `drillyard export --format parquet`. The arguments are SkyRL's keys, as KEY=VALUE."""

import sys
from typing import Any

import ray
from skyrl.backends.skyrl_train.inference_servers.utils import resolve_policy_model_name
from skyrl.train.entrypoints.main_base import BasePPOExp
from skyrl.train.utils.utils import initialize_ray

from drillyard.integrations.engines import read_overrides
from drillyard.integrations.skyrl.config import resolve
from drillyard.integrations.skyrl.generator import Generator


class Experiment(BasePPOExp):
    def get_generator(self, cfg: Any, tokenizer: Any, inference_engine_client: Any) -> Generator:
        gym, name = cfg.environment.skyrl_gym, resolve_policy_model_name(cfg)
        return Generator(cfg.generator, gym, inference_engine_client, tokenizer, policy_model_name=name)


def _train(config: Any) -> None:
    Experiment(config).run()


if __name__ == "__main__":
    config = resolve(read_overrides(sys.argv[1:]))
    initialize_ray(config)
    ray.get(ray.remote(num_cpus=1, max_retries=0)(_train).remote(config))
