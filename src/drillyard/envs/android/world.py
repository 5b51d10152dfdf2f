"""The parts of this world, as the jobs see them."""

from drillyard.core.world import World
from drillyard.envs.android.env import AndroidEnv, audit
from drillyard.envs.android.formats import load
from drillyard.envs.android.options import Options
from drillyard.envs.android.spec import MAX_STEPS, columns
from drillyard.generate.phone import GENERATOR

WORLD = World(
    env=AndroidEnv, load=load, max_turns=MAX_STEPS, probes=audit, columns=columns, settings=Options, generator=GENERATOR
)
