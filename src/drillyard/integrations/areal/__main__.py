"""Trains with AReaL on rows of `drillyard export --format parquet`. The arguments are AReaL's keys, as KEY=VALUE."""

import re
import sys
from typing import Any

from areal import PPOTrainer
from areal.utils import name_resolve
from pyarrow.parquet import read_table

from drillyard.integrations.areal.config import GAMMA, resolve
from drillyard.integrations.areal.workflow import arguments
from drillyard.integrations.engines import read_overrides
from drillyard.integrations.recording import RUN_KEY, record_step

_METRICS = {
    "loss": "ppo_actor/update/actor_loss/avg",
    "grad_norm": "ppo_actor/update/grad_norm",
    "clip_share": "ppo_actor/update/clip_ratio/avg",
    "seconds_sampling": "timeperf/rollout",
    "seconds_update": "timeperf/train_step",
    "seconds_eval": "timeperf/eval",
}

if __name__ == "__main__":
    overrides = read_overrides(sys.argv[1:])
    config = resolve(overrides)
    if not re.fullmatch(r"[\w@%+=:,./-]+", folder := config.cluster.fileroot):
        sys.exit(f"AReaL puts {folder!r} in shell commands unquoted. Choose an --out-dir without spaces or such signs.")
    name_resolve.reconfigure(config.cluster.name_resolve)
    rows = [
        read_table(side.path).to_pylist() if side else None for side in (config.train_dataset, config.valid_dataset)
    ]
    with PPOTrainer(config, *rows) as trainer:
        commit = trainer.stats_logger.commit

        def record(epoch: int, step: int, steps_before: int, stats: dict[str, Any]) -> None:
            commit(epoch, step, steps_before, stats)
            record_step(overrides.get(RUN_KEY), steps_before + 1, stats, _METRICS)

        trainer.stats_logger.commit = record
        trainer.train(**arguments(config, overrides.get(GAMMA, 1.0), overrides.get(RUN_KEY)))
