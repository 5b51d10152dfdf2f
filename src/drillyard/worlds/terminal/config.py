"""Harbor's task.toml. Every key of its schema is declared here, and docs/terminal.md says what becomes of each."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    model_validator,
)

from drillyard.core.errors import TaskError
from drillyard.core.files import parse_toml

MAX_CONFIG_BYTES = 1 << 20
MAIN = "main"
"""The Compose service that the agent works in."""

_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}

User = Annotated[str, BeforeValidator(lambda user: str(user) if isinstance(user, int) else user)]
NetworkMode = Literal["public", "no-network", "allowlist"]


def _settable(table: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in table.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name[:40]!r} cannot be set. Give it a name without '=', and remove any NUL")
    return table


Variables = Annotated[Mapping[str, str], AfterValidator(_settable)]


class _Table(BaseModel, extra="allow", allow_inf_nan=False):
    """A key that is not declared is kept, so that `unknown_keys` can name it."""


class Healthcheck(_Table):
    command: str
    interval_sec: NonNegativeFloat = 5
    timeout_sec: PositiveFloat = 30
    start_period_sec: NonNegativeFloat = 0
    start_interval_sec: NonNegativeFloat = 5
    retries: NonNegativeInt = 3


class _Networked(_Table):
    network_mode: NetworkMode | None = None
    allowed_hosts: tuple[str, ...] | None = None


class Environment(_Networked):
    build_timeout_sec: PositiveFloat = 600
    docker_image: str | None = None
    os: Annotated[str, AfterValidator(str.lower)] = "linux"
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    storage_mb: PositiveInt | None = None
    gpus: NonNegativeInt | None = None
    gpu_types: tuple[str, ...] | None = None
    tpu: Mapping[str, Any] | None = None
    mcp_servers: tuple[Mapping[str, Any], ...] = ()
    skills_dir: str | None = None
    env: Variables = {}
    healthcheck: Healthcheck | None = None
    workdir: str | None = None
    allow_internet: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_older_keys(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        table = dict(table)
        for name in ("memory", "storage"):
            if isinstance(table.get(name), str):  # Harbor drops any other value, so that is warned of
                size = table.pop(name)
                if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([GMK])", size.strip().upper())):
                    raise ValueError(f"{name} should be a size such as '2G' or '512M'")
                table.setdefault(f"{name}_mb", int(float(match[1]) * _MEGABYTES[match[2]]))
        if isinstance(table.get("allow_internet"), bool):
            table.setdefault("network_mode", "public" if table["allow_internet"] else "no-network")
        return table


class Agent(_Networked):
    timeout_sec: PositiveFloat | None = None
    user: User | None = None


class Hook(_Table):
    command: str
    service: str = MAIN
    timeout_sec: PositiveFloat = 60
    user: User | None = None


class Verifier(_Networked):
    timeout_sec: PositiveFloat = 600
    env: Variables = {}
    user: User | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: tuple[Hook, ...] = ()

    @property
    def mode(self) -> str | None:
        return self.environment_mode or ("separate" if self.environment else None)


class Artifact(_Table):
    source: str
    destination: str | None = None
    exclude: tuple[str, ...] = ()
    service: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_path(cls, entry: Any) -> Any:
        return {"source": entry} if isinstance(entry, str) else entry


class StepConfig(_Table):
    name: Annotated[str, StringConstraints(pattern=r"^[^/\\]+$")]
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    min_reward: float | Mapping[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: tuple[Artifact, ...] = ()


class _Solution(_Table):
    env: Variables = {}


class _Metadata(BaseModel, extra="allow"):
    agent_paths: tuple[Annotated[str, StringConstraints(pattern=r"^(/[\w+@-][\w.+@-]*)+$")], ...] = ()


class Config(_Table):
    schema_version: Any = None
    version: Any = None
    task: Mapping[str, Any] | None = None
    source: str | None = None
    metadata: _Metadata = _Metadata()
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    environment: Environment = Environment()
    solution: _Solution = _Solution()
    steps: tuple[StepConfig, ...] = ()
    multi_step_reward_strategy: Literal["mean", "final"] | None = None
    artifacts: tuple[Artifact, ...] = ()

    @model_validator(mode="after")
    def _refuse_repeated_steps(self) -> Self:
        for name, count in Counter(step.name.casefold() for step in self.steps).most_common(1):
            if count > 1:
                raise ValueError(f"several steps are named {name[:40]!r}. Give each a name of its own")
        return self


def parse_config(data: bytes) -> Config:
    if len(data) > MAX_CONFIG_BYTES:
        raise TaskError(f"task.toml is larger than {MAX_CONFIG_BYTES >> 20} MiB. Move its data into files.")
    try:
        return Config.model_validate(parse_toml(data.decode()))
    except ValidationError as error:
        raise invalid("task.toml", error) from None
    except ValueError as error:
        raise TaskError(f"task.toml is not valid TOML: {error}.") from None


def invalid(file: str, error: ValidationError) -> TaskError:
    problem = error.errors()[0]
    key = f", key {'.'.join(map(str, problem['loc']))}" if problem["loc"] else ""
    if problem["type"] == "value_error":
        return TaskError(f"{file}{key}: {problem['msg'].removeprefix('Value error, ')}.")
    said = "Input should be a table of keys" if problem["type"] == "model_type" else problem["msg"]
    return TaskError(f"{file}{key}: {said}. {'Add' if problem['type'] == 'missing' else 'Correct'} it.")


def unknown_keys(table: object, prefix: str = "") -> Iterator[str]:
    """The dotted names of the keys that Harbor's schema does not have."""
    if isinstance(table, tuple):
        for item in table:
            yield from unknown_keys(item, prefix)
    elif isinstance(table, _Table):
        yield from (prefix + key for key in table.model_extra or ())
        for key in type(table).model_fields:
            yield from unknown_keys(getattr(table, key), f"{prefix}{key}.")
