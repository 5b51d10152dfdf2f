"""A task in the making: a phone full of seeded data, to which a template adds a goal, its check and its solution."""

from collections.abc import Iterable, Sequence
from random import Random

from drillyard.worlds.android.generator import words
from drillyard.worlds.android.phone.apps import FOLDERS, with_message
from drillyard.worlds.android.phone.settings_app import DISPLAY_CHOICES, SOUND_MODES, SWITCHES
from drillyard.worlds.android.spec import Data, Move, PhoneSpec, Record

OTHER = {"on": "off", "off": "on"}


class Draft:
    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.data: Data = {}
        self.changes: dict[str, Record | None] = {}
        self.moves: list[Move] = []
        self.goal, self.start = "", list[str]()
        self.answer: str | None = None
        self.ends_in: str | None = None
        self.spoken_for: set[str] = set()
        """The contacts that an errand reads or changes."""
        self._used: set[str] = set()
        self._furnish()

    def spec(self, max_steps: int) -> PhoneSpec:
        return PhoneSpec(
            goal=self.goal,
            data=self.data,
            start=tuple(self.start),
            changes=self.changes,
            answer=self.answer,
            ends_in=self.ends_in,
            solution=tuple(self.moves),
            max_steps=max_steps,
        )

    # Values.

    def fresh(self, choices: Sequence[str]) -> str:
        """A choice that nothing else on this phone has, so that a goal that names it is not ambiguous."""
        value = self.rng.choice([choice for choice in choices if choice not in self._used])
        self._used.add(value)
        return value

    def person(self) -> str:
        return f"{self.fresh(words.FIRST_NAMES)} {self.rng.choice(words.LAST_NAMES)}"

    def email(self, name: str) -> str:
        return f"{name.split()[0].lower()}{self.rng.randrange(10, 100)}@example.com"

    def sentence(self) -> str:
        thing, place, day = (self.rng.choice(some) for some in (words.THINGS, words.PLACES, words.DAYS))
        forms = f"Bring {thing} on {day}", f"Meet at the {place} on {day}", f"Get {thing} near the {place}"
        return self.rng.choice(forms)

    def names(self, folder: str) -> list[str]:
        return sorted(key.removeprefix(f"{folder}/") for key in self.data if key.startswith(f"{folder}/"))

    def pick(self, folder: str) -> str:
        return self.rng.choice(self.names(folder))

    def pick_file(self) -> tuple[str, str]:
        folder = self.rng.choice(FOLDERS)
        return folder, self.pick(f"files/{folder}")

    def add_alarms(self, count: int) -> None:
        for _ in range(count):
            record = {"Label": self.fresh(words.LABELS), "Enabled": self.rng.choice(("on", "off"))}
            self.data[f"alarms/{self.fresh(words.TIMES)}"] = record

    def receive(self, who: str, text: str) -> None:
        self.data[f"messages/{who}"] = with_message(self.data.get(f"messages/{who}", {}), "received", text)

    # The goal and its check.

    def ask(self, *wordings: str) -> None:
        self.goal = self.rng.choice(wordings)

    def expect(self, key: str, fields: Record) -> None:
        self.changes[key] = {**(self.changes.get(key) or self.data.get(key, {})), **fields}

    def expect_gone(self, key: str) -> None:
        self.changes[key] = None

    def expect_moved(self, key: str, to: str) -> None:
        self.expect(to, self.data[key])
        self.expect_gone(key)

    def expect_sent(self, who: str, text: str) -> None:
        self.changes[f"messages/{who}"] = with_message(self.data.get(f"messages/{who}", {}), "sent", text)

    # The solution.

    def open(self, app: str, *taps: str) -> None:
        self.moves.append(Move(do="open", on=app))
        self.tap(*taps)

    def tap(self, *texts: str) -> None:
        self.moves += [Move(do="tap", on=text) for text in texts]

    def back(self) -> None:
        self.moves.append(Move(do="back"))

    def hold(self, text: str, *taps: str) -> None:
        self.moves.append(Move(do="hold", on=text))
        self.tap(*taps)

    def fill(self, fields: Record, button: str) -> None:
        self.moves += [Move(do="type", on=label, text=text) for label, text in fields.items()]
        self.tap(button)

    def read(self, text: str, on: str = "") -> None:
        """The solver must see this before it goes on, which proves that the agent could have known it."""
        self.moves.append(Move(do="read", on=on, text=text))

    def reply(self, answer: object) -> None:
        self.answer = str(answer)
        self.moves.append(Move(do="answer", text=self.answer))

    def _furnish(self) -> None:
        rng, data = self.rng, self.data

        def switches(names: Iterable[str]) -> Record:
            return {name: rng.choice(("on", "off")) for name in names}

        data |= {f"settings/{page}": switches(names) for page, names in SWITCHES.items()}
        data["settings/Display"] |= {name: rng.choice(choices) for name, choices in DISPLAY_CHOICES.items()}
        data["settings/Sound"] = {"Mode": rng.choice(SOUND_MODES)}
        build = f"{rng.randrange(10, 20)}.{rng.randrange(1000, 10000)}"
        data["settings/About phone"] = {"Device name": "Phone", "Model": "DY-1", "Build number": build}
        people = [self.person() for _ in range(rng.randint(10, 18))]
        for name in people:
            data[f"contacts/{name}"] = {"Phone": self.fresh(words.NUMBERS), "Email": self.email(name)}
            data[f"contacts/{name}"]["Favourite"] = "on" if rng.random() < 0.2 else "off"
        for name in rng.sample(people, rng.randint(3, 6)):
            thread: Record = {}
            for direction in ("received", "sent", "received")[-rng.randint(1, 3) :]:
                thread = with_message(thread, direction, self.sentence())
            data[f"messages/{name}"] = thread
        for folder in FOLDERS:
            stems = rng.sample(words.STEMS, rng.randint(3, 12))
            for stem, size in zip(stems, rng.sample(range(8, 990), len(stems)), strict=True):
                data[f"files/{folder}/{stem}.{words.EXTENSIONS[folder]}"] = {"Size": f"{size} KB"}
        for _ in range(rng.randint(4, 11)):
            data[f"notes/{self.fresh(words.TITLES)}"] = {"Text": self.sentence()}
        self.add_alarms(2)
