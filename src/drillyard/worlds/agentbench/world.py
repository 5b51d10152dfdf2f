"""The parts of this world, as the jobs see them."""

from drillyard.core.world import World
from drillyard.worlds.agentbench.dataset import load
from drillyard.worlds.agentbench.env import AgentBenchEnv, constant_policies
from drillyard.worlds.agentbench.problem import AgentBenchOptions

WORLD = World(
    env=AgentBenchEnv,
    load=load,
    max_turns=8,
    portable=True,
    settings=AgentBenchOptions,
    constant_policies=constant_policies,
)
