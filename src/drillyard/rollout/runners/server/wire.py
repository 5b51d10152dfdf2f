"""What a server and its client in env.py agree on, beyond AgentBench's routes."""

import os
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, JsonValue, PositiveInt

from drillyard.core.errors import UsageError
from drillyard.core.records import Frozen, Grade, Message, Step

TOKEN_VARIABLE = "DRILLYARD_TOKEN"


class Listed(BaseModel):
    id: str
    env: str
    digest: str
    max_turns: PositiveInt
    labels: Mapping[str, str]


class Listing(BaseModel):
    format: Literal[1]
    tasks: list[Listed]
    splits: Mapping[str, list[str]]
    """The ids in each."""


class Opened(Frozen):
    opening: list[Message]
    opening_brief: list[Message] | None
    give_up: str
    has_solution: bool
    idle_timeout_s: float
    limits: Mapping[str, JsonValue] = {}
    """Those that the environment set for itself once it knew the task."""


class Stepped(Frozen):
    step: Step
    grade: Grade | None = None
    """Set once the episode is over."""


def token_of(given: str | None = None) -> str | None:
    token = (given or os.environ.get(TOKEN_VARIABLE, "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"A token can hold only printable ASCII. Correct {TOKEN_VARIABLE} or --token.")
    return token or None
