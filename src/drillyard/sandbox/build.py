"""Builds a Dockerfile into one layer over its base image, inside a sandbox, once for each distinct content."""

import asyncio
from collections.abc import Mapping

from drillyard.core.errors import TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.core.text import printable
from drillyard.sandbox import base_image, store
from drillyard.sandbox.bubblewrap import Bubblewrap
from drillyard.sandbox.dockerfile import parse_dockerfile
from drillyard.sandbox.interface import File, Image
from drillyard.sandbox.recipe import Copy, Recipe

_BUILD_DISK_MB = 16384


async def build_image(
    dockerfile: str, context: Mapping[str, File], settings: SandboxSettings, *, timeout_s: float = 600
) -> Image:
    """Raises TaskError, with the end of the build's output, if it does not build."""
    return await build_recipe(parse_dockerfile(dockerfile, context), settings, timeout_s=timeout_s)


async def build_recipe(recipe: Recipe, settings: SandboxSettings, *, timeout_s: float = 600) -> Image:
    base = await _base(settings.base_image or recipe.base)
    if not recipe.steps:
        return Image(base.layers, recipe.env, recipe.workdir)
    layer = store.layer_name(base.layers, repr(recipe.steps))

    async def fill(partial: str) -> None:
        async with Bubblewrap(base, SandboxSettings(network=True, disk_mb=_BUILD_DISK_MB)) as sandbox:
            await _run_steps(sandbox, recipe, timeout_s)
            await sandbox.save_layer(partial)

    await store.ensure_layer(layer, fill)
    return Image((*base.layers, layer), recipe.env, recipe.workdir, recipe.start)


async def _base(name: str) -> Image:
    if name not in ("builtin", base_image.NAME, f"{base_image.NAME}:latest"):
        raise TaskError(f"The base image {name!r} is not available. Pass --base-image builtin to use ours instead.")
    return await base_image.base_image()


async def _run_steps(sandbox: Bubblewrap, recipe: Recipe, timeout_s: float) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout_s
    for step in recipe.steps:
        if isinstance(step, Copy):
            await sandbox.write_files(step.files)
            continue
        left_s = deadline - loop.time()
        done = await sandbox.exec(
            step.argv, timeout_s=left_s, user=step.user, cwd=step.cwd, env={**recipe.env, **step.env}
        )
        if done.code:
            cause = f"ran past {timeout_s:g} s" if done.timed_out else f"failed with exit code {done.code}"
            raise TaskError(f"The image does not build. {step.origin} {cause}:\n{printable(done.output[-2000:])}")
