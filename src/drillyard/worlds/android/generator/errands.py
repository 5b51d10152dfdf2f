"""Goals that are composed. An errand finds a value in one app, and puts it to use in another.

A finder and a user fit together if they agree on the kind of value. Several errands make one goal.
"""

from collections.abc import Callable
from random import Random

from drillyard.worlds.android.generator import medium, words
from drillyard.worlds.android.generator.draft import Draft

Found = tuple[str, str]
"""A value, and the words by which the goal points to it."""


def _in_a_note(d: Draft, text: str, value: str) -> str:
    title = d.fresh(words.TITLES)
    d.data[f"notes/{title}"] = {"Text": text}
    d.open("Notes", title)
    d.read(value)
    return f"my {title} note"


def _in_a_message(d: Draft, text: str) -> str:
    """From a new contact, so that no other errand adds to the conversation."""
    sender = d.person()
    d.data[f"contacts/{sender}"] = {"Phone": d.fresh(words.NUMBERS), "Email": "", "Favourite": "off"}
    d.receive(sender, text)
    d.spoken_for.add(sender)
    d.open("Messages", sender)
    d.read(text)
    return f"the message from {sender}"


def _contact(d: Draft) -> str:
    name = d.rng.choice([name for name in d.names("contacts") if name not in d.spoken_for])
    d.spoken_for.add(name)
    return name


def number_of_contact(d: Draft) -> Found:
    name = _contact(d)
    d.open("Contacts", name)
    d.read(number := d.data[f"contacts/{name}"]["Phone"], "Phone")
    return number, f"{name}'s phone number"


def number_in_message(d: Draft) -> Found:
    number = d.fresh(words.NUMBERS)
    return number, f"the phone number in {_in_a_message(d, f'The front desk is on {number}')}"


def number_in_note(d: Draft) -> Found:
    old, number = d.fresh(words.NUMBERS), d.fresh(words.NUMBERS)
    return number, f"the newer phone number in {_in_a_note(d, f'Was {old}, now {number}', number)}"


def time_in_message(d: Draft) -> Found:
    time = d.fresh(words.TIMES)
    return time, f"the time in {_in_a_message(d, f'We start at {time}')}"


def time_in_note(d: Draft) -> Found:
    opens, closes = sorted((d.fresh(words.TIMES), d.fresh(words.TIMES)))
    which, time = d.rng.choice((("opening", opens), ("closing", closes)))
    return time, f"the {which} time in {_in_a_note(d, f'Opens {opens}, closes {closes}', time)}"


def label_of_alarm(d: Draft) -> Found:
    time = d.pick("alarms")
    d.open("Clock")
    d.read(label := d.data[f"alarms/{time}"]["Label"], time)
    return label, f"the label of my {time} alarm"


def largest_file(d: Draft) -> Found:
    folder = d.pick_file()[0]
    sizes = {name: d.data[f"files/{folder}/{name}"]["Size"] for name in d.names(f"files/{folder}")}
    d.open("Files", folder)
    for name, size in sizes.items():
        d.read(size, name)
    return max(sizes, key=lambda name: int(sizes[name].split()[0])), f"the full name of the largest file in {folder}"


def email_of_contact(d: Draft) -> Found:
    name = _contact(d)
    d.open("Contacts", name)
    d.read(email := d.data[f"contacts/{name}"]["Email"], "Email")
    return email, f"{name}'s email address"


def send(d: Draft, value: str, said: str) -> str:
    medium.text_contact(d, name := _contact(d), value)
    return f"Text {name} {said}, and nothing else."


def note(d: Draft, value: str, said: str) -> str:
    medium.save_note(d, title := d.fresh(words.TITLES), value)
    return f'Make a note titled "{title}" whose whole text is {said}.'


def new_contact(d: Draft, value: str, said: str) -> str:
    medium.save_contact(d, name := d.person(), value)
    return f"Add a contact for {name}, with {said}."


def new_number(d: Draft, value: str, said: str) -> str:
    medium.change_contact(d, name := _contact(d), "Phone", value)
    return f"Change the number of the contact {name} to {said}."


def alarm_at(d: Draft, value: str, said: str) -> str:
    medium.save_alarm(d, value, label := d.fresh(words.LABELS))
    return f'Set an alarm labelled "{label}" for {said}.'


def alarm_named(d: Draft, value: str, said: str) -> str:
    medium.save_alarm(d, time := d.fresh(words.TIMES), value)
    return f"Set an alarm for {time}, whose label is {said}."


_ANY = send, note
_FINDERS: dict[Callable[[Draft], Found], tuple[Callable[[Draft, str, str], str], ...]] = {
    **dict.fromkeys((number_of_contact, number_in_message, number_in_note), (*_ANY, new_contact, new_number)),
    **dict.fromkeys((time_in_message, time_in_note), (*_ANY, alarm_at, alarm_at)),
    **dict.fromkeys((label_of_alarm, largest_file, email_of_contact), (*_ANY, alarm_named)),
}


def compose(rng: Random, count: int) -> tuple[Draft, list[str]]:
    """No errand reads what another changes, so they may be done in any order. Also returns the parts' names."""
    draft, goals, parts = Draft(rng), [], []
    for find in rng.sample(list(_FINDERS), count):
        use = rng.choice(_FINDERS[find])
        goals.append(use(draft, *find(draft)))
        parts.append(f"{find.__name__}+{use.__name__}")
    draft.ask(" ".join(goals))
    return draft, parts
