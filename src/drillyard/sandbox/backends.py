"""Chooses the sandbox back end by name."""

from drillyard.core.errors import UsageError, suggest
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.bubblewrap import Bubblewrap
from drillyard.sandbox.interface import Image, Sandbox

BACKENDS: dict[str, type[Sandbox]] = {"bubblewrap": Bubblewrap}


def open_sandbox(image: Image, settings: SandboxSettings) -> Sandbox:
    """A sandbox to enter with `async with`."""
    if settings.backend not in BACKENDS:
        raise UsageError(f"Unknown sandbox {settings.backend!r}. {suggest(settings.backend, BACKENDS)}")
    return BACKENDS[settings.backend](image, settings)
