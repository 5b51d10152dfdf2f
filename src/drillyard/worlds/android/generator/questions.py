"""Questions. The agent must find the answer on the phone, give it with `answer`, and change nothing."""

from drillyard.worlds.android.generator import words
from drillyard.worlds.android.generator.draft import Draft
from drillyard.worlds.android.phone.apps import FOLDERS


def contact_number(d: Draft) -> None:
    name = d.pick("contacts")
    number = d.data[f"contacts/{name}"]["Phone"]
    d.ask(f"What is {name}'s phone number? Answer with the digits.", f"Look up {name}'s number and answer with it.")
    d.open("Contacts", name)
    d.read(number, "Phone")
    d.reply(number)


def build_number(d: Draft) -> None:
    build = d.data["settings/About phone"]["Build number"]
    d.ask("What is this phone's build number?", "Find the build number in Settings and answer with it.")
    d.open("Settings", "About phone")
    d.read(build, "Build number")
    d.reply(build)


def alarm_label(d: Draft) -> None:
    d.add_alarms(d.rng.randint(1, 9))
    time = d.pick("alarms")
    label = d.data[f"alarms/{time}"]["Label"]
    d.ask(f"What is the label of my {time} alarm?", f"Answer with the label of the alarm set for {time}.")
    d.open("Clock")
    d.read(label, time)
    d.reply(label)


def code_in_note(d: Draft) -> None:
    title, place, code = d.pick("notes"), d.rng.choice(words.PLACES), str(d.rng.randrange(1000, 10000))
    d.data[f"notes/{title}"] = {"Text": f"The door code of the {place} is {code}"}
    d.ask(f"My {title} note has the door code of the {place}. What is it? Answer with the digits.")
    d.open("Notes", title)
    d.read(code)
    d.reply(code)


def _survey(d: Draft) -> tuple[str, dict[str, int]]:
    folder = d.rng.choice(FOLDERS)
    sizes = {name: d.data[f"files/{folder}/{name}"]["Size"] for name in d.names(f"files/{folder}")}
    d.open("Files", folder)
    for name, size in sizes.items():
        d.read(size, name)
    return folder, {name: int(size.split()[0]) for name, size in sizes.items()}


def count_files(d: Draft) -> None:
    folder, sizes = _survey(d)
    d.ask(f"How many files are in {folder}? Answer in digits.", f"Count the files in {folder} and answer in digits.")
    d.reply(len(sizes))


def largest_file(d: Draft) -> None:
    folder, sizes = _survey(d)
    d.ask(f"Which file in {folder} is the largest? Answer with its full name.")
    d.reply(max(sizes, key=sizes.__getitem__))


MEDIUM = (contact_number, build_number, alarm_label, code_in_note)
HARD = (count_files, largest_file)
