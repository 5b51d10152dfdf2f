"""What the policy is shown. The rules come once, as the system message, which no trimming of history removes."""

import json
from functools import cache

from drillyard.core.records import Image, Message, Text
from drillyard.core.text import printable, render
from drillyard.worlds.android.options import AndroidOptions
from drillyard.worlds.android.screen import Element, Screen

_PACKAGE = "drillyard.worlds.android"
MAX_ELEMENTS = 200
_MAX_ELEMENT_CHARS = 500


@cache
def rules(prompt: str, observation: str) -> Message:
    return Message.of("system", render(_PACKAGE, f"{prompt}_rules", observation=observation))


def shown(template: str, screen: Screen, options: AndroidOptions, **values: object) -> Message:
    """The current screen in full, in the template `first_turn` or `later_turn`."""
    terse = options.prompt == "terse"
    line = _terse_line if terse else _line
    listed = () if options.observation == "screenshot" else screen.elements[:MAX_ELEMENTS]
    elements = "\n".join([f"{index} {line(element)}" for index, element in enumerate(listed)])
    pixels = options.observation != "elements"
    text = Text(text=render(_PACKAGE, template, screen=screen, elements=elements, terse=terse, pixels=pixels, **values))
    return Message(role="user", content=(text, Image(png=screen.png)) if pixels and screen.png else (text,))


def brief(screen: Screen, options: AndroidOptions, *, goal: str = "", problem: str = "") -> Message:
    """What stays of a turn once a newer screen has arrived."""
    terse = options.prompt == "terse"
    return Message.of("user", render(_PACKAGE, "brief", title=screen.title, terse=terse, goal=goal, problem=problem))


def _plain(text: str) -> str:
    """On one line, so that what an app shows cannot pass for another element."""
    text = text if text.isprintable() else " ".join(printable(text).split())
    return text if len(text) <= _MAX_ELEMENT_CHARS else text[:_MAX_ELEMENT_CHARS] + "…"


_quoted = json.JSONEncoder(ensure_ascii=False).encode


def _line(element: Element) -> str:
    line = f"{element.role} {_quoted(_plain(element.text))}"
    if element.detail or element.role == "field":
        line += f"{' =' if element.role == 'field' else ''} {_quoted(_plain(element.detail))}"
    if element.checked is not None:
        line += " on" if element.checked else " off"
    return f"{line} focused" if element.focused else line


def _terse_line(element: Element) -> str:
    state = "" if element.checked is None else " on" if element.checked else " off"
    detail = f": {_plain(element.detail)}" if element.detail or element.role == "field" else ""
    return f"{_plain(element.text)}{detail}{state}"
