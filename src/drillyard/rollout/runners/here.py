"""Environments in this process."""

from dataclasses import dataclass

from drillyard.core.protocols import Env
from drillyard.core.records import Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.worlds.registry import open_env, world


@dataclass(frozen=True)
class Here:
    shared: Shared

    def env(self, task: Task, settings: EnvSettings) -> Env:
        return open_env(task, settings, self.shared)

    async def probe(self, task: Task, settings: EnvSettings) -> Verdict | None:
        home = world(task.env)
        if home.probes:
            return await home.probes(task, settings, self.shared)
        return await home.audit(task, settings) if home.audit else None
