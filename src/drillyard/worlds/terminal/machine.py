"""Builds what a task's environment describes, and starts it as the task's own harness would."""

import dataclasses
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from drillyard.core.errors import Refused, TaskError, Unbuildable, Unreachable
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.sandbox import compose
from drillyard.sandbox.backends import services
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.backends.wiring import Wiring
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Healthcheck, Image
from drillyard.sandbox.images.build import build_image, build_recipe
from drillyard.worlds.terminal import config, terminal_bench, variables
from drillyard.worlds.terminal.config import MAIN, Environment
from drillyard.worlds.terminal.spec import DEFINITION, FINAL_TESTS, Spec

_IDLE = ("sh", "-c", "sleep infinity")
"""Harbor's command for the agent's container. It takes the place of the image's CMD."""
_LOGS = tuple((f"/logs/{name}", 0o777) for name in ("agent", "verifier", "artifacts"))
_HARBOR_VARIABLES = {"CONTEXT_DIR": ".", "MAIN_IMAGE_NAME": "harbor-main"} | {
    key: value
    for name, path in (("AGENT_LOGS", "agent"), ("VERIFIER_LOGS", "verifier"), ("ARTIFACTS", "artifacts"))
    for key, value in ((f"ENV_{name}_PATH", f"/logs/{path}"), (f"HOST_{name}_PATH", f"{compose.EMPTY}/{path}"))
}


@dataclass(frozen=True)
class BuiltEnv:
    """A built environment, which any number of episodes can start."""

    image: Image
    """The image of the sandbox that the agent, or a separate verifier, works in."""
    settings: SandboxSettings
    shared: Shared
    plan: compose.Plan | None = None
    files: Mapping[str, File] = dataclasses.field(default_factory=dict)
    """Files to put into that sandbox once it runs."""
    healthcheck: Healthcheck | None = None
    like_harbor: bool = True
    """Harbor provides /logs, and waits for the images' own health checks. Terminal-Bench does neither."""
    notes: tuple[str, ...] = ()

    @asynccontextmanager
    async def start(self) -> AsyncIterator[Mapping[str, Sandbox]]:
        """The running sandboxes by service. The one that `image` describes is also found under MAIN."""
        async with AsyncExitStack() as stack:
            with _as_build_failure():
                if self.plan:
                    plan = dataclasses.replace(self.plan, images={**self.plan.images, self.plan.main: self.image})
                    up = await stack.enter_async_context(compose.up(plan, self.settings, wait_healthy=self.like_harbor))
                    sandboxes = {**up, MAIN: up[plan.main]}
                else:
                    folders = (*(_LOGS if self.like_harbor else ()), (self.image.workdir, 0o755))
                    wiring = Wiring(folders=folders, own_network=self.settings.own_ports)
                    sandboxes = {MAIN: await stack.enter_async_context(open_sandbox(self.image, self.settings, wiring))}
                    await self._start_services(sandboxes[MAIN])
                if self.files:
                    await sandboxes[MAIN].write_files(self.files)
                if self.healthcheck:
                    await services.wait_healthy(sandboxes[MAIN], self.healthcheck, user=self.image.user)
            yield sandboxes

    @asynccontextmanager
    async def start_main(self) -> AsyncIterator[Sandbox]:
        async with self.start() as sandboxes:
            yield sandboxes[MAIN]

    async def _start_services(self, sandbox: Sandbox) -> None:
        image = self.image
        if argv := (*image.entrypoint, *_IDLE) if image.entrypoint else image.start:
            await services.start(sandbox, argv, user=image.user)
        if image.healthcheck and self.like_harbor:
            await services.wait_healthy(sandbox, image.healthcheck, user=image.user)

    def with_env(self, env: Mapping[str, str]) -> "BuiltEnv":
        return dataclasses.replace(self, image=dataclasses.replace(self.image, env={**self.image.env, **env}))


@contextmanager
def _as_build_failure() -> Iterator[None]:
    try:
        yield
    except TaskError as error:
        if type(error) is not TaskError:
            raise
        raise Unbuildable(str(error)) from None


def healthcheck_of(check: config.Healthcheck) -> Healthcheck:
    timing = check.interval_sec, check.timeout_sec, check.start_period_sec, check.start_interval_sec
    return Healthcheck(("bash", "-c", check.command), *timing, check.retries)


async def build(spec: Spec, folder: str, wanted: Environment, settings: SandboxSettings, shared: Shared) -> BuiltEnv:
    """`folder` is the part of the task that holds the Dockerfile or the Compose file, if there is one."""
    ready, has_recipe = wanted.docker_image, f"{folder}/Dockerfile" in spec.files or DEFINITION in spec.files
    if ready and has_recipe and settings.base_image:
        ready = None  # a stand-in can replace a recipe's base, but not a finished image
    with _as_build_failure():
        try:
            machine = await _build(spec, folder, wanted, settings, shared, ready)
        except Unreachable:
            if not (ready and has_recipe):
                raise
            ready, machine = None, await _build(spec, folder, wanted, settings, shared, None)
    images = machine.plan.images.values() if machine.plan else [machine.image]
    notes = [f"A stand-in replaced the base image {image.stand_in_for}." for image in images if image.stand_in_for]
    if wanted.docker_image and not ready:
        notes.append("The image was built from the task's Dockerfile, and not pulled as its docker_image.")
    workdir = wanted.workdir or machine.image.workdir
    files: dict[str, File] = {}
    if ready and folder == "environment" and not (has_recipe or machine.plan):
        files = {f"{workdir.rstrip('/')}/{name}": file for name, file in spec.under(folder).items()}
    return dataclasses.replace(
        machine,
        image=dataclasses.replace(machine.image, workdir=workdir),
        files=files,
        healthcheck=healthcheck_of(wanted.healthcheck) if wanted.healthcheck else None,
        like_harbor=not spec.is_terminal_bench,
        notes=tuple(dict.fromkeys(notes)),
    ).with_env(variables.filled(wanted.env, settings))


async def _build(
    spec: Spec, folder: str, wanted: Environment, settings: SandboxSettings, shared: Shared, ready: str | None
) -> BuiltEnv:
    context, timeout_s = spec.under(folder), wanted.build_timeout_sec
    options: dict[str, Any] = {
        "timeout_s": timeout_s,
        "needs_pytest": spec.reward_file == FINAL_TESTS,
        "shared": shared,
    }
    if "docker-compose.yaml" in context:
        known = _compose_variables(spec, wanted, settings, ready)
        known = compose.defaults_in(context, known) | known
        listed, main = _services(spec, folder, known, settings, ready)
        plan = await compose.build(listed, context, settings, main=main, variables=known, **options)
        return BuiltEnv(plan.images[main], settings, shared, plan)
    if ready:
        return BuiltEnv(await build_image(f"FROM {ready}", {}, settings, **options), settings, shared)
    if folder == "environment" and spec.recipe_file == DEFINITION:
        return BuiltEnv(await build_recipe(spec.recipe, settings, **options), settings, shared)
    dockerfile = spec.text(f"{folder}/Dockerfile")
    return BuiltEnv(await build_image(dockerfile, context, settings, **options), settings, shared)


def _compose_variables(spec: Spec, wanted: Environment, settings: SandboxSettings, ready: str | None) -> dict[str, str]:
    known = variables.allowed(settings)
    if spec.is_terminal_bench:
        return known | terminal_bench.VARIABLES
    known |= variables.filled(wanted.env, settings) | _HARBOR_VARIABLES | {"PREBUILT_IMAGE_NAME": ready or ""}
    return known | {"CPUS": f"{settings.cpus or settings.max_cpus:g}", "MEMORY": f"{settings.memory_mb}M"}


def _services(
    spec: Spec, folder: str, known: Mapping[str, str], settings: SandboxSettings, ready: str | None
) -> tuple[dict[str, compose.Service], str]:
    """The services of the Compose file, and the name of the one that the agent works in."""
    text = spec.text(f"{folder}/docker-compose.yaml")
    if spec.is_terminal_bench:
        listed = compose.parse(text, known)
        main = next((name for name in listed if listed[name].container_name == terminal_bench.CLIENT), None)
        if main is None:
            raise TaskError("No service of docker-compose.yaml has the client's container_name. Give it to one.")
    else:
        source: dict[str, Any] = {"image": ready} if ready else {"build": {"context": "."}}
        source |= {"command": list(_IDLE), "volumes": [f"{compose.EMPTY}{path}:{path}" for path, _ in _LOGS]}
        listed, main = compose.parse(text, known, {"services": {MAIN: source}}), MAIN
    for name, service in listed.items():
        for asked, ceiling in ((service.memory_mb, "max_memory_mb"), (service.cpus, "max_cpus")):
            if asked and asked > getattr(settings, ceiling):
                advice = f"Raise it with --set sandbox.{ceiling}={asked:.15g}."
                raise Refused(f"The Compose service {name!r} asks for more than the ceiling. {advice}")
    return listed, main
