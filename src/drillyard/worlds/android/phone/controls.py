"""The controls and dialogs that apps share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from drillyard.worlds.android.phone.layout import Page, Style, Widget
from drillyard.worlds.android.phone.system import Phone, View

Reaction = Callable[[], object]


def link(
    phone: Phone, text: str, view: View, detail: str = "", *, style: Style = "row", form: Mapping[str, str] = {}
) -> Widget:
    return Widget(style, text, detail, lambda: phone.push(view, form))


def switch(phone: Phone, text: str, key: str, name: str, detail: str = "") -> Widget:
    on = phone.data[key].get(name) == "on"
    return Widget("switch", text, detail, lambda: phone.update(key, name, "off" if on else "on"), checked=on)


def menu(title: str, choices: Mapping[str, Reaction], chosen: str | None = None) -> View:
    """A dialog that closes when one of its rows is tapped. With `chosen` they are radio buttons."""

    def view(phone: Phone) -> Page:
        def choose(text: str) -> None:
            phone.pop()
            choices[text]()

        style: Style = "row" if chosen is None else "radio"
        rows = [
            Widget(style, text, tap=partial(choose, text), checked=None if chosen is None else text == chosen)
            for text in choices
        ]
        return Page(title, rows, [Widget("button", "Cancel", tap=phone.pop)], kind="dialog")

    return view


def confirm_delete(name: str, key: str, *, closes: int = 0) -> View:
    """`closes` counts the pages under the dialog that show the record, and must go with it."""

    def view(phone: Phone) -> Page:
        def delete() -> None:
            del phone.data[key]
            phone.pop(1 + closes)

        buttons = [Widget("button", "Cancel", tap=phone.pop), Widget("button", "Delete", tap=delete)]
        return Page("Delete?", [Widget("label", name, "This cannot be undone.")], buttons, kind="dialog")

    return view


def editor(
    title: str,
    folder: str,
    labels: Sequence[str],
    old: str | None = None,
    *,
    blank: Mapping[str, str] = {},
    tidy: Callable[[str], str] = str,
    closes: int = 0,
    dialog: bool = False,
) -> View:
    """A form for a record, new unless `old` names it. The first label is its name; `tidy` gives "" for a bad one."""

    def view(phone: Phone) -> Page:
        def save() -> None:
            name = tidy(phone.typed(labels[0]))
            if not name:
                phone.toast = f"Enter a valid {labels[0].lower()}"
            elif name != old and f"{folder}/{name}" in phone.data:
                phone.toast = f"{name} already exists"
            else:
                record = blank if old is None else phone.data.pop(f"{folder}/{old}")
                phone.data[f"{folder}/{name}"] = {**record, **{label: phone.typed(label) for label in labels[1:]}}
                phone.pop(1 + closes)

        buttons = [Widget("button", "Cancel", tap=phone.pop), Widget("button", "Save", tap=save)]
        return Page(title, [phone.field(label) for label in labels], buttons, kind="dialog" if dialog else "app")

    return view
