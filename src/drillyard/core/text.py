"""Small operations on text that several worlds share."""

import hashlib
import re
from functools import cache

import jinja2

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()][0-9A-Z]|[@-Z\\-_=>])")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def strip_reasoning(text: str) -> str:
    """The text outside `<think>` blocks. One left open runs to the end; one closed but not opened, from the start."""
    first, *later = re.split(r"(</?think>)", text)
    kept, thinking, opened = [first], False, False
    for tag, following in zip(later[::2], later[1::2], strict=True):
        if tag == "</think>" and not opened:
            kept = []  # some chat templates put the opening tag into the prompt
        thinking, opened = tag == "<think>", True
        if not thinking:
            kept.append(following)
    return "".join(kept)


def split_reasoning(text: str) -> tuple[str | None, str]:
    """The reasoning with which a reply begins, if any, and the rest. Either of its tags may be missing."""
    before, closed, after = text.partition("</think>")
    if before.lstrip().startswith("<think>"):
        return before.partition("<think>")[2], after
    return (before, after) if closed and "<think>" not in before else (None, text)


def printable(text: str) -> str:
    """The text without terminal escapes, and with other control characters made harmless."""
    return _CONTROLS.sub("\ufffd", _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def seed_of(*parts: object) -> int:
    """A 63-bit seed that is the same in every process and on every machine."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


@cache
def _templates(package: str) -> jinja2.Environment:
    loader = jinja2.PackageLoader(package, "prompts")
    return jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, auto_reload=False
    )


def render(package: str, name: str, /, **values: object) -> str:
    """Fill the template `prompts/<name>.j2` of a package."""
    return _templates(package).get_template(f"{name}.j2").render(values).rstrip("\n")
