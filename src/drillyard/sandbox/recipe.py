"""What building an image means, whichever file format described it."""

from collections.abc import Mapping
from dataclasses import dataclass

from drillyard.sandbox.interface import File


@dataclass(frozen=True)
class Run:
    origin: str
    """Where the step was written, for messages: `Dockerfile, line 3`."""
    argv: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str = "/"
    user: str | None = None


@dataclass(frozen=True)
class Copy:
    origin: str
    files: Mapping[str, File]
    """By absolute path in the image."""


@dataclass(frozen=True)
class Recipe:
    base: str
    steps: tuple[Run | Copy, ...]
    env: Mapping[str, str]
    workdir: str
