"""The immutable records that describe an episode. They are what a run folder stores."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from operator import not_
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, JsonValue, field_serializer, model_validator
from pydantic_core import to_json

from drillyard.core.shared_ids import SharedIds, shared_length

Role = Literal["system", "user", "assistant", "tool"]
Stop = Literal["done", "max_turns", "context", "tokens", "timeout", "wrecked", "fault"]
Tool = Mapping[str, Any]
"""A function that a model may call, as a chat request lists it: `{"type": "function", "function": {...}}`."""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")


class Task(Frozen):
    """A problem for an agent. `spec` holds all that its world needs, apart from large files, which it names."""

    id: str
    env: str
    spec: Mapping[str, JsonValue]
    labels: Mapping[str, str] = {}
    """What reports group by: `family`, `category`, `difficulty`, `split`."""
    folder: str | None = Field(default=None, exclude_if=not_)
    """Where the files lie that `spec` names without holding them. `World.pack` reads them in."""
    servers: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The task servers that hold it, for a task that was loaded from their URLs."""

    @model_validator(mode="before")
    @classmethod
    def _move_servers_out_of_labels(cls, values: Any) -> Any:
        """The first release stored a task's servers as a label."""
        if isinstance(values, dict) and values.get("env") == "remote" and "servers" in values.get("labels", ()):
            labels = dict(values["labels"])
            return {**values, "servers": labels.pop("servers").split(","), "labels": labels}
        return values

    @cached_property
    def digest(self) -> str:
        """Names the content. Neither the id, the labels nor where the task lies changes it."""
        return hashlib.sha256(json.dumps([self.env, self.spec], sort_keys=True).encode()).hexdigest()[:24]

    def with_spec(self, spec: Mapping[str, JsonValue]) -> "Task":
        """A copy with another spec. `model_copy` would wrongly keep the old digest."""
        return Task(id=self.id, env=self.env, spec=spec, labels=self.labels, folder=self.folder, servers=self.servers)


class Text(Frozen):
    text: str


class Image(Frozen):
    png: bytes


class ToolCall(Frozen):
    id: str = ""
    name: str
    arguments: str
    """As the model wrote them: a JSON object, unless they are torn."""
    extra: Mapping[str, JsonValue] = Field(default={}, exclude_if=not_)
    """Fields that a server added and wants back, such as a signature of the reasoning."""

    @classmethod
    def of(cls, name: str, /, **values: Any) -> "ToolCall":
        return cls(name=name, arguments=json.dumps(values, ensure_ascii=False).encode(errors="replace").decode())

    @property
    def values(self) -> dict[str, Any] | None:
        """The arguments by name, or None if they are torn."""
        try:
            found = json.loads(self.arguments or "{}", strict=False)
            to_json(found)  # fails on half a surrogate pair, and on nesting beyond 255 levels
        except (ValueError, RuntimeError):
            return None
        return found if isinstance(found, dict) else None


class Message(Frozen):
    role: Role
    content: tuple[Text | Image, ...]
    tools: tuple[Tool, ...] = Field(default=(), exclude_if=not_)
    """On a prompt's first message: the functions that the reply may call."""
    tool_calls: tuple[ToolCall, ...] = Field(default=(), exclude_if=not_)
    tool_call_id: str | None = Field(default=None, exclude_if=not_)
    """On a `tool` message: the call that it answers."""
    reasoning_key: str | None = Field(default=None, exclude_if=not_)
    """As in `Reply`."""

    @classmethod
    def of(cls, role: Role, text: str) -> "Message":
        return cls(role=role, content=(Text(text=text),))

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if isinstance(part, Text))


class Tokens(Frozen):
    """Exactly what a model read and sampled. Training uses these and never tokenises text again."""

    prompt_ids: tuple[int, ...]
    sampled_ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    """The logprob of each sampled id, under the distribution it was drawn from (so at the sampling temperature)."""
    policy_version: int = 0
    images: tuple[Image, ...] = ()
    """The pictures that the placeholders in `prompt_ids` stand for, in order."""

    @property
    def held_prompt(self) -> tuple[int, ...] | SharedIds:
        """`prompt_ids` as they are held, which may be as an addition to an earlier turn's."""
        held: tuple[int, ...] | SharedIds = self.__dict__["prompt_ids"]
        return held

    def after(self, earlier: "Tokens | None") -> "Tokens":
        """Equal tokens, which do not hold again what they have in common with an earlier turn's."""
        if not earlier or (isinstance(held := self.held_prompt, SharedIds) and held.earlier is earlier):
            return self
        shared = shared_length(earlier.prompt_ids + earlier.sampled_ids, ids := self.prompt_ids)
        return self.model_copy(update={"prompt_ids": SharedIds(earlier, shared, ids[shared:]) if shared else ids})

    @field_serializer("prompt_ids")
    def _write_whole(self, _: object) -> tuple[int, ...]:
        return self.prompt_ids


def _whole_prompt(tokens: Tokens) -> tuple[int, ...]:
    return held.whole() if isinstance(held := tokens.held_prompt, SharedIds) else held


Tokens.prompt_ids = property(_whole_prompt)  # type: ignore[assignment]  # whoever reads the field gets a tuple


class Usage(Frozen):
    prompt_tokens: int
    completion_tokens: int


class Reply(Frozen):
    text: str
    """With any reasoning first, in `<think>` tags, and without the tool calls."""
    truncated: bool = False
    tokens: Tokens | None = None
    usage: Usage | None = None
    tool_calls: tuple[ToolCall, ...] = Field(default=(), exclude_if=not_)
    reasoning_key: str | None = Field(default=None, exclude_if=not_)
    """The field of a chat message in which the reasoning travels, if it does so apart from the content."""
    may_be_reasoning: bool = Field(default=False, exclude_if=not_)
    """The reply was cut, perhaps within reasoning that the server's template opened. Its text is not carried out."""

    @property
    def message(self) -> Message:
        content = (Text(text=self.text),)
        return Message(role="assistant", content=content, tool_calls=self.tool_calls, reasoning_key=self.reasoning_key)

    @property
    def prompt_tokens(self) -> int | None:
        """None for a policy that does not count."""
        return len(self.tokens.held_prompt) if self.tokens else self.usage.prompt_tokens if self.usage else None

    @property
    def completion_tokens(self) -> int | None:
        return len(self.tokens.sampled_ids) if self.tokens else self.usage.completion_tokens if self.usage else None


class Step(Frozen):
    """An environment's answer to one reply."""

    observation: tuple[Message, ...] = ()
    brief: tuple[Message, ...] | None = None
    """Stands in for `observation` once a newer one has arrived. None keeps the observation as it is."""
    fresh: bool = Field(default=False, exclude_if=not_)
    """The observation starts a new conversation. Of all that came before, the policy sees only the system message."""
    keeps: int | None = Field(default=None, exclude_if=lambda count: count is None)
    """An outside agent rewrote its history: its next prompt is this many of the messages so far, then `observation`."""
    reward: FiniteFloat = 0.0
    done: bool = False
    wrecked: bool = False
    """The agent broke its surroundings so that the episode cannot go on. It is still graded."""
    action: str | None = None
    """What the reply was understood to ask for, or None if it broke the format."""
    info: Mapping[str, JsonValue] = {}
    """Facts for reports, which the policy never sees: an exit code, a score, where a tap landed."""


class Turn(Frozen):
    reply: Reply
    step: Step


class Grade(Frozen):
    passed: bool
    reward: FiniteFloat
    """The reward of the whole episode, which includes the rewards of its steps."""
    evidence: str = ""
    info: Mapping[str, JsonValue] = {}
    """Facts for reports. `notes` lists the ways in which the episode differed from what its task asks for."""


class Fault(Frozen):
    """A failure that is not the agent's. It has no reward, so nobody can average it in as zero."""

    error: str
    retry: bool = True
    cause: str | None = Field(default=None, exclude_if=not_)
    """For a broken task: a few words that reports group by, such as "cannot build"."""


class AgentExit(Frozen):
    """How an outside agent's command ended."""

    code: int | None
    """None if it was ended at a limit."""
    output: str


class Episode(Frozen):
    task: Task
    opening: tuple[Message, ...] = ()
    turns: tuple[Turn, ...] = ()
    stop: Stop
    outcome: Grade | Fault
    seconds: Mapping[str, float] = {}
    """Wall time by phase: `reset`, `policy`, `step`, `grade`."""
    agent: AgentExit | None = Field(default=None, exclude_if=not_)

    @property
    def usage(self) -> Usage:
        """The tokens of all its turns, as far as the policy counts them."""
        replies = [turn.reply for turn in self.turns]
        return Usage(
            prompt_tokens=sum(reply.prompt_tokens or 0 for reply in replies),
            completion_tokens=sum(reply.completion_tokens or 0 for reply in replies),
        )

    @property
    def grade(self) -> Grade | None:
        return self.outcome if isinstance(self.outcome, Grade) else None

    @property
    def passed(self) -> bool:
        return isinstance(self.outcome, Grade) and self.outcome.passed


class Probe(Frozen):
    """One thing that `check` did in a fresh episode of a task, and what the grader made of it."""

    name: str
    commands: str
    should_pass: bool
    passed: bool
    output: str = ""


class Verdict(Frozen):
    """What `check` found out about one task."""

    status: Literal["ok", "unproven", "weak", "broken"]
    reason: str
    evidence: str = ""
    cause: str | None = None
    """Why it is not `ok`, in a few words that reports group by."""
    probes: tuple[Probe, ...] = Field(default=(), exclude_if=not_)
    """What a world's probes tried. `check --out-dir` keeps them, and reports leave them out."""
    notes: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """Warnings that leave the status as it is, such as a test that may be unfair."""

    @classmethod
    def broken(cls, error: str, cause: str | None = None) -> "Verdict":
        """The first line of `error` is the reason, and the rest the evidence."""
        reason, _, evidence = error.partition("\n")
        return cls(status="broken", reason=reason, evidence=evidence, cause=cause or "malformed")
