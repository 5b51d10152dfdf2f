"""`--agent-setup`: an outside agent, installed once for all the tasks that have the same base image."""

import dataclasses
from functools import partial

from drillyard.core.errors import TaskError, Unbuildable
from drillyard.core.progress import log
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.sandbox import store
from drillyard.sandbox.image import Image
from drillyard.sandbox.images.recipe import Run
from drillyard.sandbox.images.steps import Layer

_SETUP_S = 3600


async def with_agent(image: Image, settings: EnvSettings, shared: Shared) -> Image:
    """The layer lies right on the base, beneath the task's own, so it hides none of the task's files."""
    if not settings.agent_setup:
        return image
    base, *own = image.layers
    step = Run("--agent-setup", ("/bin/bash", "-c", settings.agent_setup), Image(()).env)
    layer = Layer((base,), [step], {}, settings.sandbox, _SETUP_S, shared)

    async def fill(target: str) -> None:
        log.info("Installing the agent. This happens once for each base image.")
        try:
            await layer.fill(target)
        except TaskError as error:
            raise Unbuildable(f"The agent does not install on this task's base image. {error}") from None

    if not store.has_layer(layer.name):
        await shared.once((with_agent, layer.name), partial(store.ensure_layer, layer.name, fill))
    store.note_use(layer.name)
    return dataclasses.replace(image, layers=(base, layer.name, *own))
