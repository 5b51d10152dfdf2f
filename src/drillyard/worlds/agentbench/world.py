"""The parts of this world, as the jobs see them."""

from drillyard.core.protocols import Env
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.core.world import World
from drillyard.worlds.agentbench.dataset import load
from drillyard.worlds.agentbench.problem import AgentBenchOptions


def _open(task: Task, settings: EnvSettings) -> Env:
    from drillyard.worlds.agentbench.env import AgentBenchEnv  # reading the data set needs no sandbox

    return AgentBenchEnv(task, settings)


WORLD = World(env=_open, load=load, max_turns=8, settings=AgentBenchOptions)
