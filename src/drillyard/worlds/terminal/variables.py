"""Fills in the `${VAR}` and `${VAR:-default}` of a task's env tables. A host variable is read only if allowed."""

import os
import re
from collections.abc import Mapping

from drillyard.core.errors import Refused
from drillyard.core.settings import SandboxSettings

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
"""As in Harbor, it counts only as a whole value."""


def allowed(settings: SandboxSettings) -> dict[str, str]:
    return {name: os.environ[name] for name in settings.allow_env if name in os.environ}


def filled(table: Mapping[str, str], settings: SandboxSettings) -> dict[str, str]:
    host, values = allowed(settings), {}
    for key, value in table.items():
        if not (match := _TEMPLATE.fullmatch(value)):
            values[key] = value
        elif (found := host.get(match[1], match[2])) is not None:
            values[key] = found
        else:
            raise Refused(f"The task needs this host's variable {match[1]}. Set it, and pass --allow-env {match[1]}.")
    return values
