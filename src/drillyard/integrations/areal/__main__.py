"""Trains with AReaL on rows of `drillyard export --format parquet`. The arguments are AReaL's keys, as KEY=VALUE."""

import sys

from areal import PPOTrainer
from areal.utils import name_resolve
from pyarrow.parquet import read_table

from drillyard.integrations.areal.config import GAMMA, resolve
from drillyard.integrations.areal.workflow import arguments
from drillyard.integrations.engines import read_overrides

if __name__ == "__main__":
    overrides = read_overrides(sys.argv[1:])
    config = resolve(overrides)
    name_resolve.reconfigure(config.cluster.name_resolve)
    rows = [
        read_table(side.path).to_pylist() if side else None for side in (config.train_dataset, config.valid_dataset)
    ]
    with PPOTrainer(config, *rows) as trainer:
        trainer.train(**arguments(config, overrides.get(GAMMA, 1.0)))
