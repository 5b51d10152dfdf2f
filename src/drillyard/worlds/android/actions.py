"""AndroidWorld's JSON actions: reading one from a reply, and aiming it at the screen that the policy was shown."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from drillyard.core.errors import suggest
from drillyard.core.records import Frozen
from drillyard.core.text import printable, strip_reasoning
from drillyard.worlds.android.screen import Box, Screen

MAX_ACTION_CHARS = 8000
MAX_TEXT_CHARS = 1000
TOUCHES = ("click", "double_tap", "long_press")
_NEEDS = {
    **dict.fromkeys((*TOUCHES, "keyboard_enter", "navigate_home", "navigate_back", "wait")),
    "input_text": "text",
    "answer": "text",
    "scroll": "direction",
    "swipe": "direction",
    "open_app": "app_name",
    "status": "goal_status",
}
_MARKERS = re.compile(r"^[ *]{0,8}Action\**:", re.MULTILINE), re.compile(r"\bAction\**:")
_MARKS = re.compile(r"""\\.|[{}"']""", re.DOTALL)


class Invalid(Exception):
    """The agent asked for something that cannot be done. The message is its feedback."""


class Action(Frozen):
    action_type: str
    index: int | None = Field(default=None, ge=0, le=1_000_000)
    x: int | None = Field(default=None, ge=0, le=1_000_000)
    y: int | None = Field(default=None, ge=0, le=1_000_000)
    text: str | None = Field(default=None, max_length=MAX_TEXT_CHARS)
    direction: Literal["up", "down", "left", "right"] | None = None
    goal_status: Literal["complete", "infeasible"] | None = None
    app_name: str | None = Field(default=None, max_length=200)
    keycode: str | None = Field(default=None, pattern=r"^KEYCODE_\w{1,40}$")
    clear_text: bool | None = None
    _box: Box | None = None
    """Of the element that a scroll is aimed at."""

    @field_validator("text", "app_name", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return printable(str(value)) if isinstance(value, str | int | float) else value

    @field_validator("x", "y", mode="before")
    @classmethod
    def _whole_pixels(cls, value: Any) -> Any:
        return int(value) if isinstance(value, float) and 0 <= value < 1e9 else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        kind = self.action_type
        if kind not in _NEEDS:
            raise ValueError(f"There is no action_type {kind[:40]!r}. {suggest(kind[:40], _NEEDS)}")
        if (needed := _NEEDS[kind]) and not getattr(self, needed):
            raise ValueError(f"{kind} needs {needed!r}.")
        if (self.x is None) != (self.y is None) or (self.x is not None and self.index is not None):
            raise ValueError("Give either 'index', or both 'x' and 'y'.")
        if kind in TOUCHES and self.index is None and self.x is None:
            raise ValueError(f"{kind} needs 'index', or 'x' and 'y'.")
        return self

    @property
    def point(self) -> tuple[int, int] | None:
        return None if self.x is None or self.y is None else (self.x, self.y)

    def __str__(self) -> str:
        return self.model_dump_json(exclude_none=True)

    def aimed_at(self, screen: Screen) -> "Action":
        """The action with a point in place of its index, so that no device looks the index up in a changed tree."""
        if self.index is None:
            if self.point and not (self.point[0] < screen.width and self.point[1] < screen.height):
                raise Invalid(f"That point is off the screen, which is {screen.width} by {screen.height}.")
            return self
        if self.index >= len(screen.elements):
            count = len(screen.elements)
            known = f"Indices run from 0 to {count - 1}." if count else "Give 'x' and 'y'."
            raise Invalid(f"The screen has no element {self.index}. {known}")
        x, y = (element := screen.elements[self.index]).centre
        aimed = self.model_copy(update={"index": None, "x": x, "y": y})
        aimed._box = element.box if self.action_type == "scroll" else None
        return aimed

    def drag(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Where the finger of a scroll or swipe lands and lifts, as in AndroidWorld.

        A scroll goes from the middle of its element, or of the screen, to the edge, and reveals what lies in its
        direction. A swipe crosses the screen. Up and down name the finger's way, but left and right where it lands.
        """
        x, y, direction = width // 2, height // 2, self.direction or "down"
        if self.action_type == "swipe":
            across = {"down": (x, 0, x, height), "up": (x, height, x, 0), "left": (0, y, width, y)}
            return across.get(direction, (width, y, 0, y))
        (x, y), (left, top, right, bottom) = self.point or (x, y), self._box or (0, 0, width, height)
        return x, y, *{"down": (x, top), "up": (x, bottom), "right": (left, y), "left": (right, y)}[direction]


def parse(reply: str) -> Action:
    """The first object after `Action:`, or without that marker the reply's last. JSON, or a Python literal."""
    text = strip_reasoning(reply)
    marker = _MARKERS[0].search(text) or _MARKERS[1].search(text)
    groups = list(_brace_groups(text[marker.end() :] if marker else text))
    if not groups:
        raise Invalid('The reply holds no action. End it with a line like Action: {"action_type":"wait"}')
    return checked(_literal(groups[0 if marker else -1]))


def checked(fields: Any) -> Action:
    try:
        return Action.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        raise Invalid(f"{str(problem['loc'][0])[:40]!r}: {message}." if problem["loc"] else message) from None


def _brace_groups(text: str) -> Iterator[str]:
    depth, start, quote = 0, 0, ""
    for found in _MARKS.finditer(text):
        mark = found[0]
        if quote:
            quote = "" if mark == quote else quote
        elif mark == "{":
            start, depth = start if depth else found.start(), depth + 1
        elif depth and mark in ("'", '"'):
            quote = mark
        elif depth and mark == "}":
            depth -= 1
            if not depth:
                yield text[start : found.end()]


def _literal(source: str) -> Any:
    if len(source) > MAX_ACTION_CHARS:
        raise Invalid(f"The action is longer than the limit of {MAX_ACTION_CHARS} characters.")
    try:
        return json.loads(source, strict=False)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise Invalid("The action is not valid JSON.") from None


def reply_of(action_type: str, **fields: object) -> str:
    return "Action: " + json.dumps({"action_type": action_type, **fields}, separators=(",", ":"), ensure_ascii=False)


_SHORT_FORMS: dict[str, tuple[str, dict[str, object]]] = {
    r"(?:click|tap) (?P<index>\d+)": ("click", {}),
    r"(?:click|tap) (?P<x>\d+) (?P<y>\d+)": ("click", {}),
    r"hold (?P<index>\d+)": ("long_press", {}),
    r"type (?P<index>\d+) (?P<text>.+)": ("input_text", {}),
    r"replace (?P<index>\d+) (?P<text>.+)": ("input_text", {"clear_text": True}),
    r"scroll (?P<direction>\w+)": ("scroll", {}),
    r"open (?P<app_name>.+)": ("open_app", {}),
    r"answer (?P<text>.+)": ("answer", {}),
    r"enter": ("keyboard_enter", {}),
    r"back": ("navigate_back", {}),
    r"home": ("navigate_home", {}),
    r"wait": ("wait", {}),
    r"done": ("status", {"goal_status": "complete"}),
    r"give up": ("status", {"goal_status": "infeasible"}),
}


def spell_out(typed: str) -> str:
    for pattern, (action_type, fields) in _SHORT_FORMS.items():
        if found := re.fullmatch(pattern, typed.strip(), re.IGNORECASE):
            return reply_of(action_type, **found.groupdict(), **fields)
    return typed
