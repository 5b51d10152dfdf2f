"""Settings. Each of its pages is one record, such as `settings/Network`."""

from functools import partial

from drillyard.worlds.android.phone.controls import link, menu, switch
from drillyard.worlds.android.phone.layout import Page, Widget
from drillyard.worlds.android.phone.system import Phone
from drillyard.worlds.android.spec import Data

SWITCHES = {
    "Network": ("Wi-Fi", "Bluetooth", "Airplane mode"),
    "Display": ("Dark theme", "Auto-rotate"),
    "Privacy": ("Location", "Camera access", "Microphone access"),
}
DISPLAY_CHOICES = {
    "Brightness": ("Low", "Medium", "High"),
    "Screen timeout": ("15 seconds", "30 seconds", "1 minute", "5 minutes", "10 minutes"),
    "Font size": ("Small", "Default", "Large"),
}
SOUND_MODES = ("Ring", "Vibrate", "Silent")
FACTORY: Data = {f"settings/{page}": dict.fromkeys(names, "off") for page, names in SWITCHES.items()} | {
    "settings/Sound": {"Mode": "Ring"},
    "settings/About phone": {"Device name": "Phone", "Model": "DY-1", "Build number": "1.0"},
}
FACTORY["settings/Display"] |= {name: choices[1] for name, choices in DISPLAY_CHOICES.items()}


def settings(phone: Phone) -> Page:
    rows = [link(phone, page, partial(_switches, page), ", ".join(names)) for page, names in SWITCHES.items()]
    rows.append(link(phone, "Sound", _sound, "Ring, vibrate or silent"))
    return Page("Settings", [*rows, link(phone, "About phone", _about, "Device name, model, build number")])


def _switches(page: str, phone: Phone) -> Page:
    key = f"settings/{page}"
    rows = [switch(phone, name, key, name) for name in SWITCHES[page]]
    for name, choices in DISPLAY_CHOICES.items() if page == "Display" else ():
        chosen = phone.data[key][name]
        dialog = menu(name, {choice: partial(phone.update, key, name, choice) for choice in choices}, chosen)
        rows.append(link(phone, name, dialog, chosen))
    return Page(page, rows)


def _sound(phone: Phone) -> Page:
    chosen, choose = phone.data["settings/Sound"]["Mode"], partial(phone.update, "settings/Sound", "Mode")
    return Page("Sound", [Widget("radio", m, tap=partial(choose, m), checked=m == chosen) for m in SOUND_MODES])


def _about(phone: Phone) -> Page:
    about = phone.data["settings/About phone"]
    rename = link(phone, "Device name", _rename, about["Device name"], form={"Name": about["Device name"]})
    return Page("About phone", [rename, *(Widget("label", name, about[name]) for name in ("Model", "Build number"))])


def _rename(phone: Phone) -> Page:
    def save() -> None:
        if name := phone.typed("Name"):
            phone.update("settings/About phone", "Device name", name)
            phone.pop()
        else:
            phone.toast = "Enter a valid name"

    buttons = [Widget("button", "Cancel", tap=phone.pop), Widget("button", "Save", tap=save)]
    return Page("Device name", [phone.field("Name")], buttons, kind="dialog")
