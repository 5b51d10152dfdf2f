"""Builds the image of each service of a Compose file."""

import json
import re
import stat
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from drillyard.core.errors import Refused, TaskError
from drillyard.core.files import decode
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.sandbox.backends.choose import backend
from drillyard.sandbox.compose.compose_file import Service, parse_env_file
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Healthcheck, Image
from drillyard.sandbox.images.build import build_image

_OPENING_INSTALL = re.compile(
    r"\s*((?:python3? -m )?pip3? install"
    r"(?: +(?:-q|--quiet|--no-cache-dir|--break-system-packages|\w[\w\[\],-]*(?:==[\w.]+)?))+)\s*&&"
)


@dataclass(frozen=True)
class Plan:
    services: Mapping[str, Service]
    images: Mapping[str, Image]
    """Each has its service's variables, user, working folder, commands and health check."""
    main: str
    bound: Mapping[str, Mapping[str, File]] = field(default_factory=dict)
    """For the source of each bind mount, its files by path within it. A lone file's path is empty."""


def defaults_in(files: Mapping[str, File], variables: Mapping[str, str]) -> dict[str, str]:
    """The variables of the `.env` beside the Compose file, which count where the harness gives none."""
    is_file = ".env" in files and not stat.S_ISDIR(files[".env"].mode)
    return parse_env_file(".env", _text(".env", files), variables) if is_file else {}


async def build(
    services: Mapping[str, Service],
    files: Mapping[str, File],
    settings: SandboxSettings,
    *,
    main: str,
    timeout_s: float,
    variables: Mapping[str, str] = {},
    needs_pytest: bool = False,
    shared: Shared | None = None,
) -> Plan:
    """`files` is the Compose file's folder. Raises TaskError if a service is refused or does not build.

    `variables` are for the services' `env_file`s, and `needs_pytest` is about the image of `main`.
    """
    if main not in services:
        raise TaskError(f"The Compose file has no service {main!r}, in which the agent works.")
    for name, service in services.items():
        if service.refusals:
            asked = " and ".join(dict.fromkeys(service.refusals))
            raise Refused(f"The Compose file's service {name!r} asks for {asked}. A sandbox cannot give that.")
    if len(services) > 1 and (reason := backend(settings.backend).lacks().get("several services")):
        raise Refused(f"The task has several services. {reason}")
    builders = {service.image: service for service in services.values() if service.build and service.image}
    images = {}
    build_one = partial(build_image, settings=settings, timeout_s=timeout_s, shared=shared or Shared())
    for name, service in services.items():
        with naming_service(name, services):
            maker = service if service.build else builders.get(service.image or "", service)
            make = partial(build_one, needs_pytest=needs_pytest and name == main)
            images[name] = _configured(await _image(maker, service, files, make), service, files, variables)
    sources = {mount.source for service in services.values() for mount in service.mounts if mount.kind == "bind"}
    bound = {source: _under(source, files) for source in sources}
    return Plan(services, images, main, bound)


@contextmanager
def naming_service(name: str, services: Mapping[str, Service]) -> Iterator[None]:
    try:
        yield
    except TaskError as error:
        if len(services) > 1:
            raise type(error)(f"Service {name!r}: {error}") from None
        raise


async def _image(
    maker: Service, service: Service, files: Mapping[str, File], make: Callable[..., Awaitable[Image]]
) -> Image:
    # Packages that the command installs first are put in the image, so that it finds them there with no network.
    script = service.command[2] if service.command and service.command[1:2] == ("-c",) and service.command[2:] else ""
    opening = _OPENING_INSTALL.match(script)
    install = f"\nRUN {json.dumps(['/bin/sh', '-c', opening[1]])}\n" if opening else ""
    if not (recipe := maker.build):
        if not re.fullmatch(r"\S+", maker.image or ""):
            raise TaskError(f"{maker.image!r} is not the name of an image.")
        return await make(f"FROM {maker.image}{install}", {})
    text = _text(recipe.dockerfile, files) if recipe.inline is None else recipe.inline
    context = _under(recipe.context, files)
    return await make(text + install, context, args=recipe.args, target=recipe.target)


def _text(path: str, files: Mapping[str, File]) -> str:
    if path not in files:
        raise TaskError(f"The task has no {path}. Add it, or correct the path in the Compose file.")
    try:
        return decode(files[path].data)
    except UnicodeDecodeError:
        raise TaskError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _under(source: str, files: Mapping[str, File]) -> Mapping[str, File]:
    if source == ".":
        return files
    if source in files and not stat.S_ISDIR(files[source].mode):
        return {"": files[source]}
    return {path[len(source) + 1 :]: file for path, file in files.items() if path.startswith(f"{source}/")}


def _configured(image: Image, service: Service, files: Mapping[str, File], variables: Mapping[str, str]) -> Image:
    env = dict(image.env)
    for path, required in service.env_files.items():
        if required or path in files:
            env |= parse_env_file(path, _text(path, files), variables)
    check = replace(image.healthcheck or Healthcheck(()), **service.healthcheck.model_dump(exclude_none=True))
    inherited = image.command if service.entrypoint is None else ()  # a new entry point drops the image's command
    return replace(
        image,
        env=env | dict(service.environment),
        workdir=service.working_dir or image.workdir,
        user=service.user or image.user,
        entrypoint=image.entrypoint if service.entrypoint is None else service.entrypoint,
        command=inherited if service.command is None else service.command,
        healthcheck=check if check.argv else None,
    )
