"""What any device shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in the device's pixels."""
Role = Literal["text", "button", "switch", "field", "list"]
_ROLES: dict[str, Role] = {"is_checkable": "switch", "is_scrollable": "list", "is_clickable": "button"}


class Element(NamedTuple):
    role: Role
    text: str
    box: Box
    detail: str = ""
    """A second line, or what a field holds."""
    checked: bool | None = None
    focused: bool = False

    @property
    def centre(self) -> tuple[int, int]:
        left, top, right, bottom = self.box
        return (left + right) // 2, (top + bottom) // 2


@dataclass(frozen=True)
class Screen:
    width: int
    height: int
    elements: Sequence[Element] = ()
    title: str = ""
    png: bytes | None = None


def element_of(node: Mapping[str, Any], width: int, height: int) -> Element | None:
    """Reads android_world's UIElement. Returns None if it is off the screen, or has nothing to read or do."""
    if len(node.get("box") or ()) != 4:
        return None
    left, top, right, bottom = map(int, node["box"])
    box = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if box[0] >= box[2] or box[1] >= box[3] or node.get("is_visible") is False:
        return None
    text, description = node.get("text") or "", node.get("content_description") or ""
    name, focused = (node.get("resource_name") or "").rpartition("/")[2], bool(node.get("is_focused"))
    if node.get("is_editable"):
        return Element("field", description or node.get("hint_text") or name, box, text, focused=focused)
    role = next((role for flag, role in _ROLES.items() if node.get(flag)), None)
    if not (role or text or description):
        return None
    checked = bool(node.get("is_checked")) if role == "switch" else None
    detail = description if text and description != text else ""
    return Element(role or "text", text or description or name, box, detail, checked, focused)
