"""The actions as functions. A function's name is an `action_type`, and its arguments are that action's fields."""

from functools import cache
from typing import Any

from drillyard.core.records import Tool
from drillyard.core.tools import function

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}


@cache
def tools_for(observation: str) -> tuple[Tool, ...]:
    place: dict[str, Any] = {"x": _NUMBER, "y": _NUMBER} if observation == "screenshot" else {"index": _NUMBER}
    direction = {**_TEXT, "enum": ["up", "down", "left", "right"]}
    typing = "Tap a field, type and press Enter. clear_text replaces what the field holds."
    return (
        function("click", "Tap the screen.", [*place], **place),
        function("long_press", "Touch and hold, which often opens a menu.", [*place], **place),
        function("input_text", typing, ["text"], text=_TEXT, **place, clear_text={"type": "boolean"}),
        function("keyboard_enter", "Press Enter."),
        function("scroll", "Scrolling down shows what is below.", ["direction"], direction=direction),
        function("open_app", "Open an app by its name.", ["app_name"], app_name=_TEXT),
        function("navigate_back", "Press Back."),
        function("navigate_home", "Go to the home screen."),
        function("wait", "Wait for the screen to change."),
        function("answer", "Answer the question with the value alone. Then end the task.", ["text"], text=_TEXT),
        function("status", "End the task.", ["goal_status"], goal_status={**_TEXT, "enum": ["complete", "infeasible"]}),
    )
