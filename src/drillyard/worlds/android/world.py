"""The parts of this world, as the jobs see them."""

from drillyard.core.world import World
from drillyard.worlds.android.env import AndroidEnv, constant_policies, probe
from drillyard.worlds.android.formats import load
from drillyard.worlds.android.generator import GENERATOR
from drillyard.worlds.android.options import AndroidOptions
from drillyard.worlds.android.spec import MAX_STEPS, columns

WORLD = World(
    env=AndroidEnv,
    load=load,
    max_turns=MAX_STEPS,
    probes=probe,
    constant_policies=constant_policies,
    columns=columns,
    settings=AndroidOptions,
    generator=GENERATOR,
)
