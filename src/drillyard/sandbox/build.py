"""Builds a recipe into layers over its base image, inside a sandbox, once for each distinct content."""

import asyncio
import dataclasses
import os
import re
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from drillyard.core.errors import FaultError, TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.core.text import printable
from drillyard.sandbox import base_image, bases, requests, store
from drillyard.sandbox.backends import backend
from drillyard.sandbox.bubblewrap import Bubblewrap, builder
from drillyard.sandbox.definition import ENV_FOLDER
from drillyard.sandbox.dockerfile import parse_dockerfile
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Image
from drillyard.sandbox.launcher import store_job
from drillyard.sandbox.recipe import Copy, MakeFolder, Recipe, Run

Step = Run | Copy
_LIMITS = SandboxSettings(network=True, disk_mb=16384, memory_mb=16384 + 4096, processes=4096)
_INSTALLS = re.compile(r"\b(apt|apt-get|pip3?|conda|npm|apk|dnf|yum)\s+(-\S+\s+)*(install|add|update)\b")
_APT_UPDATE = re.compile(r"\bapt(-get)?\s+(-\S+\s+)*update\b")
_PACKAGE_LISTS = Run("apt-get update", ("sh", "-c", "apt-get update --error-on=any"), Image(()).env)
_APT_CACHE = r"/var/cache/apt/((src)?pkgcache\.bin|archives/[^/]*\.deb)"  # Docker's own images do not keep it either
_EXPORTS = f'for f in {ENV_FOLDER}/[1-8]*.sh {ENV_FOLDER}/9[0-4]*.sh; do [ ! -f "$f" ] || . "$f"; done >&2; env -0'
_SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL")
_KILL_ALL = ("/bin/sh", "-c", "kill -9 -1")  # as in Docker, no process outlives its step
_RETRY_S = 300
_failures: dict[str, tuple[float, str]] = {}
"""So that each episode of a task that does not build need not find that out for itself."""
_slots: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = weakref.WeakKeyDictionary()
_bases: dict[str, Image] = {}


async def build_image(
    dockerfile: str,
    context: Mapping[str, File],
    settings: SandboxSettings,
    *,
    timeout_s: float = 600,
    args: Mapping[str, str] = {},
    target: str | None = None,
) -> Image:
    """Raises TaskError, with the end of the build's output, if it does not build."""
    if target:
        raise TaskError("A build's target is not supported.")
    return await build_recipe(partial(parse_dockerfile, dockerfile, context, args=args), settings, timeout_s=timeout_s)


async def build_recipe(read: Callable[[Image], Recipe], settings: SandboxSettings, *, timeout_s: float = 600) -> Image:
    """`read` gives the recipe as it is on top of a base image, whose variables it may use."""
    backend(settings.backend)
    recipe = read(plain := Image(()))
    base = await _base(recipe.base, settings)
    if dataclasses.replace(base, layers=()) != plain:
        recipe = read(base)
    is_ours = recipe.base.removesuffix(":latest") in ("builtin", base_image.NAME)
    stand_in_for = recipe.base if settings.base_image and not is_ours else None
    image = base
    for steps in _stages([step.as_copy() if isinstance(step, MakeFolder) else step for step in recipe.steps], base):
        layer = store.layer_name(image.layers, [_content(step) for step in steps])
        await store.ensure_layer(layer, partial(_once, layer, partial(_fill, image, steps, settings, timeout_s)))
        image = Image((*image.layers, layer))
    for layer in image.layers:
        store.note_use(layer)
    image = Image(
        image.layers,
        recipe.env,
        recipe.workdir,
        recipe.start,
        recipe.user,
        recipe.entrypoint,
        recipe.command,
        recipe.healthcheck,
        stand_in_for,
    )
    return await _with_exports(image, settings) if recipe.exports else image


async def _base(name: str, settings: SandboxSettings) -> Image:
    name = settings.base_image or name
    if name in ("builtin", base_image.NAME, f"{base_image.NAME}:latest"):
        return await base_image.base_image()
    source = bases.source_of(name, trusted=bool(settings.base_image))

    async def load(source: str) -> None:
        image = await bases.load(source)
        from_apptainer = os.path.lexists(f"{store.store_dir() / image.layers[0]}{ENV_FOLDER}")
        _bases[source] = await _with_exports(image, settings) if from_apptainer else image

    if source not in _bases or not store.has_layer(_bases[source].layers[0]):
        await _once(source, load, source)
    return _bases[source]


async def _once(key: str, make: Callable[[str], Awaitable[None]], argument: str) -> None:
    failed_at, reason = _failures.get(key, (-_RETRY_S, ""))
    if reason and time.monotonic() - failed_at < _RETRY_S:
        raise TaskError(reason)
    try:
        await make(argument)
    except TaskError as error:
        for old in [old for old, (when, _) in _failures.items() if time.monotonic() - when > _RETRY_S]:
            del _failures[old]
        _failures[key] = time.monotonic(), str(error)
        raise


def _stages(steps: Sequence[Step], base: Image) -> list[Sequence[Step]]:
    """A layer for the opening steps that install packages, which many tasks share, and one for the rest."""
    scripts = [" ".join(step.argv) if isinstance(step, Run) else "" for step in steps]
    cut = next((index for index, script in enumerate(scripts) if not _INSTALLS.search(script)), len(steps))
    # With the package lists in a layer beneath, `apt-get update` only asks whether they have changed.
    lists = base.layers == (base_image.LAYER,) and any(map(_APT_UPDATE.search, scripts))
    return [stage for stage in ([_PACKAGE_LISTS] if lists else [], steps[:cut], steps[cut:]) if stage]


def _content(step: Step) -> object:
    if isinstance(step, Run):
        return step.argv, dict(step.env), step.cwd, step.user
    files = {path: (file.mode, file.sha256) for path, file in step.files.items()}
    return files, step.owner, step.name


async def _fill(below: Image, steps: Sequence[Step], settings: SandboxSettings, timeout_s: float, target: str) -> None:
    copies = [requests.copy(step) for step in steps if isinstance(step, Copy)]
    if len(copies) == len(steps):
        try:
            await store_job("add", layers=below.layers, disk_mb=_LIMITS.disk_mb, copies=copies, target=target)
        except FaultError as error:
            if reason := re.search(r"(?:Dockerfile|container\.def)\b.*", str(error)):
                raise TaskError(f"The image does not build. {reason[0]}{_advice()}") from None
            raise
        return
    # A build's clock starts when it gets a slot, so that a crowd of builds does not time each other out.
    slots = _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(max(4, len(os.sched_getaffinity(0)))))
    async with slots, builder(settings.backend)(Image(below.layers), _LIMITS) as sandbox:
        await _run_steps(sandbox, steps, timeout_s)
        await sandbox.save_layer(target, [] if steps == [_PACKAGE_LISTS] else [_APT_CACHE])


async def _run_steps(sandbox: Bubblewrap, steps: Sequence[Step], timeout_s: float) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout_s
    for step in steps:
        left_s = deadline - loop.time()
        if isinstance(step, Copy):
            done = await sandbox.copy(step, timeout_s=left_s)
        else:
            done = await sandbox.exec(step.argv, timeout_s=left_s, user=step.user, cwd=step.cwd, env=step.env)
            await sandbox.exec(_KILL_ALL, timeout_s=60)
        if done.code:
            cause = f"ran past {timeout_s:g} s" if done.timed_out else f"failed with exit code {done.code}"
            printed = printable((done.stdout[-1000:] + done.stderr[-1000:]).decode(errors="replace"))
            if step == _PACKAGE_LISTS:  # our own step, which says nothing about the task
                raise FaultError(f"`apt-get update` {cause}. Check the network and apt's sources.\n{printed}")
            raise TaskError(f"The image does not build. {step.origin} {cause}:\n{printed}{_advice()}")


def _advice() -> str:
    reason = Bubblewrap.lacks().get("several users")
    return f"\n{reason}" if reason else ""


async def _with_exports(image: Image, settings: SandboxSettings) -> Image:
    """With the variables that Apptainer's environment scripts export."""
    async with builder(settings.backend)(image, SandboxSettings()) as sandbox:
        before, after = [await sandbox.exec(["/bin/sh", "-c", script], timeout_s=60) for script in ("env -0", _EXPORTS)]
    if after.code:
        raise TaskError(f"The image's %environment fails:\n{printable(after.output[-1000:])}")
    changed = set(after.stdout.split(b"\0")) - set(before.stdout.split(b"\0"))
    pairs = (pair.decode(errors="replace").partition("=")[::2] for pair in sorted(changed))
    return dataclasses.replace(image, env={**image.env, **{k: v for k, v in pairs if k not in _SHELL_VARIABLES}})
