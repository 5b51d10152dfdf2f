"""What families share: made-up data, pieces of shell, and common checks."""

import json
import shlex
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from random import Random

from drillyard.worlds import words

_LOGINS = """
abena aiko amir anja arjun bea bram carla chen dara diego elif emeka farah finn greta hana hugo ines ivan jonas kai
lena luca maya mei nadia noor olga omar pia priya rafa rosa sami sofia tariq tomas uma vera wanda yara yusuf zoe
"""
LOGINS = _LOGINS.split()
CITIES = ("Accra", "Bergen", "Cusco", "Dakar", "Graz", "Hanoi", "Izmir", "Kyoto", "Lima", "Porto", "Quito", "Turku")
SERVICES = ("api", "auth", "cart", "gateway", "indexer", "mailer", "payments", "scheduler", "search", "uploader")
GIT = ".git/*"


def pick(rng: Random, *choices: str) -> str:
    return rng.choice(choices)


def nouns(rng: Random, count: int) -> list[str]:
    return rng.sample(words.WORDS, count)


def phrase(rng: Random) -> str:
    return " ".join(nouns(rng, 3))


def token(rng: Random, length: int = 12) -> str:
    return f"{rng.getrandbits(4 * length):0{length}x}"


def addresses(rng: Random, count: int) -> list[str]:
    """From the ranges that are reserved for documentation."""
    return [f"{pick(rng, '192.0.2', '198.51.100', '203.0.113')}.{n}" for n in rng.sample(range(2, 250), count)]


def days(rng: Random, count: int) -> list[str]:
    """Distinct dates, oldest first."""
    return [str(date(2023, 1, 1) + timedelta(n)) for n in sorted(rng.sample(range(700), count))]


def times(rng: Random, count: int) -> list[str]:
    """Distinct times of day, earliest first."""
    return [f"{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}" for n in sorted(rng.sample(range(86400), count))]


def shuffled(rng: Random, items: Iterable[str]) -> list[str]:
    listed = list(items)
    return rng.sample(listed, len(listed))


def text(lines: Iterable[object]) -> str:
    return "".join(f"{line}\n" for line in lines)


def table(rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    return text(separator.join(map(str, row)) for row in rows)


def bystanders(rng: Random) -> dict[str, str]:
    """Files that have nothing to do with the task."""
    return words.filled(rng, rng.sample(("NOTES", "README.md", "CONTRIBUTORS", "OWNERS", "HISTORY"), 2))


def put(path: str, content: str) -> str:
    """A command that writes a file."""
    return f"printf %s {shlex.quote(content)} > {shlex.quote(path)}\n"


def database(path: str, schema: str, **rows: Sequence[tuple[object, ...]]) -> str:
    """A command that makes a SQLite database, given the rows of each table."""
    inserts = "".join(f"INSERT INTO {name} VALUES {', '.join(map(repr, rows[name]))};" for name in rows)
    return f"sqlite3 {path} <<'SQL'\n{schema}\n{inserts}\nSQL\n"


def background(command: str, ready: str) -> str:
    """Starts a program, and waits until it has ended or the command `ready` succeeds."""
    return f"nohup {command} > /dev/null 2>&1 &\nwhile kill -0 $! && ! {ready}; do sleep 0.05; done"


UNPRIVILEGED = "It will be tried in another folder, by an unprivileged user."
LISTENING = 'ss -ltnp | grep -q "pid=$!,"'
"""A `ready` for a server."""


def holds(path: str, lines: Iterable[object]) -> str:
    """A check that a file has these lines."""
    return f"assert lines({path!r}) == {[str(line) for line in lines]!r}"


def holds_csv(path: str, rows: Iterable[Sequence[object]]) -> str:
    return f"assert cells({path!r}) == {[[str(cell) for cell in row] for row in rows]!r}"


def holds_json(path: str, value: object) -> str:
    return f"assert plain_json(read({path!r})) == plain_json({json.dumps(value)!r})"
