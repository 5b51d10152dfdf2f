"""One action on the screen that the task starts on, and then the claim of success."""

from drillyard.worlds.android.generator.draft import OTHER, Draft
from drillyard.worlds.android.phone.apps import APPS, CONTACT_SWITCHES
from drillyard.worlds.android.phone.settings_app import SOUND_MODES, SWITCHES


def open_app(d: Draft) -> None:
    d.ends_in = app = d.rng.choice(list(APPS))
    d.ask(f"Open {app}.", f"Launch the {app} app.", f"Go to {app}.")
    d.open(app)


def flip(d: Draft, page: str) -> None:
    name = d.rng.choice(SWITCHES[page])
    state = OTHER[d.data[f"settings/{page}"][name]]
    d.ask(f"Turn {state} {name}.", f"Switch {name} {state}.", f"{'Enable' if state == 'on' else 'Disable'} {name}.")
    d.expect(f"settings/{page}", {name: state})
    d.tap(name)


def network_switch(d: Draft) -> None:
    d.start = ["Settings", "Network"]
    flip(d, "Network")


def sound_mode(d: Draft) -> None:
    mode = d.rng.choice([mode for mode in SOUND_MODES if mode != d.data["settings/Sound"]["Mode"]])
    d.start = ["Settings", "Sound"]
    d.ask(f"Set the sound to {mode}.", f"Put the phone on {mode}.", f"Choose {mode} mode.")
    d.expect("settings/Sound", {"Mode": mode})
    d.tap(mode)


def alarm_switch(d: Draft) -> None:
    d.add_alarms(1)
    time = d.pick("alarms")
    label, state = d.data[f"alarms/{time}"]["Label"], OTHER[d.data[f"alarms/{time}"]["Enabled"]]
    d.start = ["Clock"]
    d.ask(f"Turn {state} the {label} alarm.", f"Switch the {label} alarm {state}.")
    d.expect(f"alarms/{time}", {"Enabled": state})
    d.tap(time)


def favourite_shown(d: Draft) -> None:
    """The goal names one of the contact's three switches, so that no fixed tap solves the template."""
    name = d.pick("contacts")
    goals = {
        "Blocked": (f"Block {name}.", f"Put {name} on my blocked list."),
        "Muted": (f"Mute {name}.", f"I want {name} muted."),
        "Favourite": (f"Make {name} a favourite.", f"Add {name} to my favourites."),
    }
    wanted = d.rng.choice(list(goals))
    d.data[f"contacts/{name}"] |= dict.fromkeys(CONTACT_SWITCHES, "off") | {"Email": ""}
    d.start = ["Contacts", name]
    d.ask(*goals[wanted])
    d.expect(f"contacts/{name}", {wanted: "on"})
    d.tap(wanted)


TEMPLATES = (open_app, network_switch, sound_mode, alarm_switch, favourite_shown)
