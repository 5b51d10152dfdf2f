"""The phone's operating system: stored data, a back stack, focus, and what fingers and keys do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from drillyard.worlds.android.phone.layout import ROWS, TOAST, Page, Widget, dialog_box, place
from drillyard.worlds.android.spec import Data, Record

View = Callable[["Phone"], Page]
"""Builds a page from the phone's present state."""
_MAX_FIELD_CHARS = 2000


@dataclass
class Frame:
    view: View
    form: dict[str, str] = field(default_factory=dict)
    """The text in the page's fields. It is lost unless a button saves it."""
    focus: str | None = None
    first_row: int = 0


class Phone:
    def __init__(self, data: Data, apps: Mapping[str, View]) -> None:
        self.data = dict(data)
        """Records are replaced and never edited, so the task's own copy stays as it was."""
        self.apps = apps
        self.stack = [Frame(_launcher)]
        self._app = ""
        self.toast = ""
        self._shown: tuple[Page, list[Widget]] | None = None

    # What apps call.

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    def under(self, folder: str) -> list[tuple[str, Record]]:
        """The records whose keys begin with `folder/`, by the rest of the key."""
        prefix = folder + "/"
        return sorted([(key[len(prefix) :], record) for key, record in self.data.items() if key.startswith(prefix)])

    def update(self, key: str, name: str, value: str) -> None:
        self.data[key] = {**self.data.get(key, {}), name: value}

    def push(self, view: View, form: Mapping[str, str] = {}) -> None:
        self.stack.append(Frame(view, dict(form)))

    def pop(self, count: int = 1) -> None:
        del self.stack[max(1, len(self.stack) - count) :]

    def field(self, label: str) -> Widget:
        frame = self.frame

        def focus() -> None:
            frame.focus = label

        return Widget("field", label, frame.form.get(label, ""), focus, focused=frame.focus == label)

    def typed(self, label: str) -> str:
        return self.frame.form.get(label, "").strip()

    # What is on the screen.

    @property
    def app(self) -> str:
        return self._app if len(self.stack) > 1 else "Home"

    def shown(self) -> tuple[Page, list[Widget]]:
        if self._shown is None:
            frame = self.frame
            page = frame.view(self)
            frame.first_row = max(0, min(frame.first_row, len(page.rows) - ROWS))
            toast = [Widget("toast", self.toast, box=TOAST)] if self.toast else []
            self._shown = page, place(page, frame.first_row) + toast
        return self._shown

    def behind_dialogs(self) -> "Phone":
        """A phone that shows the page which the open dialogs cover."""
        other = Phone(self.data, self.apps)
        other.stack, other._app = list(self.stack), self._app
        while other.shown()[0].kind == "dialog":
            other.back()
        return other

    # What a user does.

    def touch(self, x: int, y: int, *, long: bool = False) -> None:
        page, widgets = self._input()
        for widget in reversed(widgets):
            left, top, right, bottom = widget.box
            if left <= x < right and top <= y < bottom and (react := (widget.hold if long else None) or widget.tap):
                react()
                return
        left, top, right, bottom = dialog_box(page) if page.kind == "dialog" else (0, 0, 0, 0)
        outside_dialog = page.kind == "dialog" and not (left <= x < right and top <= y < bottom)
        on_back_arrow = page.kind == "app" and len(self.stack) > 2 and x < 56 and 32 <= y < 88
        if outside_dialog or on_back_arrow:
            self.pop()

    def tap_text(self, text: str) -> bool:
        """Tap a row wherever the list is scrolled to, as a task's set-up does."""
        page, _ = self._input()
        for widget in (*page.rows, *page.buttons, *page.footer):
            if widget.text == text and widget.tap:
                widget.tap()
                return True
        return False

    def write(self, text: str, *, clear: bool = False) -> None:
        self._input()
        if focus := self.frame.focus:
            before = "" if clear else self.frame.form.get(focus, "")
            self.frame.form[focus] = (before + text.replace("\n", " ").replace("\t", " "))[:_MAX_FIELD_CHARS]

    def enter(self) -> None:
        """Moves to the next field, if there is one."""
        labels = [widget.text for widget in self._input()[1] if widget.style == "field"]
        if self.frame.focus in labels[:-1]:
            self.frame.focus = labels[labels.index(self.frame.focus) + 1]

    def drag(self, x: int, y: int, end_x: int, end_y: int) -> None:
        self._input()
        if abs(end_y - y) > abs(end_x - x):
            self.frame.first_row += ROWS - 2 if end_y < y else 2 - ROWS

    def back(self) -> None:
        self._input()
        self.pop()

    def home(self) -> None:
        self._input()
        self.pop(len(self.stack))

    def open(self, app: str) -> None:
        self.home()
        self._app = app
        self.push(self.apps[app])

    def _input(self) -> tuple[Page, list[Widget]]:
        """What was on the screen when an input arrived. It is built anew afterwards."""
        shown = self.shown()
        self._shown, self.toast = None, ""
        return shown


def _launcher(phone: Phone) -> Page:
    def icon(app: str) -> Widget:
        return Widget("icon", app, tap=lambda: phone.open(app))

    return Page("Home", [icon(app) for app in phone.apps], kind="launcher")
