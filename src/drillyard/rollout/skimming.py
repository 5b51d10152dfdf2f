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


class _Spec(msgspec.Struct):
    digest: Any = None


class _Task(msgspec.Struct):
    id: str
    env: str
    spec: _Spec
    labels: dict[str, str] = {}
    servers: list[str] = []


class TaskLine(msgspec.Struct):
    digest: str
    task: _Task

    @property
    def own_digest(self) -> str:
        """As `task_sets.own_digest`."""
        return str(self.task.spec.digest) if self.task.servers else self.digest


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
