"""A sandbox for a world of another package."""

from collections.abc import Mapping

from drillyard.core.protocols import Env
from drillyard.sandbox.backends import choose
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.file import File
from drillyard.sandbox.images.build import build_image


async def open_sandbox(env: Env, dockerfile: str = "FROM drillyard/base", files: Mapping[str, File] = {}) -> Sandbox:
    """A running sandbox under the user's settings, which closes with `env`. `files` are the build context."""
    settings = env.settings.sandbox
    key = open_sandbox, dockerfile, settings, *((name, file.sha256, file.mode) for name, file in files.items())
    image = await env.shared.once(key, lambda: build_image(dockerfile, files, settings, shared=env.shared))
    return await env.resources.enter_async_context(choose.open_sandbox(image, settings))
