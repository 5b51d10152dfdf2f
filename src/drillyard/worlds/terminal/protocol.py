"""What a terminal agent is told and how its replies are read, the same in training and under Harbor."""

import re
from dataclasses import dataclass

from drillyard.core.records import Message, Step
from drillyard.core.text import render, strip_reasoning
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


def opening(instruction: str) -> list[Message]:
    return [Message.of("system", render(_PACKAGE, "system")), Message.of("user", instruction.strip())]


async def act(shell: Shell, text: str, *, timeout_s: float) -> Step:
    action = parse(text)
    if action.done:
        return Step(done=True, action="done")
    if action.command is None:
        return Step(observation=(Message.of("user", render(_PACKAGE, "invalid")),))
    try:
        result = await shell.run(action.command, timeout_s=timeout_s)
    except ShellLost as error:
        return Step(done=True, wrecked=True, action=action.command, info={"error": str(error)})
    observation = Message.of("user", render(_PACKAGE, "result", result=result, timeout_s=timeout_s))
    return Step(observation=(observation,), action=action.command, info={"exit_code": result.code})
