"""What a page is made of, and where each part goes. Touches, the element list and the picture all follow from this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from drillyard.worlds.android.screen import Box, Element, Role

WIDTH, HEIGHT = 360, 800
TOP, BOTTOM, ROW = 96, 704, 64
ROWS = (BOTTOM - TOP) // ROW
"""How many fit on a page."""

Style = Literal[
    "icon", "row", "label", "switch", "radio", "field", "button", "fab", "received", "sent", "toast", "list"
]
_ROLES: dict[Style, Role] = {
    **dict.fromkeys(("icon", "row", "button", "fab"), "button"),
    **dict.fromkeys(("label", "received", "sent", "toast"), "text"),
    **dict.fromkeys(("switch", "radio"), "switch"),
    "field": "field",
    "list": "list",
}


@dataclass(slots=True)
class Widget:
    style: Style
    text: str
    detail: str = ""
    tap: Callable[[], object] | None = None
    hold: Callable[[], object] | None = None
    checked: bool | None = None
    focused: bool = False
    box: Box = (0, 0, 0, 0)

    @property
    def element(self) -> Element:
        return Element(_ROLES[self.style], self.text, self.box, self.detail, self.checked, self.focused)


@dataclass(slots=True)
class Page:
    title: str
    rows: Sequence[Widget]
    buttons: Sequence[Widget] = ()
    """Side by side, below the rows."""
    footer: Sequence[Widget] = ()
    """One floating button, or a field and the button beside it."""
    kind: Literal["app", "dialog", "launcher"] = "app"


def dialog_box(page: Page) -> Box:
    height = 76 + 56 * (len(page.rows) + bool(page.buttons))
    return 28, (HEIGHT - height) // 2, WIDTH - 28, (HEIGHT + height) // 2


def place(page: Page, first_row: int) -> list[Widget]:
    """The widgets in view, each with its box. Later ones lie on top."""
    if page.kind == "launcher":
        for number, icon in enumerate(page.rows):
            left, top = 24 + number % 3 * 104, 440 + number // 3 * 112
            icon.box = left, top, left + 104, top + 100
        return list(page.rows)
    left, top, right, height = 0, TOP, WIDTH, ROW
    if page.kind == "dialog":
        left, top, right, _ = dialog_box(page)
        top, height = top + 64, 56
    placed = list(page.rows[first_row : first_row + ROWS])
    for row in placed:
        row.box, top = (left, top, right, top + height), top + height
    for number, button in enumerate(page.buttons):
        width = (right - left - 24) // len(page.buttons)
        button.box = left + 12 + number * width, top + 4, left + 12 + (number + 1) * width, top + 56
    for widget in page.footer:
        widget.box = _FOOTER[widget.style]
    placed += [*page.buttons, *page.footer]
    if sides := ["above"] * (first_row > 0) + ["below"] * (first_row + ROWS < len(page.rows)):
        placed.append(Widget("list", f"More {' and '.join(sides)}", box=(0, TOP, WIDTH, TOP + ROWS * ROW)))
    return placed


_FOOTER: dict[Style, Box] = {"fab": (184, 704, 344, 760), "field": (0, 700, 276, 764), "button": (264, 706, 352, 760)}
TOAST: Box = (30, 640, 330, 684)
