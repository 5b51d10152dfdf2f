"""Reads the files out of a model's reply, whether it uses our tags, code fences or neither."""

import ast
import re
import textwrap
from collections.abc import Sequence

from drillyard.core.records import Reply
from drillyard.core.text import strip_reasoning

MAX_PART_CHARS = 100_000
_CUT_OFF = "The reply was cut off before it was complete. Think less, and write something shorter."
_FENCE = re.compile(r"[ \t]*(`{3,})[ \t]*([^`]*)")


class Unusable(Exception):
    """Says what is wrong with a reply, in words that the model is shown."""


def parts_of(reply: Reply, names: Sequence[str], *, every: bool = True) -> dict[str, str]:
    """The text between `<name>` and `</name>`, for every name, or else for those that are there."""
    text = strip_reasoning(reply.text)
    parts = {}
    for name in names:
        if found := re.findall(rf"(?s)<{name}>((?:(?!<{name}>).)*?)</{name}>", text):
            parts[name] = _unfenced(found[-1])  # an earlier one is a draft
        elif f"<{name}>" in text or (reply.truncated and every and len(names) > 1):
            raise Unusable(_CUT_OFF if reply.truncated else f"<{name}> is never closed with </{name}>.")
    if not parts and len(names) == 1:
        blocks, is_open = _blocks(text)
        if is_open or (reply.truncated and not blocks):
            raise Unusable(_CUT_OFF)
        parts[names[0]] = _tidy(max(blocks, key=len) if blocks else text)
    missing = [name for name in names if not parts.get(name, "").strip()]
    if missing and (every or len(missing) == len(names)):
        raise Unusable(_CUT_OFF if reply.truncated else f"The reply has no <{missing[0]}>...</{missing[0]}> part.")
    for name, part in parts.items():
        _validate(name, part)
    return {name: part for name, part in parts.items() if name not in missing}


def _tidy(text: str) -> str:
    return textwrap.dedent(text.replace("\r\n", "\n")).strip() + "\n"


def _unfenced(text: str) -> str:
    """Removes a fence around the whole text. Fences inside it, as in a README that the text writes, stay."""
    lines = text.strip().split("\n")
    fences = [bool(_FENCE.fullmatch(line)) for line in lines]
    return _tidy("\n".join(lines[1:-1]) if len(lines) > 1 and fences[0] and fences[-1] else text)


def _blocks(text: str) -> tuple[list[str], bool]:
    """The outermost fenced blocks, and whether one is left open. A fence that names a language opens a block."""
    blocks: list[list[str]] = []
    depth = 0
    for line in text.split("\n"):
        fence, inside = _FENCE.fullmatch(line.rstrip()), depth > 0
        if fence:
            depth += 1 if fence[2] or not inside else -1
        if inside and depth:
            blocks[-1].append(line)
        elif depth:
            blocks.append([])
    return ["\n".join(block) for block in blocks], depth > 0


def _validate(name: str, text: str) -> None:
    if len(text) > MAX_PART_CHARS or "\0" in text:
        raise Unusable(f"<{name}> must be plain text of at most {MAX_PART_CHARS} characters.")
    if name == "task" and len(text.split()) < 8:
        raise Unusable("The task is too short to say what is wanted.")
    if name == "dockerfile" and not re.search(r"(?mi)^FROM\s+drillyard/base\s*$", text):
        raise Unusable("The Dockerfile must start with `FROM drillyard/base`.")
    if name.endswith("_tests"):
        try:
            nodes = ast.walk(ast.parse(text))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise Unusable(f"The tests are not valid Python: {error}.") from None
        if not any(isinstance(node, ast.FunctionDef) and node.name.startswith("test") for node in nodes):
            raise Unusable("The tests define no function whose name starts with `test`.")
