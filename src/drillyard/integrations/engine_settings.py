"""The settings of a run on SkyRL, AReaL or verl, and their presets. docs/integrations.md explains each."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, model_validator

from drillyard.core.errors import suggest
from drillyard.core.settings import EnvSettings
from drillyard.train.settings import LearningSettings
from drillyard.worlds.registry import known_worlds, world

PRESETS: Mapping[str, Mapping[str, Any]] = tomllib.loads(files(__package__).joinpath("presets.toml").read_text())


class EngineSettings(LearningSettings, EnvSettings):
    RUNS_AGENTS = False

    preset: str | None = None
    trainer: Literal["skyrl", "areal", "verl"]
    model: str
    env: str | None = None
    seed: int = 0
    train_ratio: float = Field(default=1.0, gt=0, le=1)

    gpus: PositiveInt = 4
    """The number of GPUs on each node."""
    nodes: PositiveInt = 1
    inference: Literal["vllm", "sglang"] | None = None
    """None is SGLang for AReaL, and vLLM for the others."""

    passes: PositiveInt = 1
    """The number of passes over the training tasks. The engines call them epochs."""
    steps: PositiveInt | None = None
    """Takes the place of `passes`."""
    tasks_per_step: PositiveInt = 8
    group_size: PositiveInt = 8
    context_tokens: PositiveInt = 16384
    temperature: PositiveFloat = 1.0

    learning_rate: PositiveFloat = 1e-6

    skyrl: Mapping[str, JsonValue] = {}
    """The engine's own keys, which win over all of the above."""
    areal: Mapping[str, JsonValue] = {}
    verl: Mapping[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _over_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (name := values.get("preset")) is None:
            return values
        if str(name) not in PRESETS:
            raise ValueError(f"Unknown preset {name!r}. {suggest(str(name), PRESETS)}")
        return _merged({**PRESETS[name], **_options_of(name, values.get("env"))}, values)

    def resuming(self, stored: Mapping[str, Any]) -> "EngineSettings":
        """Without the options that the preset has gained since the run with these `stored` settings began."""
        options = {env: dict(table) for env, table in self.options.items()}
        for env, table in _options_of(self.preset, self.env)["options"].items() if self.preset else ():
            for key in table.keys() - stored.get("options", {}).get(env, {}).keys():
                if options[env][key] == table[key]:
                    del options[env][key]
        return self.model_copy(update={"options": {env: table for env, table in options.items() if table}})

    @model_validator(mode="after")
    def _consistent(self) -> "EngineSettings":
        limits = self.limits
        if self.algorithm == "grpo" and self.group_size == 1:
            raise ValueError("GRPO compares attempts at one task. Set group_size to 2 or more, or use PPO.")
        if self.workers:
            raise ValueError("An engine runs the episodes in its own processes. Leave out --workers.")
        if self.tasks_per_step % self.minibatches:
            raise ValueError("Set tasks_per_step to a multiple of minibatches.")
        if limits.max_tokens >= self.context_tokens:
            raise ValueError("A reply would fill the context. Lower --max-tokens, or raise context_tokens.")
        if not self.per_turn and (limits.history_turns or limits.trim_history or not limits.keep_reasoning):
            raise ValueError("An episode whose history is cut cannot be trained as one sequence. Add --per-turn.")
        if self.per_turn:
            object.__setattr__(self, "limits", limits.model_copy(update={"trim_history": True}))
        return self


@dataclass(frozen=True)
class EnginePlan:
    """What an engine's configuration is made from."""

    settings: EngineSettings
    folder: Path
    training_tasks: int
    held_out_tasks: int

    @property
    def steps(self) -> int:
        return self.settings.steps or self.settings.passes * (self.training_tasks // self.settings.tasks_per_step)

    @property
    def passes(self) -> int:
        return -(-self.steps // (self.training_tasks // self.settings.tasks_per_step))

    def data(self, side: str) -> str:
        return str(self.folder / "data" / f"{side}.parquet")


def _options_of(preset: str, env: str | None) -> dict[str, Any]:
    """A preset's options follow `--env` to an environment that reads the same ones, and are dropped for any other."""
    own, options = PRESETS[preset].get("env"), dict(PRESETS[preset].get("options", {}))
    if own in options and env not in (None, own):
        table = options.pop(own)
        options |= {env: table} if env in known_worlds() and world(env).settings is world(own).settings else {}
    return {"options": options}


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = [key for key in over if isinstance(over[key], Mapping) and isinstance(under.get(key), Mapping)]
    return {**under, **over, **{key: _merged(under[key], over[key]) for key in both}}
