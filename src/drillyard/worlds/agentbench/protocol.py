"""What an agent is told and how its replies are read: AgentBench's Think/Act text, or function calls."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from drillyard.core.records import Message, Role
from drillyard.core.text import render, strip_reasoning

MAX_OUTPUT_CHARS, KEPT_CHARS = 800, 780
_PACKAGE = "drillyard.worlds.agentbench"
_ACT = re.compile(r"Act:\s*(.+)")
Kind = Literal["bash", "answer", "finish"]
_PARAMETERS: dict[Kind, str] = {"bash": "script", "answer": "answer", "finish": "thought"}


@dataclass(frozen=True)
class Action:
    kind: Kind
    text: str = "None"
    """The script, or what the checks get as the answer. AgentBench gives them `None` where there is none."""


class Protocol(ABC):
    reminder: Message | None = None
    """The answer to a reply that holds no action. Without one, such a reply ends the episode."""

    @abstractmethod
    def opening(self, description: str, rounds: int) -> list[Message]: ...

    @abstractmethod
    def parse(self, reply: str) -> Action | None: ...

    @abstractmethod
    def write(self, action: Action) -> str:
        """A reply that `parse` reads as this action."""


def opening_for_calls(description: str, rounds: int) -> list[Message]:
    """For `--protocol tools`, where the calls are the model's own and so need no parser of ours."""
    system = render(_PACKAGE, "calls", rounds=rounds, limit=MAX_OUTPUT_CHARS)
    return [Message.of("system", system), Message.of("user", render(_PACKAGE, "problem", description=description))]


def observation(output: str, *, killed: bool = False) -> Message:
    cut = len(output) > MAX_OUTPUT_CHARS
    text = render(_PACKAGE, "output", output=output[:KEPT_CHARS] if cut else output, cut=cut, killed=killed)
    return Message.of("user", text)


class TextProtocol(Protocol):
    def __init__(self, *, long_answers: bool) -> None:
        """With `long_answers`, an answer whose line has no `)` runs on to the reply's last. AgentBench refuses it."""
        self._long_answers = long_answers

    def opening(self, description: str, rounds: int) -> list[Message]:
        parts = render(_PACKAGE, "text", rounds=rounds, limit=MAX_OUTPUT_CHARS).split("\n---\n")
        parts.append(render(_PACKAGE, "problem", description=description))
        roles: tuple[Role, Role] = ("user", "assistant")
        return [Message.of(roles[number % 2], part) for number, part in enumerate(parts)]

    def parse(self, reply: str) -> Action | None:
        reply = strip_reasoning(reply).replace("\r\n", "\n")
        last_bracket = reply.rfind(")")
        for act in reversed(list(_ACT.finditer(reply))):
            line = act[1].lower()
            if line.startswith("bash"):
                return Action("bash", "\n\n".join(_fenced(reply)))
            if line.startswith("finish"):
                return Action("finish")
            if line.startswith("answer") and "(" in line:
                start = act.start(1) + act[1].index("(") + 1
                if ")" in line:
                    return Action("answer", reply[start : act.start(1) + act[1].rindex(")")])
                if self._long_answers and last_bracket > start:
                    return Action("answer", reply[start:last_bracket])
        return None

    def write(self, action: Action) -> str:
        if action.kind == "bash":
            return f"Think: I will run this.\n\nAct: bash\n\n```bash\n{action.text}\n```"
        return f"Think: That is all.\n\nAct: {f'answer({action.text})' if action.kind == 'answer' else 'finish'}"


def _fenced(reply: str) -> list[str]:
    """In linear time, which a lazy regular expression is not on a reply of many unclosed fences."""
    blocks, at = [], 0
    while (start := reply.find("```bash\n", at)) >= 0 and (end := reply.find("\n```", start + 8)) >= 0:
        blocks.append(reply[start + 8 : end])
        at = end + 4
    return blocks


class ToolProtocol(Protocol):
    """A call is JSON, in `<tool_call>` tags or alone: `{name, arguments}`, or a chat API's call, calls or message."""

    def __init__(self) -> None:
        self.reminder = Message.of("user", render(_PACKAGE, "reminder"))

    def opening(self, description: str, rounds: int) -> list[Message]:
        system = render(_PACKAGE, "tools", rounds=rounds, limit=MAX_OUTPUT_CHARS)
        return [Message.of("system", system), Message.of("user", render(_PACKAGE, "problem", description=description))]

    def parse(self, reply: str) -> Action | None:
        before, tag, after = strip_reasoning(reply).partition("<tool_call>")
        try:
            call: Any = json.JSONDecoder(strict=False).raw_decode((after if tag else before).lstrip())[0]
            call = call["tool_calls"] if isinstance(call, dict) and "tool_calls" in call else call
            call = call[0] if isinstance(call, list) else call
            call = call.get("function", call)
            arguments = call.get("arguments", {})
            values = list((json.loads(arguments) if isinstance(arguments, str) else arguments).values())
            kind = {f"{kind}_action": kind for kind in _PARAMETERS}[call["name"]]
            if kind == "finish" and not values:
                return Action(kind)
            if kind == "bash" and not isinstance(values[0], str):
                return None
            return Action(kind, str(values[0]).encode(errors="replace").decode())
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None

    def write(self, action: Action) -> str:
        arguments = {} if action == Action("finish") else {_PARAMETERS[action.kind]: action.text}
        call = json.dumps({"name": f"{action.kind}_action", "arguments": arguments})
        return "<tool_call>\n" + call.replace("think>", "think\\u003e") + "\n</tool_call>"
