"""The tasks that one port offers, and their splits."""

from collections.abc import Mapping, Sequence

from fastapi import HTTPException

from drillyard.core.errors import suggest
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.rollout.index import Finder
from drillyard.rollout.runners import Runner
from drillyard.rollout.runners.server.wire import Listed, Listing
from drillyard.rollout.task_sets import collect


class Catalog:
    def __init__(self, name: str, splits: Mapping[str, Sequence[Task]], settings: EnvSettings) -> None:
        """A task may be in several splits. The splits that the tasks' own labels name are added."""
        self.name = name
        distinct = {(task.id, task.digest): task for tasks in splits.values() for task in tasks}
        self.tasks = collect(distinct.values(), "the splits").tasks
        labelled: dict[str, list[Task]] = {}
        for task in self.tasks:
            labelled.setdefault(task.labels.get("split", ""), []).append(task)
        self._splits: dict[str, Sequence[Task]] = {**labelled, **splits, "": self.tasks}
        self._finders = {name: Finder([task.id for task in tasks]) for name, tasks in self._splits.items()}
        # An environment acquires nothing until it is reset, and making one checks its world's options.
        runner = Runner()
        turns = {task.id: runner.session(task, settings).limits.max_turns or 1 for task in self.tasks}
        self.max_turns = max(turns.values())
        self.listing = Listing(
            format=1,
            tasks=[
                Listed(id=task.id, env=task.env, digest=task.digest, max_turns=turns[task.id], labels=task.labels)
                for task in self.tasks
            ],
            splits={name: [task.id for task in tasks] for name, tasks in self._splits.items() if name},
        )

    def split(self, name: str | None) -> Sequence[Task]:
        if (name or "") not in self._splits:
            raise HTTPException(404, f"There is no split {name!r}. {suggest(name or '', self.listing.splits)}")
        return self._splits[name or ""]

    def find(self, sample_id: str | int, split: str | None = None) -> Task:
        tasks = self.split(split)
        if (position := self._finders[split or ""].position(sample_id)) is None:
            known = f"Send an id from /api/tasks, or a position from 0 to {len(tasks) - 1}."
            raise HTTPException(404, f"There is no sample {sample_id!r:.200}. {known}")
        return tasks[position]
