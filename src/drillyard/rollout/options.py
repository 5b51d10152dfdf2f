"""Checks the user's `options.<environment>` tables, so that none is accepted and then read by nothing."""

from collections.abc import Collection

from pydantic import BaseModel

from drillyard.core.errors import UsageError, suggest
from drillyard.core.settings import EnvSettings
from drillyard.worlds.registry import known_worlds, world

_SERVED = "remote"


def check_options(in_use: Collection[str], settings: EnvSettings) -> None:
    """`in_use` are the environments of the job's tasks. A world of another package may leave its model undeclared."""
    for name, table in settings.options.items():
        if name not in (names := [*known_worlds(), _SERVED]):
            raise UsageError(f"Unknown setting 'options.{name}'. {suggest(name, names)}")
        if model := _model(name):
            settings.options_for(name, model)
        if table and name not in in_use:
            raise UsageError(
                f"Nothing reads 'options.{name}', since the tasks are of {', '.join(sorted(in_use))}. Leave it out."
            )


def _model(name: str) -> type[BaseModel] | None:
    if name != _SERVED:
        return world(name).settings
    from drillyard.rollout.runners.server.env import Options

    return Options
