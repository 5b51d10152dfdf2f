"""The terminal world: a shell in a sandbox, graded by tests on what the agent leaves behind."""

from drillyard.core.protocols import World
from drillyard.envs.terminal.env import TerminalEnv
from drillyard.envs.terminal.folder import load

WORLD = World(env=TerminalEnv, load=load, max_turns=16)
