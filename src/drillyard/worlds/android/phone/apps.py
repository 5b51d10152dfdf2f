"""Contacts, Messages, Files, Notes and Clock. An app is a function from the phone's state to its first page."""

import re
from functools import partial

from drillyard.worlds.android.phone.controls import Reaction, confirm_delete, editor, link, menu, switch
from drillyard.worlds.android.phone.layout import Page, Widget
from drillyard.worlds.android.phone.settings_app import settings
from drillyard.worlds.android.phone.system import Phone, View
from drillyard.worlds.android.spec import Record

FOLDERS = ("Documents", "Downloads", "Music", "Pictures")
CONTACT_SWITCHES = ("Favourite", "Blocked", "Muted")
"""A contact's page has the later ones only if its record does."""
_CONTACT = ("Name", "Phone", "Email")
_NOTE = ("Title", "Text")
_ALARM = ("Time", "Label")
_PREVIEW_CHARS = 18


def contacts(phone: Phone) -> Page:
    sought = phone.typed("Search").casefold()
    rows = [
        link(phone, name, partial(_contact, name), "Favourite" if record.get("Favourite") == "on" else "")
        for name, record in phone.under("contacts")
        if sought in name.casefold()
    ]
    new = editor("New contact", "contacts", _CONTACT, blank={"Favourite": "off"})
    return Page("Contacts", [phone.field("Search"), *rows], footer=[link(phone, "Add contact", new, style="fab")])


def _contact(name: str, phone: Phone) -> Page:
    key = f"contacts/{name}"
    record = phone.data[key]
    edit = editor("Edit contact", "contacts", _CONTACT, name, closes=1)
    switches = [switch(phone, text, key, text) for text in CONTACT_SWITCHES if text == "Favourite" or text in record]
    details = [Widget("label", label, record[label]) for label in _CONTACT[1:] if record.get(label)]
    buttons = [
        Widget("button", "Message", tap=partial(_open_thread, phone, name)),
        link(phone, "Edit", edit, style="button", form={"Name": name, **record}),
        link(phone, "Delete", confirm_delete(name, key, closes=1), style="button"),
    ]
    return Page(name, [*switches, *details], buttons)


def with_message(thread: Record, direction: str, text: str) -> Record:
    """A thread's entries are named `001 received`, `002 sent` and so on."""
    return {**thread, f"{len(thread) + 1:03} {direction}": text}


def messages(phone: Phone) -> Page:
    def row(who: str, thread: Record) -> Widget:
        last = _preview(thread[max(thread)]) if thread else ""
        delete = partial(phone.push, confirm_delete(f"Conversation with {who}", f"messages/{who}"))
        hold = partial(phone.push, menu(who, {"Delete": delete}))
        return Widget("row", who, last, partial(_open_thread, phone, who), hold)

    rows = [row(who, thread) for who, thread in phone.under("messages")]
    return Page("Messages", rows, footer=[link(phone, "New message", _compose, style="fab")])


def _open_thread(phone: Phone, who: str) -> None:
    phone.push(partial(_thread, who))
    phone.frame.first_row = len(phone.data.get(f"messages/{who}", {}))


def _thread(who: str, phone: Phone) -> Page:
    def send() -> None:
        if _send(phone, who):
            phone.frame.form.clear()
            phone.frame.first_row = len(phone.data[f"messages/{who}"])

    bubbles = [
        Widget("sent", text, "sent") if entry.endswith("sent") else Widget("received", text, "received")
        for entry, text in sorted(phone.data.get(f"messages/{who}", {}).items())
    ]
    return Page(who, bubbles, footer=[phone.field("Message"), Widget("button", "Send", tap=send)])


def _compose(phone: Phone) -> Page:
    def send() -> None:
        if not (who := _recipient(phone, phone.typed("To"))):
            phone.toast = "Enter a contact's name or a number"
        elif _send(phone, who):
            phone.pop()
            _open_thread(phone, who)

    return Page("New message", [phone.field("To"), phone.field("Message")], [Widget("button", "Send", tap=send)])


def _recipient(phone: Phone, typed: str) -> str | None:
    number = re.sub(r"[ ()-]", "", typed)
    for name, record in phone.under("contacts"):
        if typed.casefold() == name.casefold() or (number and number == record.get("Phone")):
            return name
    return number if re.fullmatch(r"\+?[0-9]{3,15}", number) else None


def _send(phone: Phone, who: str) -> bool:
    if text := phone.typed("Message"):
        phone.data[f"messages/{who}"] = with_message(phone.data.get(f"messages/{who}", {}), "sent", text)
    else:
        phone.toast = "The message is empty"
    return bool(text)


def files(phone: Phone) -> Page:
    return Page("Files", [link(phone, folder, partial(_folder, folder)) for folder in FOLDERS])


def _folder(folder: str, phone: Phone) -> Page:
    def row(name: str, record: Record) -> Widget:
        return Widget("row", name, record.get("Size", ""), lambda: phone.push(_file_menu(phone, folder, name)))

    return Page(folder, [row(name, record) for name, record in phone.under(f"files/{folder}")])


def _file_menu(phone: Phone, folder: str, name: str) -> View:
    key = f"files/{folder}/{name}"

    def put(target: str, keep: bool) -> None:
        if f"files/{target}/{name}" in phone.data:
            phone.toast = f"{target} already has {name}"
        else:
            phone.data[f"files/{target}/{name}"] = phone.data[key] if keep else phone.data.pop(key)

    def destinations(title: str, keep: bool) -> View:
        return menu(title, {other: partial(put, other, keep) for other in FOLDERS if other != folder})

    rename = editor("Rename", f"files/{folder}", ("Name",), name, tidy=lambda n: "" if "/" in n else n, dialog=True)
    choices: dict[str, Reaction] = {
        "Rename": partial(phone.push, rename, {"Name": name}),
        "Move": partial(phone.push, destinations("Move to", False)),
        "Copy": partial(phone.push, destinations("Copy to", True)),
        "Delete": partial(phone.push, confirm_delete(name, key)),
    }
    return menu(name, choices)


def notes(phone: Phone) -> Page:
    rows = [link(phone, title, partial(_note, title), _preview(r.get("Text", ""))) for title, r in phone.under("notes")]
    return Page("Notes", rows, footer=[link(phone, "New note", editor("New note", "notes", _NOTE), style="fab")])


def _note(title: str, phone: Phone) -> Page:
    record = phone.data[f"notes/{title}"]
    edit = editor("Edit note", "notes", _NOTE, title, closes=1)
    buttons = [
        link(phone, "Edit", edit, style="button", form={"Title": title, **record}),
        link(phone, "Delete", confirm_delete(title, f"notes/{title}", closes=1), style="button"),
    ]
    return Page(title, [Widget("label", "Text", record.get("Text", ""))], buttons)


def clock(phone: Phone) -> Page:
    def row(time: str, record: Record) -> Widget:
        key = f"alarms/{time}"
        edit = editor("Edit alarm", "alarms", _ALARM, time, tidy=_time_of_day, dialog=True)
        choices: dict[str, Reaction] = {
            "Edit": partial(phone.push, edit, {"Time": time, **record}),
            "Delete": partial(phone.push, confirm_delete(f"Alarm at {time}", key)),
        }
        widget = switch(phone, time, key, "Enabled", record.get("Label", ""))
        widget.hold = partial(phone.push, menu(time, choices))
        return widget

    new = editor("New alarm", "alarms", _ALARM, blank={"Enabled": "on"}, tidy=_time_of_day, dialog=True)
    rows = [row(time, record) for time, record in phone.under("alarms")]
    return Page("Clock", rows, footer=[link(phone, "Add alarm", new, style="fab")])


def _time_of_day(text: str) -> str:
    found = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text)
    return f"{int(found[1]):02}:{found[2]}" if found else ""


def _preview(text: str) -> str:
    return text if len(text) <= _PREVIEW_CHARS else text[:_PREVIEW_CHARS].rstrip() + "..."


APPS: dict[str, View] = {
    "Settings": settings,
    "Contacts": contacts,
    "Messages": messages,
    "Files": files,
    "Notes": notes,
    "Clock": clock,
}
