"""Several changes, or something found in one app and used in another."""

from drillyard.worlds.android.generator import medium, words
from drillyard.worlds.android.generator.draft import Draft


def share_number(d: Draft) -> None:
    whose, to = d.rng.sample(d.names("contacts"), 2)
    number = d.data[f"contacts/{whose}"]["Phone"]
    d.ask(f"Text {whose}'s phone number to {to}. Send the digits and nothing else.")
    d.open("Contacts", whose)
    d.read(number, "Phone")
    medium.text_contact(d, to, number)


def share_note(d: Draft) -> None:
    title, to = d.pick("notes"), d.pick("contacts")
    text = d.data[f"notes/{title}"]["Text"]
    d.ask(f"Send {to} the exact text of my {title} note.", f"Text {to} what the note {title} says, word for word.")
    d.open("Notes", title)
    d.read(text)
    medium.text_contact(d, to, text)


def _told(d: Draft, text: str) -> str:
    """Has a contact send this text and the solver read it. Returns the contact's name."""
    sender = d.pick("messages")
    d.receive(sender, text)
    d.open("Messages", sender)
    d.read(text)
    return sender


def contact_from_message(d: Draft) -> None:
    name, number = d.person(), d.fresh(words.NUMBERS)
    sender = _told(d, f"You can reach {name} on {number}")
    d.ask(f"{sender} texted me someone's name and number. Add that person to my contacts.")
    medium.save_contact(d, name, number)


def number_from_message(d: Draft) -> None:
    number = d.fresh(words.NUMBERS)
    sender = _told(d, f"From next week my number is {number}")
    d.ask(f"{sender} texted me a new number. Put it in their contact, in place of the old one.")
    medium.change_contact(d, sender, "Phone", number)


def alarm_from_message(d: Draft) -> None:
    time, label = d.fresh(words.TIMES), d.fresh(words.LABELS)
    sender = _told(d, f"It has been moved, so we start at {time}")
    d.ask(f'Set an alarm labelled "{label}" for the time in the last message from {sender}.')
    medium.save_alarm(d, time, label)


def note_file_size(d: Draft) -> None:
    (folder, name), title = d.pick_file(), d.fresh(words.TITLES)
    size = d.data[f"files/{folder}/{name}"]["Size"]
    d.ask(f'Make a note titled "{title}" whose text is the size of {name} in {folder}, exactly as Files shows it.')
    d.open("Files", folder)
    d.read(size, name)
    medium.save_note(d, title, size)


def delete_listed_files(d: Draft) -> None:
    folder, title = d.pick_file()[0], d.fresh(words.TITLES)
    names = sorted(d.rng.sample(d.names(f"files/{folder}"), 2))
    d.data[f"notes/{title}"] = {"Text": f"Clear out of {folder}: {' and '.join(names)}"}
    d.ask(f"Delete the files that my {title} note lists. Keep the note.")
    d.open("Notes", title)
    d.read(" and ".join(names))
    d.open("Files", folder)
    for name in names:
        d.expect_gone(f"files/{folder}/{name}")
        d.tap(name, "Delete", "Delete")


def silence_alarms(d: Draft) -> None:
    d.add_alarms(d.rng.randint(2, 9))
    d.data[f"alarms/{d.pick('alarms')}"]["Enabled"] = "on"
    d.ask("Turn off every alarm, but delete none.", "Switch off all the alarms that are on.")
    d.open("Clock")
    for time in d.names("alarms"):
        if d.data[f"alarms/{time}"]["Enabled"] == "on":
            d.expect(f"alarms/{time}", {"Enabled": "off"})
            d.tap(time)


def bedtime(d: Draft) -> None:
    time = d.fresh(words.TIMES[:16])
    d.data["settings/Sound"]["Mode"], d.data["settings/Display"]["Dark theme"] = "Ring", "off"
    d.ask(f'Set the sound to Silent, turn on the dark theme, and add an alarm for {time} labelled "Wake up".')
    d.expect("settings/Sound", {"Mode": "Silent"})
    d.expect("settings/Display", {"Dark theme": "on"})
    d.open("Settings", "Sound", "Silent")
    d.back()
    d.tap("Display", "Dark theme")
    medium.save_alarm(d, time, "Wake up")


TEMPLATES = (
    *(share_number, share_note, contact_from_message, number_from_message, alarm_from_message, note_file_size),
    *(delete_listed_files, silence_alarms, bedtime),
)
