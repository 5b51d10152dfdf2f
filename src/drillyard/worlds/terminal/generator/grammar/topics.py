"""What the records of a task are about, and made-up records on each subject."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from random import Random

from drillyard.worlds.terminal.generator.common import CITIES, LOGINS, SERVICES
from drillyard.worlds.terminal.generator.grammar.steps import Column, Row, Shape
from drillyard.worlds.words import WORDS

_PLACES = [city.lower() for city in CITIES]
_REGIONS = ["north", "northeast", "south", "southwest", "east", "west", "central"]
# What one record is called; its day; its fields of words; its large and its small number.
_SUBJECTS: Sequence[tuple[str, str, Mapping[str, Sequence[str]], str, str]] = (
    ("order", "placed", {"customer": LOGINS, "city": _PLACES, "channel": ("web", "shop", "phone")}, "price", "items"),
    ("request", "seen", {"service": SERVICES, "client": LOGINS, "verb": ("get", "put", "post")}, "millis", "retries"),
    ("build", "started", {"project": WORDS, "author": LOGINS, "result": ("ok", "red", "flaky")}, "seconds", "warnings"),
    ("parcel", "sent", {"depot": _PLACES, "region": _REGIONS, "mode": ("air", "rail", "road")}, "grams", "stops"),
    (
        "ticket",
        "opened",
        {"team": SERVICES, "agent": LOGINS, "urgency": ("now", "soon", "later")},
        "minutes",
        "replies",
    ),
    ("reading", "taken", {"site": _PLACES, "sensor": WORDS, "state": ("idle", "busy", "off")}, "watts", "faults"),
    ("backup", "made", {"volume": WORDS, "region": _REGIONS, "tier": ("hot", "warm", "cold")}, "megabytes", "copies"),
    ("loan", "lent", {"reader": LOGINS, "branch": _PLACES, "medium": ("book", "film", "game")}, "pages", "renewals"),
)


@dataclass(frozen=True)
class Topic:
    """Every input of one task takes its values from the same few, so that ties and boundaries occur in all of them."""

    noun: str
    columns: tuple[Column, ...]
    """The first is the id."""
    pools: Mapping[str, Sequence[object]]

    @property
    def shape(self) -> Shape:
        return Shape(self.columns, (self.columns[0].name,))

    def named(self, kind: str) -> list[str]:
        return [column.name for column in self.columns if column.kind == kind]

    def records(self, rng: Random, count: int) -> list[Row]:
        values = {self.columns[0].name: [f"{self.noun[0]}{n}" for n in rng.sample(range(1000, 10000), count)]}
        values |= {column.name: rng.choices(self.pools[column.name], k=count) for column in self.columns[1:]}  # type: ignore[arg-type]
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def topic_of(
    rng: Random, noun: str, day: str | None, words: Mapping[str, Sequence[str]], large: str, small: str | None
) -> Topic:
    first = date(2023, 1, 1) + timedelta(rng.randrange(700))
    pools: dict[str, Sequence[object]] = {}
    pools |= {day: [str(first + timedelta(n)) for n in rng.sample(range(110), 12)]} if day else {}
    pools |= {name: rng.sample(list(pool), min(len(pool), rng.randint(5, 7))) for name, pool in words.items()}
    pools[large] = [*rng.sample(range(20, 100), 3), *rng.sample(range(100, 1000), 6), *rng.sample(range(1000, 2500), 2)]
    pools |= {small: rng.sample(range(1, 15), 7)} if small else {}
    columns = [Column(name, "day" if name == day else "word" if name in words else "number") for name in pools]
    return Topic(noun, (Column(f"{noun}_id", "id"), *columns), pools)


def any_topic(rng: Random) -> Topic:
    return topic_of(rng, *rng.choice(_SUBJECTS))
