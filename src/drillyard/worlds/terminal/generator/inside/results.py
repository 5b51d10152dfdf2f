"""Reads a result in the format that its instruction states, allowing all that the format leaves free."""

import csv
import json
from collections.abc import Sequence

Record = list[object]


def records_in(text: str, layout: str, columns: Sequence[str]) -> list[Record]:
    """The values of each record, in the order of `columns`. A layout that is not named here is a line of text each."""
    # A space or a tab at the end of a line is kept: it would be part of the last value, or start another.
    lines = text.rstrip(None if layout == "json-lines" else "\r\n").splitlines()
    if layout == "csv":
        header, *rows = list(csv.reader(lines)) or [[]]
        assert header == list(columns), f"the header is {header}"
        return [list(row) for row in rows]
    if layout == "json-object":
        return [list(pair) for pair in json.loads(text).items()]
    if layout in ("json", "json-lines"):
        objects = json.loads(text) if layout == "json" else [json.loads(line) for line in lines]
        assert isinstance(objects, list), "it is not an array"
        assert all(sorted(one) == sorted(columns) for one in objects), "an object has other keys than those asked for"
        return [[one[name] for name in columns] for one in objects]
    return [[line] for line in lines]


def compare(found: Sequence[Record], wanted: Sequence[Record], ordered: bool) -> None:
    assert len(found) == len(wanted), f"{len(found)} is the wrong number of records"
    left = list(wanted)
    for number, record in enumerate(found, 1):
        assert record in (left[:1] if ordered else left), f"record {number} is wrong or out of place: {record}"
        left.remove(record)
