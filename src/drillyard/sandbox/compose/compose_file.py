"""Reads a Compose file into services. Each key is honoured, is known to be harmless, or is recorded as a refusal."""
# ruff: noqa: SIM905

import graphlib
import io
import ipaddress
import itertools
import math
import posixpath
import re
import shlex
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import yaml
from dotenv.parser import parse_stream
from pydantic import Field, IPvAnyAddress, ValidationError

from drillyard.core.errors import TaskError
from drillyard.core.records import Frozen
from drillyard.core.yaml_loader import ShallowLoader
from drillyard.sandbox.backends.services import Restart
from drillyard.sandbox.host import ARCHITECTURE

EMPTY = "/.empty"
"""A harness's variable that names a folder of the host, such as one for logs, is given a value under this path."""
MAX_BYTES, MAX_VALUES, MAX_SERVICES = 1 << 20, 50_000, 64

_HARMLESS = """
    annotations attach blkio_config cpu_count cpu_percent cpu_rt_period cpu_rt_runtime cpu_shares cpuset develop
    dns_opt dns_search domainname expose init labels label_file logging mac_address mem_reservation mem_swappiness
    memswap_limit oom_kill_disable oom_score_adj ports pull_policy shm_size stdin_open stop_grace_period stop_signal
    storage_opt tty ulimits pre_stop
""".split()
_HONOURED = """
    build command container_name cpu_period cpu_quota cpus depends_on deploy entrypoint env_file environment
    extra_hosts healthcheck hostname image links mem_limit network_mode networks pids_limit profiles restart tmpfs
    user volumes working_dir cap_add platform security_opt scale dns
""".split()
_HARMLESS_IN_BUILD = """
    cache_from cache_to labels network no_cache platforms pull shm_size tags ulimits
""".split()
_CAPABILITIES = """
    AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID
    SYS_CHROOT
""".split()
_APPENDED = ("volumes", "tmpfs", "env_file")
_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$"
_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\})")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


class Build(Frozen):
    context: str = "."
    dockerfile: str = "Dockerfile"
    """Relative to the Compose file, like `context`."""
    inline: str | None = None
    args: Mapping[str, str] = {}
    target: str | None = None


class Mount(Frozen):
    kind: Literal["folder", "bind", "volume", "tmpfs"]
    """`folder` is an empty one, `bind` a path of the task, and `volume` has a name unless it is anonymous."""
    target: str = Field(pattern=r"^/[^\x00]+$")
    source: str = ""
    read_only: bool = False
    size_mb: int | None = Field(default=None, gt=0)
    mode: int = 0o1777


class Check(Frozen):
    """Overrides the image's health check. An empty `argv` switches that off."""

    argv: tuple[str, ...] | None = None
    interval_s: float | None = None
    timeout_s: float | None = None
    start_period_s: float | None = None
    start_interval_s: float | None = None
    retries: int | None = None


class Membership(Frozen):
    aliases: tuple[str, ...] = ()
    address: ipaddress.IPv4Address | None = None
    subnet: ipaddress.IPv4Network | None = None
    internal: bool = False


class Service(Frozen):
    build: Build | None = None
    image: str | None = None
    container_name: str | None = None
    command: tuple[str, ...] | None = None
    entrypoint: tuple[str, ...] | None = None
    environment: Mapping[str, str] = {}
    env_files: Mapping[str, bool] = {}
    """Whether each is required."""
    working_dir: str | None = None
    user: str | None = None
    depends_on: Mapping[str, Literal["service_started", "service_healthy", "service_completed_successfully"]] = {}
    healthcheck: Check = Check()
    restart: Restart = "no"
    hostname: str | None = Field(default=None, pattern=_NAME, max_length=64)
    networks: Mapping[str, Membership] = {}
    """Empty under `network_mode: none`."""
    links: Mapping[str, str] = {}
    """Services by the other names that this one knows them by."""
    extra_hosts: tuple[tuple[str, str], ...] = ()
    """Addresses and names."""
    dns: tuple[IPvAnyAddress, ...] = ()
    mounts: tuple[Mount, ...] = ()
    memory_mb: int | None = Field(default=None, gt=0)
    cpus: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    processes: int | None = Field(default=None, gt=0)
    refusals: tuple[str, ...] = ()
    """What it asks for that a sandbox cannot give."""


class _Loader(ShallowLoader):
    """Leaves scalars as they were written, so that `22:22`, `no` and `1.10` are not taken for other types."""


def _untagged(loader: _Loader, node: yaml.Node) -> object:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_constructor("!reset", lambda *_: None)
_Loader.add_constructor("!override", _untagged)


def parse(text: str, variables: Mapping[str, str], defaults: Mapping[str, Any] = {}) -> dict[str, Service]:
    """Each service after those that it depends on. `defaults` is a Compose document that the text overrides.

    Raises TaskError for a malformed file. What is well formed but cannot be given is left in each service's `refusals`.
    """
    if len(text) > MAX_BYTES:
        raise TaskError(f"The Compose file is larger than the limit of {MAX_BYTES >> 20} MiB.")
    where = "The Compose file"
    try:
        written = yaml.load(text, _Loader) if text else None
        document = _merged(defaults, _filled(_mapping(written), variables, itertools.count()))
        bodies = {name: _mapping(body) for name, body in _mapping(document.get("services")).items()}
        if not 0 < len(bodies) <= MAX_SERVICES:
            raise ValueError(f"it must have from 1 to {MAX_SERVICES} services")
        services = {}
        for name, body in bodies.items():
            where = f"The Compose file's service {name!r}"
            profiles = _texts(body.get("profiles"))
            if not profiles or {"*", *profiles} & set(variables.get("COMPOSE_PROFILES", "").split(",")):
                services[_name(name)] = _service(body, document, variables)
        where = "The Compose file"
        for name, service in services.items():
            if missing := set(service.depends_on) - set(services):
                raise ValueError(f"{name!r} depends on {min(missing)!r}, which is not a service")
        order = graphlib.TopologicalSorter({name: service.depends_on for name, service in services.items()})
        return {name: services[name] for name in order.static_order()}
    except graphlib.CycleError as error:
        raise TaskError(f"{where} has services that depend on each other: {', '.join(error.args[1])}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise TaskError(f"{where} has a wrong {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    except RecursionError:
        raise TaskError(f"{where} is nested too deeply.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise TaskError(f"{where} cannot be read: {' '.join(str(error).split())[:300]}.") from None


def interpolate(text: str, variables: Mapping[str, str]) -> str:
    """Raises ValueError for a malformed variable, or a required one that is not set."""

    def value(match: re.Match[str]) -> str:
        if match[1]:
            return "$"
        if not (form := re.fullmatch(r"(\w+)(?:(:?)([-+?])(.*))?", match[2] or match[3], re.DOTALL)):
            raise ValueError(f"{match[0][:40]} is not a variable. Write $$ for a dollar sign")
        name, colon, sign, other = form.groups()
        is_set = bool(variables.get(name)) if colon else name in variables
        if sign == "?" and not is_set:
            raise ValueError(f"the variable {name} is not set ({other})")
        if sign == ("+" if is_set else "-"):
            return interpolate(other, variables)
        return "" if sign == "+" else variables.get(name, "")

    return _VARIABLE.sub(value, text)


def parse_env_file(name: str, text: str, variables: Mapping[str, str]) -> dict[str, str]:
    """A `.env` or an `env_file`. Unless it is in single quotes, a value may use `variables` and those above it."""
    if len(text) > MAX_BYTES:
        raise TaskError(f"{name} is larger than {MAX_BYTES >> 20} MiB. Move its data into files.")
    values: dict[str, str] = {}
    known, size = ChainMap(dict(variables), values), 0
    for key, value, line, is_malformed in parse_stream(io.StringIO(text)):
        try:
            if is_malformed:
                raise ValueError("it is not of the form NAME=VALUE")
            if key and value is not None:
                is_literal = line.string.partition("=")[2].lstrip().startswith("'")
                values[key] = value if is_literal else interpolate(value.replace("\\$", "$$"), known)
                if (size := size + len(values[key])) > MAX_BYTES:
                    raise ValueError(f"the values come to more than {MAX_BYTES >> 20} MiB")
            elif key and key in variables:
                values[key] = variables[key]
        except ValueError as error:
            raise TaskError(f"Line {line.line} of {name} cannot be read: {error}. Correct it.") from None
    return values


def _filled(value: Any, variables: Mapping[str, str], count: Iterator[int]) -> Any:
    if next(count) > MAX_VALUES:
        raise ValueError(f"it has more than {MAX_VALUES} values")
    if isinstance(value, dict):
        return {str(key): _filled(item, variables, count) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables, count) for item in value]
    return None if value is None else interpolate(str(value), variables)


def _merged(below: Any, above: Any, key: str = "") -> Any:
    if below is None or above is None:
        return above
    if key == "build":
        below, above = ({"context": side} if isinstance(side, str) else side for side in (below, above))
    if key in ("environment", "args"):
        below, above = _pairs(below), _pairs(above)
    if isinstance(below, Mapping) and isinstance(above, Mapping):
        return {**below, **{name: _merged(below.get(name), value, name) for name, value in above.items()}}
    return [*_list(below), *_list(above)] if key in _APPENDED else above


def _service(body: Mapping[str, Any], document: Mapping[str, Any], variables: Mapping[str, str]) -> Service:
    refusals = list(_unsupported(body, document))
    limits = _mapping(_mapping(_mapping(body.get("deploy")).get("resources")).get("limits"))
    quota = _number(body.get("cpu_quota")) / (_number(body.get("cpu_period")) or 100_000)
    links = {_name(link.rpartition(":")[2]): link.partition(":")[0] for link in _texts(body.get("links"))}
    depends_on = dict.fromkeys(links.values(), "service_started")
    for name, how in _named(body.get("depends_on")).items():
        depends_on[name] = how.get("condition", "service_started")
    restart = _text(body.get("restart") or "no").partition(":")[0]
    fields = {key: body.get(key) or None for key in ("image", "container_name", "working_dir", "user", "hostname")}
    fields |= {
        "build": None if body.get("build") is None else _build(body["build"], variables, refusals),
        "command": _words(body.get("command")),
        "entrypoint": _words(body.get("entrypoint")),
        "environment": _variables(body.get("environment"), variables),
        "env_files": dict(_env_file(entry, refusals) for entry in _list(body.get("env_file"))),
        "depends_on": depends_on,
        "healthcheck": _check(_mapping(body.get("healthcheck"))),
        "restart": "always" if restart == "unless-stopped" else restart,
        "networks": {} if body.get("network_mode") == "none" else dict(_networks(body, document)),
        "links": links,
        "dns": _texts(body.get("dns")),
        "extra_hosts": tuple(_hosts(body.get("extra_hosts"), refusals)),
        "mounts": tuple({mount.target: mount for mount in _mounts(body, refusals)}.values()),
        "memory_mb": _megabytes(limits.get("memory") or body.get("mem_limit")),
        "cpus": _number(limits.get("cpus") or body.get("cpus")) or max(0, quota) or None,
        "processes": max(0, int(_number(limits.get("pids") or body.get("pids_limit")))) or None,
    }
    if fields["build"] is None and not fields["image"]:
        raise ValueError("it has neither an `image` nor a `build`")
    return Service.model_validate(fields | {"refusals": refusals})


def _unsupported(body: Mapping[str, Any], document: Mapping[str, Any]) -> Iterator[str]:
    for key, value in body.items():
        if key not in (*_HONOURED, *_HARMLESS) and not key.startswith("x-") and value and not _is(value, "false"):
            yield f"`{key}`"
    if "include" in document:
        yield "`include`"
    for capability in _texts(body.get("cap_add")):
        if capability.upper().removeprefix("CAP_") not in _CAPABILITIES:
            yield f"`cap_add: {capability}`"
    yield from (f"`security_opt: {option}`" for option in _texts(body.get("security_opt")) if option[:5] != "label")
    if (mode := body.get("network_mode")) not in (None, "", "none", "bridge", "default"):
        yield f"`network_mode: {mode}`"
    if (platform := _text(body.get("platform") or "")) and platform.split("/")[:2] != ["linux", ARCHITECTURE]:
        yield f"`platform: {platform}`"
    deploy = _mapping(body.get("deploy"))
    if _number(deploy.get("replicas") or body.get("scale") or 1) != 1:
        yield "a number of `replicas` other than 1"
    if _mapping(_mapping(deploy.get("resources")).get("reservations")).get("devices"):
        yield "`deploy.resources.reservations.devices`"
    for kind in ("volumes", "networks"):
        for name, declared in _named(document.get(kind)).items():
            if _is(declared.get("external"), "true") or (kind == "volumes" and declared.get("driver_opts")):
                yield f"`{kind}.{name}`, which lies outside the task"


def _build(value: Any, variables: Mapping[str, str], refusals: list[str]) -> dict[str, Any]:
    body = {"context": value} if isinstance(value, str) else _mapping(value)
    known = ("context", "dockerfile", "dockerfile_inline", "args", "target", *_HARMLESS_IN_BUILD)
    refusals += [f"`build.{key}`" for key in body if key not in known and not key.startswith("x-")]
    context = _task_path(_text(body.get("context") or "."), refusals)
    return {
        "context": context,
        "dockerfile": _task_path(posixpath.join(context, _text(body.get("dockerfile") or "Dockerfile")), refusals),
        "inline": body.get("dockerfile_inline"),
        "args": _variables(body.get("args"), variables),
        "target": body.get("target") or None,
    }


def _task_path(path: str, refusals: list[str]) -> str:
    normal = posixpath.normpath(path)
    if normal.startswith(("/", "~")) or normal.split("/")[0] == ".." or "://" in path:
        refusals.append(f"the path {path}, which lies outside the Compose file's folder")
    return normal


def _env_file(entry: Any, refusals: list[str]) -> tuple[str, bool]:
    body = {"path": entry} if isinstance(entry, str) else _mapping(entry)
    return _task_path(_text(body.get("path")), refusals), not _is(body.get("required"), "false")


def _check(body: Mapping[str, Any]) -> dict[str, Any]:
    test = ["CMD-SHELL", body["test"]] if isinstance(body.get("test"), str) else _texts(body.get("test"))
    check: dict[str, Any] = {"retries": body.get("retries")}
    if _is(body.get("disable"), "true") or test[:1] == ["NONE"]:
        check["argv"] = ()
    elif test:
        if test[0] not in ("CMD", "CMD-SHELL") or len(test) < 2:
            raise ValueError("a health check's `test` must be CMD or CMD-SHELL and then a command, or NONE")
        check["argv"] = test[1:] if test[0] == "CMD" else ["/bin/sh", "-c", " ".join(test[1:])]
    for key in ("interval", "timeout", "start_period", "start_interval"):
        parts = re.findall(r"(\d*\.?\d+)(ns|us|ms|s|m|h)", duration := _text(body.get(key) or "0")[:100])
        if duration not in ("0", "".join(map("".join, parts))):
            raise ValueError(f"{duration!r} is not a duration such as 1m30s")
        check[f"{key}_s"] = sum(float(number) * _SECONDS[unit] for number, unit in parts) or None
    return check


def _networks(body: Mapping[str, Any], document: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, joined in (_named(body.get("networks")) or {"default": {}}).items():
        declared = _named(document.get("networks")).get(name, {})
        subnets = [
            _text(_mapping(one).get("subnet", ":")) for one in _list(_mapping(declared.get("ipam")).get("config"))
        ]
        membership = {
            "aliases": [_name(alias) for alias in _texts(joined.get("aliases"))],
            "address": joined.get("ipv4_address"),
            "subnet": next((subnet for subnet in subnets if ":" not in subnet), None),
            "internal": _is(declared.get("internal"), "true"),
        }
        yield name, membership


def _hosts(value: Any, refusals: list[str]) -> Iterator[tuple[str, str]]:
    lines = [f"{name}={address}" for name, address in value.items()] if isinstance(value, Mapping) else _texts(value)
    for line in lines:
        name, _, address = line.partition("=" if "=" in line else ":")
        if address == "host-gateway":
            refusals.append("`host-gateway` in `extra_hosts`")
        else:
            yield str(ipaddress.ip_address(address.strip("[]"))), _name(name)


def _mounts(body: Mapping[str, Any], refusals: list[str]) -> Iterator[Mount]:
    entries = list(_list(body.get("volumes")))
    for line in _texts(body.get("tmpfs")):
        target, _, flags = line.partition(":")
        entries.append({"type": "tmpfs", "target": target, "tmpfs": _pairs(flags.split(","))})
    for entry in (_short_mount(one) if isinstance(one, str) else _mapping(one) for one in entries):
        kind, source = _text(entry.get("type") or "volume"), _text(entry.get("source") or "")
        if kind not in ("bind", "volume", "tmpfs") or _mapping(entry.get("volume")).get("subpath"):
            refusals.append(f"a mount of the type `{kind}`, or with a `subpath`")
            continue
        if kind == "bind" and f"{source}/".startswith(f"{EMPTY}/"):
            kind = "folder"
        options = _mapping(entry.get("tmpfs"))
        mount = {
            "kind": kind,
            "target": posixpath.normpath(_text(entry.get("target"))),
            "source": _task_path(source, refusals) if kind == "bind" else source,
            "read_only": _is(entry.get("read_only"), "true"),
            "size_mb": _megabytes(options.get("size")),
            "mode": int(_text(options.get("mode") or "1777"), 8) & 0o7777,
        }
        yield Mount.model_validate(mount)


def _short_mount(line: str) -> dict[str, Any]:
    source, target, options = [*line.split(":", 2), ""][:3] if ":" in line else ("", line, "")
    kind = "bind" if source.startswith((".", "/", "~")) else "volume"
    return {"type": kind, "source": source, "target": target, "read_only": "ro" in options.split(",")}


def _megabytes(value: Any) -> int | None:
    if not (match := re.fullmatch(r"(\d{1,20}(?:\.\d*)?) ?([kmgt]?)i?b?", _text(value or "0").lower())):
        raise ValueError(f"{value!r} is not a size such as 512M")
    return math.ceil(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ") / (1 << 20)) or None


def _variables(value: Any, known: Mapping[str, str]) -> dict[str, str]:
    """A name without a value takes that of the variable, if there is one."""
    pairs = _pairs(value).items()
    return {
        name: known[name] if text is None else _text(text) for name, text in pairs if text is not None or name in known
    }


def _pairs(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    return {name: text if sign else None for name, sign, text in (line.partition("=") for line in _texts(value))}


def _named(value: Any) -> dict[str, Mapping[str, Any]]:
    """A list of names, or a mapping from each name to its options."""
    if isinstance(value, Mapping):
        return {name: _mapping(options) for name, options in value.items()}
    return {name: {} for name in _texts(value)}


def _words(value: Any) -> list[str] | None:
    return None if value is None else shlex.split(value) if isinstance(value, str) else _texts(value)


def _name(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise ValueError(f"{text[:40]!r} is not a host name")
    return text


def _is(value: Any, word: Literal["true", "false"]) -> bool:
    return str(value).lower() in (word, *(("yes", "on") if word == "true" else ("no", "off")))


def _number(value: Any) -> float:
    return float(_text(value or 0))


def _mapping(value: Any) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{str(value)[:40]!r} stands where a mapping must")
    return value or {}


def _list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _text(value: Any) -> str:
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError(f"{str(value)[:40]!r} stands where text must")
    return str(value)


def _texts(value: Any) -> list[str]:
    return [_text(item) for item in _list(value)]
