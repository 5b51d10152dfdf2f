"""What a VimGolf agent is told and how its replies are read."""

import difflib
import re

from drillyard.core.records import Message, Role
from drillyard.core.text import printable, render, strip_reasoning
from drillyard.worlds.vimgolf.challenge import Challenge

_PACKAGE = "drillyard.worlds.vimgolf"
_MAX_DIFF_LINES, _MAX_DIFF_WIDTH, _MAX_COMPARED_LINES = 60, 300, 2000


def message(role: Role, template: str, **values: object) -> Message:
    return Message.of(role, render(_PACKAGE, template, fenced=_fenced, **values))


def statement(challenge: Challenge) -> Message:
    return message("user", "challenge", challenge=challenge, detail=printable(challenge.detail).strip())


def answer_of(text: str) -> str | None:
    """The last line that holds anything, less Markdown's quoting. Its spaces stay, since a space is a key."""
    lines = (line.removesuffix("\r") for line in reversed(strip_reasoning(text).split("\n")))
    line = next((line for line in lines if line.strip().strip("`")), None)
    # A backtick is a key too, but never the last one, which saves or quits.
    quoted = re.fullmatch(r"(`{1,3})(.+)\1", line.strip()) if line else None
    return quoted[2] if quoted else line


def answer_reply(notation: str) -> str:
    """A reply that `answer_of` reads as these keys."""
    return re.sub(r"<(?=/?think>)", "<lt>", notation.replace("\n", "<NL>").replace("\r", "<CR>"))


def termexec_of(text: str) -> str | None:
    """What the one `<termexec>` block of a reply holds, or None unless there is exactly one."""
    visible = strip_reasoning(text)
    if visible.count("<termexec>") != 1 or visible.count("</termexec>") != 1:
        return None
    inside, closed, _ = visible.partition("<termexec>")[2].partition("</termexec>")
    return inside if closed else None


def diff(target: str, result: str) -> str:
    """The lines that differ, from the target to the result, cut to a size that suits a prompt."""
    before, after = (text.removesuffix("\n").split("\n")[:_MAX_COMPARED_LINES] for text in (target, result))
    lines = list(difflib.unified_diff(before, after, "target", "result", n=1, lineterm=""))
    shown = [line[:_MAX_DIFF_WIDTH].replace("\r", "^M").replace("\x1b", "^[") for line in lines[:_MAX_DIFF_LINES]]
    if len(lines) > len(shown):
        shown.append(f"[... {len(lines) - len(shown)} more lines]")
    if target.endswith("\n") and not result.endswith("\n"):
        shown.append("\\ The result does not end with a newline")
    return printable("\n".join(shown))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join((fence, text.removesuffix("\n"), fence))
