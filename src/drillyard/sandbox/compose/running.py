"""Runs each built service of a Compose file in a sandbox of its own."""

import asyncio
import hashlib
import ipaddress
import secrets
import stat
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from drillyard.core.errors import TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import downloads
from drillyard.sandbox.backends import services
from drillyard.sandbox.backends.choose import backend, open_sandbox
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.backends.wiring import HOSTNAME, Port, SharedFolder, Tmpfs, Wiring
from drillyard.sandbox.compose.compose_file import Mount, Service
from drillyard.sandbox.compose.plan import Plan, naming_service
from drillyard.sandbox.file import File

_COMPLETION_S = 600


@asynccontextmanager
async def up(
    plan: Plan, settings: SandboxSettings, *, wait_healthy: bool = True
) -> AsyncIterator[Mapping[str, Sandbox]]:
    """A running sandbox for each service. Raises TaskError if one crashes as it starts, or does not become healthy.

    Without `wait_healthy`, only the health checks that another service depends on are waited for.
    """
    group = secrets.token_hex(8) if len(plan.services) > 1 else None
    ports = _ports(plan) if group else {}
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


def _ports(plan: Plan) -> dict[str, tuple[Port, ...]]:
    ports: dict[str, tuple[Port, ...]] = dict.fromkeys(plan.services, ())
    names = dict.fromkeys(network for service in plan.services.values() for network in service.networks)
    for number, network in enumerate(names):
        members = {name: one.networks[network] for name, one in plan.services.items() if network in one.networks}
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
        with naming_service(name, plan.services):
            await services.start(sandbox, image.start, user=image.user)
            argv = (*image.entrypoint, *image.command)
            started = await services.start(sandbox, argv, user=image.user, restart=service.restart)
            if (name, "service_completed_successfully") in awaited:
                if not await started.ended(_COMPLETION_S):
                    raise TaskError(f"It did not finish in {_COMPLETION_S} s. It printed:\n{started.output}")
            elif image.healthcheck and (wait_healthy or (name, "service_healthy") in awaited):
                await services.wait_healthy(sandbox, image.healthcheck, user=image.user, started=started)
            elif (name, "service_healthy") in awaited:
                raise TaskError("Another service waits for it to be healthy, but it has no health check.")

    tasks = {name: asyncio.create_task(start(name)) for name in plan.services}
    try:
        await asyncio.gather(*tasks.values())
    finally:
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
