"""An action as calls of Android's `input` program. They are lists of words, to be quoted before any shell sees them."""

import re

from drillyard.worlds.android.actions import Action, Invalid

_KEYS = {"keyboard_enter": "KEYCODE_ENTER", "navigate_back": "KEYCODE_BACK", "navigate_home": "KEYCODE_HOME"}
_ENTER = ["input", "keyevent", "KEYCODE_ENTER"]
_CLEAR = [["input", "keycombination", "KEYCODE_CTRL_LEFT", "KEYCODE_A"], ["input", "keyevent", "KEYCODE_DEL"]]


def inputs_of(action: Action, size: tuple[int, int], settle_s: float) -> list[list[str]]:
    """The `input` calls for an action. `status`, `answer` and `open_app` are not handled here."""
    kind, point = action.action_type, [str(action.x), str(action.y)]
    tap, pause = ["input", "tap", *point], ["sleep", f"{settle_s:g}"]
    if kind in _KEYS:
        return [["input", "keyevent", _KEYS[kind]]]
    if kind in ("click", "double_tap"):
        return [tap] if kind == "click" else [tap, tap]
    if kind == "long_press":
        return [["input", "swipe", *point, *point, "1000"]]
    if kind in ("scroll", "swipe"):
        return [["input", "swipe", *map(str, action.drag(*size)), *(["500"] if kind == "swipe" else [])]]
    if kind == "input_text":
        focus = [tap, pause] if action.point else []
        return [*focus, *([*_CLEAR, pause] if action.clear_text else ()), *_typing(action.text or "")]
    return [pause]


def _typing(text: str) -> list[list[str]]:
    """Each line ends with Enter. `input text` reads %s as a space, so a literal one is typed in two parts."""
    if not text.isascii():
        raise Invalid("This device can type ASCII characters only.")
    calls = []
    for line in text.replace("\t", " ").split("\n"):
        calls += [["input", "text", part.replace(" ", "%s")] for part in re.split(r"(?<=%)(?=s)", line) if part]
        calls.append(_ENTER)
    if len(calls) > 40:
        raise Invalid("That is too many lines for one action. Type it in parts.")
    return calls
