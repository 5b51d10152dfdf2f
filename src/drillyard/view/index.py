"""A table of a run's episodes and verdicts: a few facts about each, and where in its file to read the rest."""

import json
import pickle
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Episode, Task, Verdict
from drillyard.core.text import split_reasoning
from drillyard.evaluate.report import Score
from drillyard.evaluate.results import TaskResult
from drillyard.rollout.episode_lines import episode_of
from drillyard.rollout.run_folder import RunFolder, Slot

LABELS = ("env", "set", "family", "category", "difficulty")
FILTERS = ("phase", "step", "grp", "task", "result", "stop", "cause", *LABELS)
_PLACE = "task, attempt, phase, step, grp"
_LABEL_COLUMNS = ", ".join(f"[{label}]" for label in LABELS)
_SCHEMA = f"""
create table tasks (task, digest, own, offset, labels, {_LABEL_COLUMNS}, primary key (task, digest));
create table episodes (offset integer primary key, task, attempt, phase, step integer, grp integer, digest, result,
    reward, stop, turns, failures, cause, read, written, score, unique ({_PLACE}));
create table credit (offset, {_PLACE}, digest, primary key ({_PLACE}));
create table verdicts (offset integer primary key, task, status, stage, cause, reason);
create view labelled as select episodes.*, own, labels, {_LABEL_COLUMNS}
    from episodes left join tasks using (task, digest);
"""
_NO_TASK = Task(id="", env="", spec={})
_CHUNK_BYTES = 1 << 20
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError, sqlite3.Error)


@dataclass(frozen=True)
class StoredEpisode:
    slot: Slot
    episode: Episode
    credit: list[dict[str, list[Any]]]
    """For each turn, if the episode was trained on: `tokens` and `advantages`."""


class _Tail:
    """Follows a file that grows, and notices when it is no longer the file that it has read."""

    def __init__(self, path: Path) -> None:
        self.path, self.read, self._last = path, 0, b""

    @property
    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    @property
    def was_rewritten(self) -> bool:
        return bool(self.read) and self.line_at(self.read - len(self._last)) != self._last

    def line_at(self, offset: int) -> bytes:
        return next(iter(self._lines(offset, 1)), b"")

    def new_lines(self) -> Iterator[tuple[int, bytes]]:
        for line in self._lines(self.read, _CHUNK_BYTES) if self.size > self.read else ():
            if line.endswith(b"\n"):  # or else it is still being written
                yield self.read, line
                self.read, self._last = self.read + len(line), line

    def _lines(self, offset: int, about_bytes: int) -> list[bytes]:
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                return file.readlines(about_bytes)
        except FileNotFoundError:
            return []


class Index:
    """Safe to use from several threads. It holds the episodes that count, as `RunFolder.place_of` defines them."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._db = sqlite3.connect("", check_same_thread=False)  # private, and spills to disk when it grows
        self._db.row_factory = sqlite3.Row
        self._db.executescript(_SCHEMA)
        self._lock = threading.Lock()
        verdicts = "checks" if folder.header["kind"] == "check" else "generation"
        files = {"tasks": "tasks", "episodes": "episodes", "credit": "credit", "verdicts": verdicts}
        self._tails = {table: _Tail(folder.path / f"{name}.jsonl") for table, name in files.items()}
        self.damaged = 0
        """How many lines could not be read."""

    def advance(self) -> bool:
        """Take in about a MiB more of each file. False if there was nothing new."""
        with self._lock:
            before = self.version
            for table, tail in self._tails.items():
                add = getattr(self, f"_add_to_{table}")
                for offset, line in tail.new_lines():
                    try:
                        add(offset, json.loads(line))
                    except _DAMAGE:
                        self.damaged += bool(line.strip())
            return self.version != before

    @property
    def is_stale(self) -> bool:
        with self._lock:
            return any(tail.was_rewritten for tail in self._tails.values())

    @property
    def progress(self) -> float:
        size = sum(tail.size for tail in self._tails.values())
        return 1.0 if size - self.version < _CHUNK_BYTES else self.version / size

    @property
    def version(self) -> int:
        return sum(tail.read for tail in self._tails.values())

    def query(self, select: str, filters: Mapping[str, Any], rest: str = "", table: str = "labelled") -> list[Any]:
        """`select`, `rest` and `table` are SQL of ours. `filters` may come from a user."""
        names = FILTERS if table == "labelled" else ("status", "stage", "cause", "task")
        terms = {f"[{name}] = ?": filters[name] for name in names if name in filters}
        if "failure" in filters:
            terms["instr(failures, ?)"] = filters["failure"]
        if "after" in filters:
            terms["offset > cast(? as integer)"] = filters["after"]
        if "rejected" in filters:
            terms["status != ?"] = "ok"
        return self._ask(f"select {select} from {table} where {' and '.join(terms) or 1} {rest}", *terms.values())

    def scores(self, filters: Mapping[str, Any]) -> Iterator[Score]:
        known: dict[tuple[str, str], dict[str, Any]] = {}
        for score, labels, env in self.query("score, labels, env", filters, "order by offset"):
            if (labels, env) not in known:
                known[labels, env] = {"labels": json.loads(labels or "{}"), "env": env or ""}
            yield replace(pickle.loads(score), **known[labels, env])

    def task_results(self, filters: Mapping[str, Any]) -> dict[str, TaskResult]:
        rows = self.query("task, own, labels, env, sum(result = 'passed'), count(reward)", filters, "group by task")
        labels = {(text, env): {**json.loads(text or "{}"), "world": env or ""} for text, env in {r[2:4] for r in rows}}
        return {row[0]: TaskResult(row[1], labels[row[2:4]], *row[4:]) for row in rows}

    def episode_line(self, offset: int) -> bytes:
        return self._tails["episodes"].line_at(offset)

    def episode(self, offset: int) -> StoredEpisode | None:
        if not (rows := self._ask(f"select {_PLACE}, digest from episodes where offset = ?", offset)):
            return None
        line = self._line("episodes", offset)
        slot = Slot(**line["slot"])
        tasks = self._ask("select offset from tasks where task = ? and digest = ?", slot.task, slot.digest)
        credits = self._ask(f"select offset from credit where ({_PLACE}, digest) = (?, ?, ?, ?, ?, ?)", *rows[0])
        episode = episode_of(line, Task(**self._line("tasks", tasks[0][0])["task"]) if tasks else _NO_TASK)
        credit = self._line("credit", credits[0][0])["turns"] if credits else []
        return StoredEpisode(slot, episode, credit if _is_credit_of(episode, credit) else [])

    def verdict(self, offset: int) -> tuple[str, Verdict] | None:
        """With its task's id."""
        if not self._ask("select 1 from verdicts where offset = ?", offset):
            return None
        line = self._line("verdicts", offset)
        return line["id"], Verdict(**{key: line[key] for key in line.keys() & Verdict.model_fields.keys()})

    def _ask(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    def _line(self, table: str, offset: int) -> Any:
        try:
            return json.loads(self._tails[table].line_at(offset))
        except ValueError:
            raise DrillyardError("The run's files have just changed. Load the page again.") from None

    def _insert(self, table: str, *values: Any) -> None:
        self._db.execute(f"insert or replace into {table} values ({', '.join('?' * len(values))})", values)

    def _add_to_tasks(self, offset: int, line: Any) -> None:
        task = line["task"]
        columns = map({**task["labels"], "env": task["env"]}.get, LABELS)
        own = task["spec"]["digest"] if task.get("servers") else line["digest"]
        self._insert("tasks", task["id"], line["digest"], own, offset, json.dumps(task["labels"]), *columns)

    def _add_to_episodes(self, offset: int, line: Any) -> None:
        if place := self._folder.place_of(slot := line["slot"]):
            episode = episode_of(line, _NO_TASK)
            score = replace(Score.of(episode), task=slot["task"])
            result = "passed" if score.passed else "fault" if score.reward is None else "failed"
            facts = score.stop, len(episode.turns), " ".join(score.failures), score.cause, *score.tokens
            self._insert("episodes", offset, *place, slot["digest"], result, score.reward, *facts, pickle.dumps(score))

    def _add_to_credit(self, offset: int, line: Any) -> None:
        if place := self._folder.place_of(slot := line["slot"]):
            self._insert("credit", offset, *place, slot["digest"])

    def _add_to_verdicts(self, offset: int, line: Any) -> None:
        facts = line["status"], line.get("stage", "check"), line.get("cause"), line["reason"]
        self._insert("verdicts", offset, line["id"], *facts)


def _is_credit_of(episode: Episode, credit: list[dict[str, list[Any]]]) -> bool:
    """A run that the first release resumed still holds the credit of the episodes that it replaced."""
    for turn, own in zip(episode.turns, credit, strict=False):
        if tokens := turn.reply.tokens:
            text = "".join(own["tokens"])
            if len(own["tokens"]) != len(tokens.sampled_ids):
                return False
            if (
                text.isascii()
                and not turn.reply.tool_calls
                and "".join(split_reasoning(turn.reply.text)[1].split()) not in "".join(text.split())
            ):
                return False
    return len(credit) <= len(episode.turns)
