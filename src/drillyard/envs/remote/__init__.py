"""Tasks that run on `drillyard serve`. Nothing here needs a sandbox, so it works on any operating system."""

from drillyard.core.protocols import Env, World
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings


def _open(task: Task, settings: EnvSettings) -> Env:
    from drillyard.envs.remote.env import RemoteEnv  # recognising a path's format needs no HTTP client

    return RemoteEnv(task, settings)


# Its tasks come from URLs, never from a path, and each brings its server's turn limit.
WORLD = World(env=_open, load=lambda path, split: None, max_turns=1 << 30)
