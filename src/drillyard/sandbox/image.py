"""A built image, which any back end can start."""

from collections.abc import Mapping
from dataclasses import dataclass, field

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Healthcheck:
    """As in Docker: tried until it succeeds, or has failed `retries` times after the start period."""

    argv: tuple[str, ...]
    interval_s: float = 30
    timeout_s: float = 30
    start_period_s: float = 0
    start_interval_s: float = 5
    retries: int = 3


@dataclass(frozen=True)
class Image:
    """Layers in the store, bottom first, and how processes start in them."""

    layers: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=lambda: {"PATH": DEFAULT_PATH, "LANG": "C.UTF-8"})
    workdir: str = "/"
    start: tuple[str, ...] = ()
    """An Apptainer %startscript."""
    user: str | None = None
    """Docker's USER."""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    """Docker's CMD."""
    healthcheck: Healthcheck | None = None
    stand_in_for: str | None = None
    """The base image that the recipe names, if another was used in its place."""
