"""One change in one app, starting from the home screen."""

from drillyard.worlds.android.generator import words
from drillyard.worlds.android.generator.draft import Draft
from drillyard.worlds.android.generator.easy import flip
from drillyard.worlds.android.phone.apps import FOLDERS
from drillyard.worlds.android.phone.settings_app import DISPLAY_CHOICES


def privacy_switch(d: Draft) -> None:
    d.open("Settings", "Privacy")
    flip(d, "Privacy")


def display_choice(d: Draft) -> None:
    name = d.rng.choice(list(DISPLAY_CHOICES))
    value = d.rng.choice([choice for choice in DISPLAY_CHOICES[name] if choice != d.data["settings/Display"][name]])
    d.ask(f"Set the {name.lower()} to {value}.", f"Change the display's {name.lower()} to {value}.")
    d.expect("settings/Display", {name: value})
    d.open("Settings", "Display", name, value)


def rename_device(d: Draft) -> None:
    name = f"{d.fresh(words.FIRST_NAMES)}'s phone"
    d.ask(f'Change the device name to "{name}".', f'This device should be called "{name}".')
    d.expect("settings/About phone", {"Device name": name})
    d.open("Settings", "About phone", "Device name")
    d.fill({"Name": name}, "Save")


def save_contact(d: Draft, name: str, number: str) -> None:
    d.expect(f"contacts/{name}", {"Phone": number, "Email": "", "Favourite": "off"})
    d.open("Contacts", "Add contact")
    d.fill({"Name": name, "Phone": number}, "Save")


def add_contact(d: Draft) -> None:
    name, number = d.person(), d.fresh(words.NUMBERS)
    d.ask(f"Add a contact for {name} with the number {number}.", f"Save {number} in my contacts as {name}.")
    save_contact(d, name, number)


def change_contact(d: Draft, name: str, field: str, value: str) -> None:
    d.expect(f"contacts/{name}", {field: value})
    d.open("Contacts", name, "Edit")
    d.fill({field: value}, "Save")


def edit_number(d: Draft) -> None:
    name, number = d.pick("contacts"), d.fresh(words.NUMBERS)
    d.ask(f"Change {name}'s number to {number}.", f"{name} has a new number, {number}. Update the contact.")
    change_contact(d, name, "Phone", number)


def edit_email(d: Draft) -> None:
    name = d.pick("contacts")
    email = d.email(name).replace(".com", ".org")
    d.ask(f'Change the email address of {name} to "{email}".', f'Put "{email}" as the email of the contact {name}.')
    change_contact(d, name, "Email", email)


def delete_contact(d: Draft) -> None:
    name = d.pick("contacts")
    d.ask(f"Delete the contact {name}.", f"Remove {name} from my contacts.")
    d.expect_gone(f"contacts/{name}")
    d.open("Contacts", name, "Delete", "Delete")


def text_contact(d: Draft, name: str, text: str) -> None:
    d.expect_sent(name, text)
    d.open("Messages", "New message")
    d.fill({"To": name, "Message": text}, "Send")


def send_message(d: Draft) -> None:
    name, text = d.pick("contacts"), d.sentence()
    d.ask(f'Text {name}: "{text}"', f'Send the message "{text}" to {name}.')
    text_contact(d, name, text)


def reply_to_message(d: Draft) -> None:
    name, text = d.pick("messages"), d.rng.choice(("On my way", "Sounds good", "I can't, sorry", "See you there"))
    d.ask(f'Reply "{text}" to {name}.', f'Answer the last message from {name} with "{text}".')
    d.expect_sent(name, text)
    d.open("Messages", name)
    d.fill({"Message": text}, "Send")


def delete_conversation(d: Draft) -> None:
    name = d.pick("messages")
    d.ask(f"Delete my conversation with {name}.", f"Remove the message thread with {name}, but keep the contact.")
    d.expect_gone(f"messages/{name}")
    d.open("Messages")
    d.hold(name, "Delete", "Delete")


def delete_file(d: Draft) -> None:
    folder, name = d.pick_file()
    d.ask(f"Delete {name} from {folder}.", f"Remove the file {name} in the {folder} folder.")
    d.expect_gone(f"files/{folder}/{name}")
    d.open("Files", folder, name, "Delete", "Delete")


def _file_and_destination(d: Draft) -> tuple[str, str, str]:
    folder, name = d.pick_file()
    return folder, name, d.rng.choice([other for other in FOLDERS if other != folder])


def move_file(d: Draft) -> None:
    folder, name, to = _file_and_destination(d)
    d.ask(f"Move {name} from {folder} to {to}.", f"The file {name} in {folder} belongs in {to}. Move it.")
    d.expect_moved(f"files/{folder}/{name}", f"files/{to}/{name}")
    d.open("Files", folder, name, "Move", to)


def copy_file(d: Draft) -> None:
    folder, name, to = _file_and_destination(d)
    d.ask(f"Copy {name} from {folder} to {to}.", f"Put a copy of {name}, which is in {folder}, into {to}.")
    d.expect(f"files/{to}/{name}", d.data[f"files/{folder}/{name}"])
    d.open("Files", folder, name, "Copy", to)


def rename_file(d: Draft) -> None:
    folder, name = d.pick_file()
    new = f"{d.rng.choice(('old', 'final', 'shared'))}-{name}"
    d.ask(f'Rename {name} in {folder} to "{new}".', f'In {folder}, give {name} the name "{new}".')
    d.expect_moved(f"files/{folder}/{name}", f"files/{folder}/{new}")
    d.open("Files", folder, name, "Rename")
    d.fill({"Name": new}, "Save")


def save_note(d: Draft, title: str, text: str) -> None:
    d.expect(f"notes/{title}", {"Text": text})
    d.open("Notes", "New note")
    d.fill({"Title": title, "Text": text}, "Save")


def add_note(d: Draft) -> None:
    title, text = d.fresh(words.TITLES), d.sentence()
    d.ask(f'Write a note titled "{title}" that says "{text}".', f'Save "{text}" as a new note called "{title}".')
    save_note(d, title, text)


def rename_note(d: Draft) -> None:
    title, new = d.pick("notes"), d.fresh(words.TITLES)
    d.ask(f'Rename the note {title} to "{new}".', f'Change the title of my {title} note to "{new}".')
    d.expect_moved(f"notes/{title}", f"notes/{new}")
    d.open("Notes", title, "Edit")
    d.fill({"Title": new}, "Save")


def delete_note(d: Draft) -> None:
    title = d.pick("notes")
    d.ask(f"Delete the note {title}.", f"I no longer need my {title} note. Remove it.")
    d.expect_gone(f"notes/{title}")
    d.open("Notes", title, "Delete", "Delete")


def save_alarm(d: Draft, time: str, label: str) -> None:
    d.expect(f"alarms/{time}", {"Label": label, "Enabled": "on"})
    d.open("Clock", "Add alarm")
    d.fill({"Time": time, "Label": label}, "Save")


def add_alarm(d: Draft) -> None:
    time, label = d.fresh(words.TIMES), d.fresh(words.LABELS)
    d.ask(f'Set an alarm for {time} labelled "{label}".', f'Add a {time} alarm with the label "{label}".')
    save_alarm(d, time, label)


def delete_alarm(d: Draft) -> None:
    d.add_alarms(d.rng.randint(1, 9))
    time = d.pick("alarms")
    d.ask(f"Delete the {time} alarm.", f"Delete the alarm labelled {d.data[f'alarms/{time}']['Label']}.")
    d.expect_gone(f"alarms/{time}")
    d.open("Clock")
    d.hold(time, "Delete", "Delete")


TEMPLATES = (
    *(privacy_switch, display_choice, rename_device, add_contact, edit_number, edit_email, delete_contact),
    *(send_message, reply_to_message, delete_conversation, delete_file, move_file, copy_file, rename_file),
    *(add_note, rename_note, delete_note, add_alarm, delete_alarm),
)
