"""Trains with verl on rows of `drillyard export --format parquet`. The arguments are verl's keys, as KEY=VALUE."""

import sys

from verl.trainer.main_ppo import main

from drillyard.integrations.engines import read_overrides
from drillyard.integrations.verl.config import resolve

if __name__ == "__main__":
    main(resolve(read_overrides(sys.argv[1:])))
