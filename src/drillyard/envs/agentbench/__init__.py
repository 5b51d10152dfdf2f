"""The AgentBench OS world: questions about a Linux machine and changes to make to it, in AgentBench's own format."""

from drillyard.core.protocols import Env, World
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.envs.agentbench.dataset import load


def _open(task: Task, settings: EnvSettings) -> Env:
    from drillyard.envs.agentbench.env import AgentBenchEnv  # reading the data set needs no sandbox

    return AgentBenchEnv(task, settings)


WORLD = World(env=_open, load=load, max_turns=8)
