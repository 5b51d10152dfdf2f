"""Settings that several jobs share, and the one way that a TOML file and flags become settings."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from drillyard.core.errors import UsageError, suggest
from drillyard.core.files import parse_toml, read_text

RewardFunction = Callable[[Any], Any]
"""Given a graded `Episode`: its reward, or a dictionary of named parts."""
M = TypeVar("M", bound=BaseModel)
HEADER_VARIABLE = re.compile(r"\$\{(\w+)\}")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _TaskDefaults(Settings):
    """Settings whose default gives way to what a task needs, while a value that the user gave does not.

    Such a setting is stored as null unless it was given, so the difference survives a trip through JSON.
    """

    LEFT_TO_TASKS: ClassVar[tuple[str, ...]]

    @model_validator(mode="before")
    @classmethod
    def _read_null_as_not_given(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        return {key: value for key, value in values.items() if value is not None or key not in cls.LEFT_TO_TASKS}

    @model_serializer(mode="wrap")
    def _write_null_unless_given(self, write: SerializerFunctionWrapHandler, info: Any) -> Any:
        values = write(self)
        if info.exclude_defaults or info.exclude_none or info.exclude_unset:
            values = {key: value for key, value in values.items() if key not in self.LEFT_TO_TASKS}
            return values | {key: getattr(self, key) for key in self.LEFT_TO_TASKS if self.is_given(key)}
        return values | {key: None for key in self.LEFT_TO_TASKS if key in values and not self.is_given(key)}

    def is_given(self, name: str) -> bool:
        return name in self.model_fields_set


class Limits(_TaskDefaults):
    """What bounds an episode, and how much of its history the policy sees."""

    LEFT_TO_TASKS = ("episode_timeout_s",)

    max_turns: PositiveInt | None = None
    """None takes the world's own limit."""
    max_tokens: PositiveInt = 2048
    """The most tokens in one reply."""
    episode_tokens: PositiveInt | None = None
    """The episode stops once its prompts and replies add up to this many tokens."""
    episode_timeout_s: PositiveFloat = 300
    """Time spent carrying out the agent's actions. Waiting for the model is not charged to the agent."""
    reply_timeout_s: PositiveFloat = 3600
    """A policy that takes longer over one reply is a fault."""
    history_turns: int | None = Field(default=None, ge=1)
    """Show the opening messages and only this many of the latest turns."""
    trim_history: bool = False
    """When the context is full, leave out the oldest turns rather than stop."""
    keep_reasoning: bool = True
    """Whether earlier replies keep their `<think>` blocks in the prompt."""
    retries: int = Field(default=2, ge=0)
    """Further attempts at an episode that ends in a fault."""


class SandboxSettings(_TaskDefaults):
    LEFT_TO_TASKS = ("command_timeout_s", "memory_mb", "disk_mb")

    backend: str = "bubblewrap"
    base_image: str | None = None
    """Replaces each task's base image. `builtin` is `drillyard/base`; docs/images.md lists the other forms."""
    network: bool = False
    """Lets episodes use the host's network. Builds always may."""
    own_ports: bool = False
    """With `network`, a task keeps a loopback and ports of its own, and does not see the host's."""
    command_timeout_s: PositiveFloat = 30
    memory_mb: int = Field(default=2048, ge=32, le=1 << 24)
    """The memory for all of a sandbox's processes and the files that they write."""
    disk_mb: int = Field(default=1024, ge=1, le=1 << 24)
    cpus: PositiveFloat | None = None
    """How many cores' worth of time a sandbox may use. None sets no cap."""
    downloads: Mapping[str, str] = {}
    """By URL: the file that a build or a verifier receives when it fetches that URL."""
    verifier_network: bool = False
    """Lets verifiers reach the internet while they grade. The agent still has no network."""
    processes: int = Field(default=512, ge=8, le=1 << 20)
    allow_env: tuple[str, ...] = ()
    """The variables of this host that a task's `${VAR}` may read."""
    max_memory_mb: PositiveInt = 32768
    """This and the next three are the most that a task may ask for. A task that asks for more is refused."""
    max_disk_mb: PositiveInt = 65536
    max_cpus: PositiveFloat = 16
    max_time_s: PositiveFloat = 86400

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


def _place_of(function: RewardFunction) -> str:
    """A notebook's cell gets a new file name with every edit and restart, which must not keep a run from resuming."""
    inner = inspect.unwrap(function)
    if not (code := getattr(inner, "__code__", None)):
        return f"<object>:{type(function).__qualname__}"
    return f"{code.co_filename if '__file__' in inner.__globals__ else '<interactive>'}:{code.co_qualname}"


class EnvSettings(Settings):
    """All that an environment is opened with. The settings of each job extend it."""

    RUNS_AGENTS: ClassVar[bool] = True
    """False for a job that cannot run an outside agent."""

    limits: Limits = Limits()
    sandbox: SandboxSettings = SandboxSettings()
    options: Mapping[str, Mapping[str, JsonValue]] = {}
    """Each world's own settings, by environment name."""
    workers: int | None = Field(default=None, ge=0, le=256)
    """Processes on this host that run the environments. By default, one for every three cores, from six cores."""
    ray: str | None = None
    """The address of a Ray cluster on whose nodes the environments run."""
    system_prompt: str | None = Field(default=None, min_length=1, max_length=1 << 20)
    """The text of the system message, in place of the world's own."""
    reward: tuple[str | RewardFunction, ...] = ()
    """Each shapes the reward in turn: `FILE:FUNCTION`, the name of a built-in one, or a function."""
    protocol: Literal["text", "tools"] = "text"
    """How a reply asks for an action: in the world's own text format, or by a tool call."""
    agent_command: str | None = Field(default=None, pattern=r"\S", max_length=100_000)
    """An outside agent, which runs in the sandbox in place of our prompt and protocol."""
    agent_setup: str | None = Field(default=None, pattern=r"\S", max_length=100_000)
    """Installs that agent. It runs once for each base image, with the network."""
    agent_files: Mapping[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str] = {}
    """The text of each file that the agent finds in /agent, by name."""

    @model_validator(mode="after")
    def _agent_is_whole(self) -> Self:
        if not self.agent_command:
            if self.agent_setup or self.agent_files:
                raise ValueError("--agent-setup and --agent-file are for an outside agent. Add --agent-command.")
            return self
        if not self.RUNS_AGENTS or self.ray:
            raise ValueError("An outside agent runs only in drillyard's own `eval` and `train`, and not with --ray.")
        ours = {
            "--system-prompt": self.system_prompt,
            "--protocol": self.protocol != "text",
            "limits.history_turns": self.limits.history_turns,
            "limits.keep_reasoning": not self.limits.keep_reasoning,
        }
        if given := [name for name, value in ours.items() if value]:
            raise ValueError(
                f"An outside agent writes its own prompts, so nothing would read {given[0]}. Leave it out."
            )
        return self

    @field_validator("reward", mode="before")
    @classmethod
    def _as_list_with_whole_paths(cls, given: Any) -> Any:
        entries = given if isinstance(given, list | tuple) else [] if given is None else [given]
        is_file = [isinstance(entry, str) and ":" in entry for entry in entries]
        return [os.path.abspath(os.path.expanduser(e)) if file else e for e, file in zip(entries, is_file, strict=True)]

    @field_serializer("reward", when_used="json")
    def _name_functions(self, entries: tuple[str | RewardFunction, ...]) -> list[str]:
        """A function is stored as `FILE:FUNCTION`, which finds it again if it lies at the top of its file."""
        return [entry if isinstance(entry, str) else _place_of(entry) for entry in entries]

    def with_limits(self, **changes: object) -> Self:
        return self.model_copy(
            update={"limits": validate(Limits, self.limits.model_dump() | changes, prefix="limits.")}
        )

    def options_for(self, env: str, model: type[M]) -> M:
        table = self.options.get(env, {})
        if misplaced := [key for key in table if key not in model.model_fields and key in type(self).model_fields]:
            raise UsageError(f"Unknown setting 'options.{env}.{misplaced[0]}'. Did you mean {misplaced[0]!r}?")
        return validate(model, table, prefix=f"options.{env}.")


class CheckSettings(EnvSettings):
    RUNS_AGENTS = False

    jobs: PositiveInt = Field(default=8, le=4096)
    repeats: PositiveInt = Field(default=3, le=1000)
    """Runs of doing nothing, and of the reference solution, that must agree."""

    @model_validator(mode="after")
    def _has_no_reward(self) -> Self:
        if self.reward:
            raise ValueError("A task is proven by its grader's own verdict. Leave out `reward`.")
        return self


def without_password(url: str | None) -> str | None:
    return url and re.sub(r"//[^/]*@", "//***@", url)


class ModelSettings(Settings):
    """Which policy answers, and how it samples."""

    model: str
    base_url: str | None = None
    temperature: float = Field(default=1.0, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    stop: tuple[str, ...] = ()
    """A reply ends before the first of these strings."""
    reasoning_effort: str | None = None
    chat_template_kwargs: Mapping[str, JsonValue] = {}
    """Variables for the model's chat template, such as `enable_thinking`."""
    extra_body: Mapping[str, JsonValue] = {}
    """For a served model: more fields of each request, which win over ours."""
    headers: Mapping[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], str] = Field(default={}, repr=False)
    """For a served model. `${NAME}` in a value is that variable of this host."""
    context_tokens: PositiveInt | None = None
    """For a local model: prompt plus reply. None takes the model's own limit."""
    device: str = "auto"
    cache_mb: PositiveInt | None = None
    """For a local model: memory for keys and values while sampling. None is a third of a GPU's, or else 4,096."""
    image_options: Mapping[str, JsonValue] = {}
    """For a local vision-language model: passed to its processor."""

    @field_validator("stop", mode="before")
    @classmethod
    def _one_stop_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _requests_need_a_server(self) -> Self:
        if (self.extra_body or self.headers) and not self.base_url:
            raise ValueError("`extra_body` and `headers` go to a server. Pass --base-url, or leave them out.")
        if taken := sorted(self.extra_body.keys() & {"model", "messages", "tools", "stream", "n"}):
            raise ValueError(f"drillyard sets {taken[0]!r} itself. Leave it out of `extra_body`.")
        return self

    @field_serializer("headers", when_used="json")
    def _hide_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Any of them may be a key, so a run stores only their names."""
        return dict.fromkeys(headers, "***")

    @field_serializer("base_url", when_used="json")
    def _hide_password(self, url: str | None) -> str | None:
        return without_password(url)

    @property
    def template_variables(self) -> dict[str, JsonValue]:
        effort = {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}
        return {**effort, **self.chat_template_kwargs}


def validate(model: type[M], values: Mapping[str, Any], *, prefix: str = "") -> M:
    """Build settings, or raise a UsageError that names the first wrong key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        path = [str(part) for part in problem["loc"]]
        key = prefix + ".".join(path)
        if problem["type"] == "extra_forbidden":
            keys = [prefix + known for known in _keys(model)]
            nested = [known for known in keys if known.rpartition(".")[2] == path[-1]]
            hint = f"Did you mean {nested[0]!r}?" if nested else suggest(key, keys)
            raise UsageError(f"Unknown setting {key!r}. {hint}") from None
        if problem["type"] == "missing":
            raise UsageError(f"The setting {key!r} is required. Pass it as a flag or in --config.") from None
        message = problem["msg"].removeprefix("Value error, ")
        given = "" if path[:1] == ["headers"] else f", not {problem['input']!r:.200}"
        raise UsageError(f"Setting {key!r}: {message}{given}." if path else message) from None


def _keys(model: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{key}" for key in _keys(field.annotation)]
    return keys


def resolve(
    model: type[M], file: Path | None, overrides: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> M:
    """Settings from a TOML file, with `overrides` (keyed like `limits.max_turns`) over it and `defaults` under it."""
    try:
        values = parse_toml(read_text(file, max_bytes=1 << 20)) if file else {}
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML: {error}. Correct it and run again.") from None
    for key, value in {**(defaults or {}), **overrides}.items():
        *sections, name = key.split(".")
        table = values
        for section in sections:
            table = table.setdefault(section, {})
            if not isinstance(table, dict):
                raise UsageError(f"Cannot set {key!r}: {section!r} is a value, not a table. Remove one of the two.")
        if key in overrides or name not in table:
            table[name] = value
    return validate(model, values)
