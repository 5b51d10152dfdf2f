"""Reads a few facts from each line of a run's files, and skips the transcripts and specs that make up most of it."""

import json
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from drillyard.core.errors import DrillyardError
from drillyard.core.files import Journal

T = TypeVar("T")


class _Outcome(msgspec.Struct):
    passed: bool | None = None
    """None for a fault."""


class _Episode(msgspec.Struct):
    outcome: _Outcome


class EpisodeLine(msgspec.Struct):
    slot: dict[str, Any]
    episode: _Episode


class _Task(msgspec.Struct):
    id: str
    env: str
    labels: dict[str, str] = {}


class TaskLine(msgspec.Struct):
    digest: str
    task: _Task


def skimmed(journal: Journal, shape: type[T]) -> Iterator[T]:
    decoder = msgspec.json.Decoder(shape)
    for number, line in journal.lines():
        try:
            try:
                yield decoder.decode(line)
            except msgspec.DecodeError:  # Python writes NaN and half a surrogate pair, which strict JSON lacks
                yield msgspec.convert(json.loads(line), shape)
        except (ValueError, RecursionError, msgspec.MsgspecError):
            raise DrillyardError(f"{journal.path}, line {number}: damaged. Delete that line, and go on.") from None
