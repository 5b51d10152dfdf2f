"""Picks moments at which cron's tables seem to differ from a weekday schedule. cron itself then shows if they do."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import product

Moment = tuple[date, int, int]
# Debian 12's cron runs no job after January 2038.
_YEAR = [date(2027, 1, 1) + timedelta(n) for n in range(365)]
_NAMES = "sun mon tue wed thu fri sat", "- jan feb mar apr may jun jul aug sep oct nov dec"
_NUMBERS = {name: str(number) for names in _NAMES for number, name in enumerate(names.split())}
_SHORT = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0"}
_SHORT |= {"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *"}


def _values(field: str, low: int, high: int) -> Iterator[int]:
    for part in re.sub("[a-z]+", lambda name: _NUMBERS[name[0][:3]], field.lower()).split(","):
        span, _, step = part.replace("*", f"{low}-{high}").partition("/")
        first, _, last = span.partition("-")
        yield from range(int(first), min(high, int(last or first)) + 1, int(step or 1))


def _moments(line: str) -> list[Moment]:
    with suppress(KeyError, ValueError):  # it is no entry
        fields = re.sub(r"^\s*(@\w+)", lambda short: _SHORT[short[1]], line).split()
        limits = (0, 59), (0, 23), (1, 31), (1, 12), (0, 7)
        minutes, hours, days, months, weekdays = (
            set(_values(field, *limit)) for field, limit in zip(fields[:5], limits, strict=True)
        )
        joins = all if "*" in (fields[2][0], fields[4][0]) else any
        weekdays |= {7} if 0 in weekdays else set()
        dates = [d for d in _YEAR if d.month in months and joins((d.day in days, d.isoweekday() in weekdays))]
        return list(product(dates, hours, minutes))
    return []


def doubtful(tables: str, hour: int, minute: int) -> list[str]:
    """A moment of each kind, as `DAY HOUR MINUTE RUNS`, with the number of runs that are due then."""
    due = Counter((day, hour, minute) for day in _YEAR if day.isoweekday() <= 5)
    listed = Counter(moment for line in tables.splitlines() for moment in _moments(line))
    kinds: dict[object, str] = {}
    for moment in sorted((listed - due) | (due - listed)):
        day, at_hour, at_minute = moment
        kind = max(day.isoweekday(), 5), (at_hour, at_minute) == (hour, minute)
        kinds.setdefault(kind, f"{day} {at_hour} {at_minute} {due[moment]}")
    return list(kinds.values())
