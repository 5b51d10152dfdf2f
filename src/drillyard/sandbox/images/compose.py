"""Builds the services of a Compose file, and runs each in a sandbox of its own."""

import asyncio
import hashlib
import ipaddress
import json
import re
import secrets
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from drillyard.core.errors import Refused, TaskError
from drillyard.core.files import decode
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import downloads
from drillyard.sandbox.backends import services as processes
from drillyard.sandbox.backends.choose import backend, open_sandbox
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.backends.wiring import HOSTNAME, Port, SharedFolder, Tmpfs, Wiring
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Healthcheck, Image
from drillyard.sandbox.images.build import build_image
from drillyard.sandbox.images.compose_file import EMPTY, Mount, Service, parse, parse_env_file

__all__ = ["EMPTY", "Plan", "Service", "build", "defaults_in", "parse", "up"]

_COMPLETION_S = 600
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
    for name, service in services.items():
        with _naming(name, services):
            maker = service if service.build else builders.get(service.image or "", service)
            make = partial(
                build_image, settings=settings, timeout_s=timeout_s, needs_pytest=needs_pytest and name == main
            )
            images[name] = _configured(await _image(maker, service, files, make), service, files, variables)
    sources = {mount.source for service in services.values() for mount in service.mounts if mount.kind == "bind"}
    bound = {source: _under(source, files) for source in sources}
    return Plan(services, images, main, bound)


@contextmanager
def _naming(name: str, services: Mapping[str, Service]) -> Iterator[None]:
    try:
        yield
    except TaskError as error:
        if len(services) > 1:
            error.args = (f"Service {name!r}: {error}",)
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


@asynccontextmanager
async def up(
    plan: Plan, settings: SandboxSettings, *, wait_healthy: bool = True
) -> AsyncIterator[Mapping[str, Sandbox]]:
    """A running sandbox for each service. Raises TaskError if one crashes as it starts, or does not become healthy.

    Without `wait_healthy`, only the health checks that another service depends on are waited for.
    """
    group = secrets.token_hex(8) if len(plan.services) > 1 else None
    ports = _ports(plan.services) if group else {}
    wirings = {name: _wiring(name, plan, settings, group, ports) for name in plan.services}
    sandboxes = {
        name: open_sandbox(plan.images[name], _settings(service, settings), wirings[name])
        for name, service in plan.services.items()
    }
    async with AsyncExitStack() as stack:
        if group:
            await stack.enter_async_context(backend(settings.backend).together(list(sandboxes.values())))
        else:
            await stack.enter_async_context(sandboxes[plan.main])
        for name, sandbox in sandboxes.items():
            if copies := _copies(name, plan):
                await sandbox.write_files(copies)
            if group and sandbox.settings.network and "own network" in sandbox.lacks():
                await _lend_proxy(sandbox, stack)
        await _start(plan, sandboxes, wait_healthy)
        yield sandboxes


async def _lend_proxy(sandbox: Sandbox, stack: AsyncExitStack) -> None:
    """Without slirp4netns, the way out of a private network is an HTTP proxy on each sandbox's loopback."""
    lent = await stack.enter_async_context(downloads.serving(sandbox.settings, await sandbox.listen()))
    await sandbox.write_files(lent.files)
    direct = ",".join(dict.fromkeys([*lent.env["no_proxy"].split(","), *sandbox.wiring.hosts_text().split()]))
    env = {**lent.env, "no_proxy": direct, "NO_PROXY": direct, **sandbox.image.env}
    sandbox.image = replace(sandbox.image, env=env)


def _settings(service: Service, settings: SandboxSettings) -> SandboxSettings:
    limits = service.model_dump(include={"memory_mb", "cpus", "processes"}, exclude_none=True)
    has_way_out = any(not network.internal for network in service.networks.values())
    return settings.model_copy(update={**limits, "network": settings.network and has_way_out})


def _ports(services: Mapping[str, Service]) -> dict[str, tuple[Port, ...]]:
    ports: dict[str, tuple[Port, ...]] = dict.fromkeys(services, ())
    names = dict.fromkeys(network for service in services.values() for network in service.networks)
    for number, network in enumerate(names):
        members = {name: service.networks[network] for name, service in services.items() if network in service.networks}
        subnet = next(iter(members.values())).subnet or ipaddress.IPv4Network(f"172.29.{number % 256}.0/24")
        taken = {subnet.network_address + 1, *(member.address for member in members.values())}
        free = (address for address in subnet.hosts() if address not in taken)
        for name, member in members.items():
            if (address := member.address or next(free, None)) is None or address not in subnet:
                raise TaskError(f"Service {name!r} has no address in {subnet}. Correct the network's `ipam`.")
            ports[name] += (Port(network, str(address), subnet.prefixlen),)
    return ports


def _is_shared(mount: Mount, plan: Plan) -> bool:
    """Whether one service may write to this folder while another sees it."""
    if not mount.source or mount.kind == "tmpfs" or (mount.kind == "bind" and "" in plan.bound[mount.source]):
        return False
    users = [
        other
        for service in plan.services.values()
        for other in service.mounts
        if (other.kind, other.source) == (mount.kind, mount.source)
    ]
    return len(plan.services) > 1 and len(users) > 1 and not all(other.read_only for other in users)


def _wiring(
    name: str, plan: Plan, settings: SandboxSettings, group: str | None, ports: Mapping[str, tuple[Port, ...]]
) -> Wiring:
    service = plan.services[name]
    hosts = list(service.extra_hosts)
    for other_name, other in plan.services.items():
        links = [alias for alias, target in service.links.items() if target == other_name]
        names = [other_name, *(other.container_name or "").split()[:1], other.hostname, *links]
        addresses = {port.network: port.address for port in ports.get(other_name, ())}
        for network in (network for network in service.networks if network in other.networks):
            known_as = dict.fromkeys(filter(None, (*names, *other.networks[network].aliases)))
            hosts.append((addresses.get(network, "127.0.0.1"), " ".join(known_as)))
    shared = [mount for mount in service.mounts if _is_shared(mount, plan)]
    own = [mount for mount in service.mounts if mount not in shared]
    folders = [(mount.target, 0o777 if mount.kind == "folder" else 0o755) for mount in own if mount.kind != "bind"]
    return Wiring(
        hostname=service.hostname or HOSTNAME,
        hosts=tuple(hosts),
        folders=(*folders, (plan.images[name].workdir, 0o755)),
        removed=tuple(mount.target for mount in own if mount.kind == "bind"),
        tmpfs=tuple(
            Tmpfs(mount.target, mount.size_mb or settings.memory_mb, mount.mode)
            for mount in own
            if mount.kind == "tmpfs"
        ),
        nameservers=tuple(map(str, service.dns)),
        own_network=True,
        group=group,
        shared=tuple(
            SharedFolder(_folder_name(mount), mount.target, mount.read_only, mount.kind == "volume") for mount in shared
        ),
        ports=ports.get(name, ()),
    )


def _folder_name(mount: Mount) -> str:
    return hashlib.sha256(f"{mount.kind}:{mount.source}".encode()).hexdigest()[:16]


def _copies(name: str, plan: Plan) -> dict[str, File]:
    """What stands in for a service's bind mounts. A source that the task lacks is an empty folder, as in Docker."""
    copies: dict[str, File] = {}
    for mount in sorted(plan.services[name].mounts, key=lambda mount: mount.target):
        if mount.kind == "bind" and not (mount.read_only and _is_shared(mount, plan)):
            files = {"": File(b"", stat.S_IFDIR | 0o755), **plan.bound[mount.source]}
            copies |= {f"{mount.target}/{path}".removesuffix("/"): file for path, file in files.items()}
    return copies


async def _start(plan: Plan, sandboxes: Mapping[str, Sandbox], wait_healthy: bool) -> None:
    """Each service starts as soon as those that it depends on are ready."""
    awaited = {pair for service in plan.services.values() for pair in service.depends_on.items()}

    async def start(name: str) -> None:
        service, sandbox, image = plan.services[name], sandboxes[name], plan.images[name]
        for other in service.depends_on:
            await asyncio.shield(tasks[other])
        with _naming(name, plan.services):
            await processes.start(sandbox, image.start, user=image.user)
            argv = (*image.entrypoint, *image.command)
            started = await processes.start(sandbox, argv, user=image.user, restart=service.restart)
            if (name, "service_completed_successfully") in awaited:
                if not await started.ended(_COMPLETION_S):
                    raise TaskError(f"It did not finish in {_COMPLETION_S} s. It printed:\n{started.output}")
            elif image.healthcheck and (wait_healthy or (name, "service_healthy") in awaited):
                await processes.wait_healthy(sandbox, image.healthcheck, user=image.user, started=started)
            elif (name, "service_healthy") in awaited:
                raise TaskError("Another service waits for it to be healthy, but it has no health check.")

    tasks = {name: asyncio.create_task(start(name)) for name in plan.services}
    try:
        await asyncio.gather(*tasks.values())
    finally:
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
