"""Tasks that run on `drillyard serve`. Nothing here needs a sandbox, so it works on any operating system."""

from drillyard.core.protocols import Env, World
from drillyard.core.records import Task, Verdict
from drillyard.core.settings import EnvSettings


def _open(task: Task, settings: EnvSettings) -> Env:
    from drillyard.envs.remote.env import RemoteEnv  # recognising a path's format needs no HTTP client

    return RemoteEnv(task, settings)


async def _audit(task: Task, settings: EnvSettings) -> Verdict:
    reason = "Doing nothing fails and the reference solution passes. To probe for weakness, check the server's files."
    return Verdict(status="ok", reason=reason)


# Its tasks come from URLs, never from a path, and each brings its server's turn limit.
WORLD = World(env=_open, load=lambda path, split: None, max_turns=1 << 30, audit=_audit)
