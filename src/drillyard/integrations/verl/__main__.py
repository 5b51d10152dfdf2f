"""Trains with verl on rows of `drillyard export --format parquet`. The arguments are verl's keys, as KEY=VALUE."""

import sys

import ray
from verl.trainer.main_ppo import run_ppo
from verl.utils.device import auto_set_device

from drillyard.integrations.engines import read_overrides
from drillyard.integrations.verl.config import resolve
from drillyard.integrations.verl.trainer import TaskRunner

if __name__ == "__main__":
    config = resolve(read_overrides(sys.argv[1:]))
    auto_set_device(config)
    run_ppo(config, ray.remote(TaskRunner))
