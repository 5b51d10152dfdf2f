"""Chooses the sandbox back end by name, and says what one cannot do on this host."""

import os
from functools import cache

from drillyard.core.errors import TaskError, UsageError, suggest
from drillyard.core.progress import log
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends import launcher, self_test
from drillyard.sandbox.backends.bubblewrap import MAX_IN_MEMORY_MB, Apptainer, Bubblewrap
from drillyard.sandbox.backends.containers import Docker, Podman
from drillyard.sandbox.backends.interface import Need, Sandbox
from drillyard.sandbox.backends.wiring import Wiring
from drillyard.sandbox.host import require_linux
from drillyard.sandbox.image import Image
from drillyard.sandbox.user_ids import id_map

BACKENDS: dict[str, type[Sandbox]] = {kind.name: kind for kind in (Bubblewrap, Apptainer, Docker, Podman)}


@cache
def backend(name: str) -> type[Sandbox]:
    require_linux()
    if name not in BACKENDS:
        raise UsageError(f"Unknown sandbox {name!r}. {suggest(name, BACKENDS)}")
    if issubclass(BACKENDS[name], Docker):
        launcher.allow_host_root(name)
    elif not id_map().has_namespaces:
        if BACKENDS[name] is not Apptainer or os.geteuid():
            raise launcher.no_namespaces()
        log.warning("This host has no user namespaces, so root in a sandbox is the host's, confined as under Docker.")
        launcher.allow_host_root(name)
    return BACKENDS[name]


async def ready(settings: SandboxSettings) -> type[Sandbox]:
    """The back end, once it is clear that the image cache can hold layers. Ask before building anything."""
    kind = backend(settings.backend)
    await self_test.require_store()
    return kind


def open_sandbox(image: Image, settings: SandboxSettings, wiring: Wiring | None = None) -> Sandbox:
    """A sandbox to enter with `async with`."""
    sandbox = backend(settings.backend)(image, settings, wiring)
    _warn_once(settings.backend, ("memory limit", "disk limit", "seccomp"))
    if settings.network and wiring and wiring.own_network and not wiring.group:
        _warn_once(settings.backend, ("own network",))
    if settings.cpus:
        _warn_once(settings.backend, ("cpu limit",))
    if settings.disk_mb > MAX_IN_MEMORY_MB:
        _warn_once(settings.backend, ("disk storage",))
    return sandbox


@cache
def _warn_once(name: str, needs: tuple[Need, ...]) -> None:
    for need, reason in backend(name).lacks().items():
        if need in needs:
            log.warning("%s", reason)


def require(need: Need, settings: SandboxSettings) -> None:
    """Raises TaskError, naming the back ends that would do, if the chosen one lacks what a task needs."""
    if reason := backend(settings.backend).lacks().get(need):
        others = " or ".join(f"--sandbox {name}" for name, kind in BACKENDS.items() if need not in kind.lacks())
        raise TaskError(f"The task needs {need}, which {settings.backend} lacks here. Pass {others}. {reason}")
