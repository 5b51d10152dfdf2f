"""What a terminal agent is told and how its replies are read, the same in training and under Harbor."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from drillyard.core.records import Message, Reply, Step
from drillyard.core.text import render, strip_reasoning
from drillyard.core.tools import BASH, FunctionEnv, calling
from drillyard.sandbox.backends.shell import Shell, ShellLost

DONE = "<action>done</action>"
_PACKAGE = "drillyard.worlds.terminal"
_DONE = re.compile(r"<action>\s*done\s*</action>", re.IGNORECASE)


@dataclass(frozen=True)
class Action:
    command: str | None = None
    done: bool = False


def command_reply(command: str) -> str:
    return f"<command>{command}</command>"


def parse(text: str) -> Action:
    """The first command of a reply, if it has one. So a reply that also claims to be done still sees its result."""
    visible = strip_reasoning(text)
    command, closed, _ = visible.partition("<command>")[2].partition("</command>")
    if closed and (command := command.rpartition("<command>")[2].strip()):
        return Action(command=command)
    return Action(done=bool(_DONE.search(visible)))


def opening(instruction: str, protocol: str = "text") -> list[Message]:
    rules = render(_PACKAGE, "system_tools" if protocol == "tools" else "system")
    return [Message.of("system", rules), Message.of("user", instruction.strip())]


class ShellEnv(FunctionEnv):
    """Carries out replies of either protocol in a shell, which `reset` opens."""

    tools = (BASH,)
    shell: Shell

    @abstractmethod
    def command_time_s(self) -> float: ...

    async def step(self, text: str) -> Step:
        action = parse(text)
        if action.done:
            return await self.finish(text)
        if action.command is None:
            return Step(observation=(Message.of("user", render(_PACKAGE, "invalid")),))
        return await self.call("bash", {"command": action.command})

    async def call(self, name: str, values: Mapping[str, Any]) -> Step:
        command, timeout_s = values["command"], self.command_time_s()
        try:
            result = await self.shell.run(command, timeout_s=timeout_s)
        except ShellLost as error:
            return Step(done=True, wrecked=True, action=command, info={"error": str(error)})
        observation = Message.of("user", render(_PACKAGE, "result", result=result, timeout_s=timeout_s))
        return Step(observation=(observation,), action=command, info={"exit_code": result.code})

    async def as_calls(self, text: str) -> Reply:
        return calling("bash", command=command) if (command := parse(text).command) else Reply(text="Done.")

    def give_up(self) -> str:
        return DONE
