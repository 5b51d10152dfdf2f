"""Environments that offer their actions as functions, for `--protocol tools`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from drillyard.core.errors import suggest
from drillyard.core.protocols import Env
from drillyard.core.records import Image, Message, Reply, Step, Text, Tool, ToolCall
from drillyard.core.text import printable

MAX_CALLS = 64
"""In one reply. Later ones are refused."""


def function(name: str, description: str, required: Sequence[str] = (), /, **properties: Mapping[str, Any]) -> Tool:
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def calling(name: str, /, **values: Any) -> Reply:
    return Reply(text="", tool_calls=(ToolCall.of(name, **values),))


BASH = function("bash", "Run a command in the shell and see its output.", ["command"], command={"type": "string"})


class ToolEnv(Env):
    """When `settings.protocol` is "tools", replies go to `step_calls`, and `reset` gives the rules for that."""

    tools: Sequence[Tool] = ()
    """`reset` may set this."""

    @abstractmethod
    async def step_calls(self, reply: Reply) -> Step:
        """Carry out a reply's calls. The observation begins with a `tool` message for each."""

    @abstractmethod
    async def as_calls(self, text: str) -> Reply:
        """The reply that means what this reply of `solution` means."""


class FunctionEnv(ToolEnv):
    """Runs a reply's calls in order, and checks each against `tools` first. A reply without one ends the episode."""

    @abstractmethod
    async def call(self, name: str, values: Mapping[str, Any]) -> Step:
        """Carry out one call. The text of the observation becomes its result."""

    async def refuse(self, problem: str) -> Step:
        return Step(observation=(Message.of("user", f"Error: {problem}"),))

    async def finish(self, text: str) -> Step:
        return Step(done=True, action="done")

    async def step_calls(self, reply: Reply) -> Step:
        if not reply.tool_calls:
            step = await self.finish("" if reply.may_be_reasoning else reply.text)
            return step.model_copy(update={"action": None}) if reply.truncated else step
        steps: list[Step] = []
        for number, call in enumerate(reply.tool_calls):
            problem = f"A reply may hold {MAX_CALLS} calls." if number >= MAX_CALLS else _problem(call, self.tools)
            steps.append(await (self.refuse(problem) if problem else self.call(call.name, call.values or {})))
            if steps[-1].done or steps[-1].wrecked:
                break
        return _joined(reply.tool_calls, steps)


def _problem(call: ToolCall, tools: Sequence[Tool]) -> str | None:
    known = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools}
    if call.name not in known:
        return f"There is no function {call.name[:64]!r}. {suggest(call.name[:64], known)}"
    if (values := call.values) is None:
        return f"The arguments are not a whole JSON object: {printable(call.arguments[:200])}"
    for name in known[call.name].get("required", ()):
        is_text = known[call.name]["properties"][name].get("type") == "string"
        if name not in values or (is_text and not isinstance(values[name], str)):
            return f"{call.name} needs the argument {name!r}{', as a string' * is_text}."
    return None


def _joined(calls: Sequence[ToolCall], steps: Sequence[Step]) -> Step:
    """Of several observations that have a brief form, only the last is current."""
    briefs = [step.observation if step.brief is None else step.brief for step in steps]
    actions = [step.action for step in steps if step.action is not None]
    each: dict[str, JsonValue] = {"calls": [dict(step.info) for step in steps]} if len(steps) > 1 else {}
    return Step(
        observation=_results(calls, [*briefs[:-1], steps[-1].observation]),
        brief=None if steps[-1].brief is None else _results(calls, briefs),
        reward=sum(step.reward for step in steps),
        done=steps[-1].done,
        wrecked=steps[-1].wrecked,
        action="\n".join(actions) if actions else None,
        info={**steps[-1].info, **each},
    )


def _results(calls: Sequence[ToolCall], observations: Sequence[Sequence[Message]]) -> tuple[Message, ...]:
    """Servers take no image in a `tool` message, so images follow in one of the user's."""
    results = [
        Message(role="tool", content=(Text(text="\n\n".join(message.text for message in seen)),), tool_call_id=call.id)
        for call, seen in zip(calls, observations, strict=False)
    ]
    images = tuple(part for message in observations[-1] for part in message.content if isinstance(part, Image))
    return (*results, *([Message(role="user", content=images)] if images else ()))
