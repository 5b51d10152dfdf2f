"""Takes each candidate through the stages. What goes wrong at a stage is shown to the model, which may repair it."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Self

from drillyard.core.errors import ContextOverflow, DrillyardError, TaskError, UsageError
from drillyard.core.files import Journal
from drillyard.core.generation import Attempt, GenerateSettings, StageCounts, Trials
from drillyard.core.records import Verdict
from drillyard.core.settings import ModelSettings
from drillyard.core.text import render, seed_of
from drillyard.policies.chat_api import ChatApi
from drillyard.sandbox import builtin
from drillyard.worlds.terminal.author import STAGES
from drillyard.worlds.terminal.author.candidate import Candidate
from drillyard.worlds.terminal.author.ledger import ReplyLog
from drillyard.worlds.terminal.author.novelty import Novelty, benchmark_texts
from drillyard.worlds.terminal.author.replies import Unusable, parts_of
from drillyard.worlds.terminal.author.topics import Topics
from drillyard.worlds.terminal.files import write_files

REJECTED = ".rejected"
"""Hidden, so that the folder of tasks loads without them."""
# The parts that a stage asks for, and those that a repair at that stage may replace.
_WRITES = {"description": ("task", "truth"), "container": ("dockerfile",), "check": ()}
_REPAIRS = {
    "container": ("dockerfile", "initial_tests"),
    "check": ("dockerfile", "initial_tests", "final_tests", "solution"),
}
_Validator = Callable[[Candidate], Awaitable[Verdict | None]]


class ModelAuthor:
    """Used with `async with`, which checks that the server answers."""

    def __init__(self, settings: GenerateSettings, out_dir: Path, trials: Trials) -> None:
        if not (settings.model and settings.base_url):
            raise UsageError("Writing tasks needs a served model. Pass --base-url, such as http://127.0.0.1:8000/v1.")
        if settings.families:
            raise UsageError("--family is for tasks made without a model. List the categories in a --topics file.")
        self._settings, self._out_dir, self._name = settings, out_dir, settings.model
        self._trials = trials
        self.topics = Topics(settings.topics, settings.difficulties)
        self.settings: Mapping[str, str] = {"topics_digest": self.topics.digest}
        self._novelty = Novelty(settings.similarity)
        for name, text in benchmark_texts(settings.avoid):
            self._novelty.reserve(name, text)
        self._model = ChatApi(ModelSettings(**settings.model_dump(include={"model", "base_url", "temperature"})))
        self._ledger = ReplyLog(out_dir / "replies.jsonl", self._model, settings)
        # Hundreds of candidates may wait on the model, but as many builds at once would only time out.
        self._sandboxes = asyncio.Semaphore(4 * len(os.sched_getaffinity(0)))

    async def __aenter__(self) -> Self:
        await self._model.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._model.__aexit__()

    def resume(self, attempts: Journal) -> None:
        finished = set()
        for line in attempts:
            finished.add(line["index"])
            if "description" in line:
                self._novelty.add(line["id"], line["description"])
        self._ledger.resume(finished)

    def stages(self, rejected: Mapping[str, int], accepted: int) -> dict[str, StageCounts]:
        stages, entered = {}, accepted + sum(rejected.values())
        for name in STAGES:
            spent = {key: self._ledger.spent[name][key] for key in ("replies", "prompt_tokens", "completion_tokens")}
            stages[name] = StageCounts(entered=entered, passed=(entered := entered - rejected.get(name, 0)), **spent)
        return stages

    async def attempt(self, index: int) -> Attempt:
        seed = seed_of(self._settings.seed, index) >> 15
        candidate = Candidate(index, seed, self.topics.draw(seed), self._name)
        trials: dict[str, _Validator] = {"container": self._set_up, "check": self._check}
        for stage in STAGES:
            if stage == "novelty":
                finding = self._claim(candidate)
            else:
                finding = await self._write(candidate, stage, trials.get(stage))
            if finding:
                self._novelty.remove(candidate.id)
                if candidate.parts:
                    write_files(self._out_dir / REJECTED / candidate.id, candidate.files())
                return Attempt(id=candidate.id, stage=stage, verdict=finding)
        proven = Verdict(status="ok", reason="It passed every stage.")
        task, description = candidate.task(), candidate.parts["task"]
        return Attempt(id=candidate.id, stage=stage, verdict=proven, task=task, description=description)

    def _claim(self, candidate: Candidate) -> Verdict | None:
        """Before more is paid for it. A description is taken from now on, unless its candidate fails."""
        if objection := self._novelty.objection(candidate.parts["task"]):
            return Verdict.broken(objection)
        self._novelty.add(candidate.id, candidate.parts["task"])
        return None

    async def _write(self, candidate: Candidate, stage: str, trial: _Validator | None) -> Verdict | None:
        """Has the model write and repair one stage. Returns what is still wrong after the last repair, if anything."""
        names = _WRITES.get(stage, (stage,))
        finding = await trial(candidate) if trial and not names else None  # what the last trial found
        unusable = None  # why the last reply could not be tried
        for round in range(0 if names else 1, self._settings.repair_rounds + 1):
            if not (names or finding):
                break
            wanted = _REPAIRS[stage] if finding else names
            prompt = render(
                __package__,
                "repair" if finding else stage,
                topic=candidate.topic,
                parts=candidate.parts,
                wanted=wanted,
                finding=finding,
                unusable=unusable,
                packages=builtin.PACKAGES,
            )
            try:
                reply = await self._ledger.ask(candidate.index, stage, round, prompt)
                candidate.parts |= parts_of(reply, wanted, every=not finding)
            except ContextOverflow as error:
                if not candidate.parts:  # the shortest prompt there is, so no other would fit
                    raise DrillyardError(f"The server has no room for a reply. Lower --max-tokens. {error}") from None
                return Verdict.broken(f"The prompt and --max-tokens do not fit the model's context.\n{error}")
            except Unusable as error:
                unusable = str(error)
                continue
            unusable, finding = None, await trial(candidate) if trial else None
            if not finding:
                break
        return finding or (Verdict.broken(unusable) if unusable else None)

    async def _set_up(self, candidate: Candidate) -> Verdict | None:
        try:
            async with self._sandboxes:
                await self._trials.set_up(candidate.task())
        except TaskError as error:
            return Verdict.broken(str(error))
        return None

    async def _check(self, candidate: Candidate) -> Verdict | None:
        async with self._sandboxes:
            verdict = await self._trials.check(candidate.task())
        return None if verdict.status == "ok" else verdict
