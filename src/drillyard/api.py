"""The jobs as functions. Keyword arguments are settings, as in a --config file; results are what --json prints."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from drillyard.core.errors import ContextOverflow as ContextOverflow
from drillyard.core.errors import DrillyardError as DrillyardError
from drillyard.core.errors import FaultError as FaultError
from drillyard.core.errors import TaskError as TaskError
from drillyard.core.errors import UsageError
from drillyard.core.generation import GenerateSettings
from drillyard.core.generation import Generator as Generator
from drillyard.core.protocols import Env as Env
from drillyard.core.protocols import Policy as Policy
from drillyard.core.records import Episode as Episode
from drillyard.core.records import Fault as Fault
from drillyard.core.records import Grade as Grade
from drillyard.core.records import Image as Image
from drillyard.core.records import Message as Message
from drillyard.core.records import Reply as Reply
from drillyard.core.records import Step as Step
from drillyard.core.records import Task as Task
from drillyard.core.records import Text as Text
from drillyard.core.records import Tokens as Tokens
from drillyard.core.records import ToolCall as ToolCall
from drillyard.core.records import Verdict as Verdict
from drillyard.core.settings import EnvSettings as EnvSettings
from drillyard.core.settings import Limits as Limits
from drillyard.core.settings import resolve, validate
from drillyard.core.shared import Shared as Shared
from drillyard.core.tools import FunctionEnv as FunctionEnv
from drillyard.core.world import Exporter as Exporter
from drillyard.core.world import ExportJob as ExportJob
from drillyard.core.world import Unreadable as Unreadable
from drillyard.core.world import World as World
from drillyard.evaluate.checking import check
from drillyard.evaluate.comparing import compare
from drillyard.evaluate.contract import check_contract
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.evaluate.hunting import HuntSettings
from drillyard.evaluate.regrading import by_key, regrade, stored_settings, stored_tasks
from drillyard.evaluate.results import read_side
from drillyard.evaluate.seeds import over_seeds
from drillyard.evaluate.table import read_table as read_table
from drillyard.export.exporting import ExportSettings, export
from drillyard.export.sft import export_sft
from drillyard.generate.generation import generate
from drillyard.policies.choose import require_torch
from drillyard.rollout import task_sets
from drillyard.rollout.rewards import loading_a_file
from drillyard.rollout.run_folder import RunFolder
from drillyard.rollout.runners import Runner as Runner
from drillyard.rollout.runners import run_episode as run_episode
from drillyard.sandbox.backends.interface import Sandbox as Sandbox
from drillyard.sandbox.file import File as File
from drillyard.sandbox.public import open_sandbox as open_sandbox
from drillyard.train.settings import TrainSettings

T = TypeVar("T")
Tasks = str | Path | Iterable[Task] | Iterable[str | Path]


def load_tasks(path: str | Path, *, env: str | None = None, split: str | None = None) -> list[Task]:
    """Raises TaskError if one cannot be read. The jobs below, given the path, report it and go on."""
    found = task_sets.load_tasks(path, env=env, split=split)
    if found.unreadable:
        raise TaskError(found.unreadable[0].reason)
    return list(found.tasks)


def generate_tasks(world: str, out_dir: str | Path, **settings: Any) -> dict[str, Any]:
    return _run(generate(world, validate(GenerateSettings, settings), Path(out_dir)))


def check_tasks(tasks: Tasks, *, out_dir: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    return _run(check(_task_set(tasks), validate(HuntSettings, settings), Path(out_dir) if out_dir else None))


def evaluate_model(
    tasks: Tasks, *, out_dir: str | Path | None = None, policy: Policy | None = None, **settings: Any
) -> dict[str, Any]:
    """A `Policy` may be given as `policy` or as `model`. Beside `policy`, a `model` is its name in the run."""
    if hasattr(settings.get("model"), "reply"):
        policy = settings.pop("model")
    chosen = validate(EvalSettings, {"model": type(policy).__name__, **settings} if policy else settings)
    job = partial(evaluate, _task_set(tasks), policy=policy)
    return _run(over_seeds(job, chosen, Path(out_dir) if out_dir else None))


def train_model(tasks: Tasks, *, out_dir: str | Path, **settings: Any) -> dict[str, Any]:
    require_torch()
    from drillyard.train.training import train

    return _run(over_seeds(partial(train, _task_set(tasks)), validate(TrainSettings, settings), Path(out_dir)))


def export_tasks(tasks: Tasks, out_dir: str | Path, **settings: Any) -> dict[str, Any]:
    """With `format="sft"`, `tasks` is the path of a run."""
    if settings == {"format": "sft"} and isinstance(tasks, str | Path):
        return export_sft(Path(tasks), Path(out_dir)).model_dump(mode="json")
    return _run(export(_task_set(tasks), validate(ExportSettings, settings), Path(out_dir)))


def regrade_run(run: str | Path, out_dir: str | Path, *, tasks: Tasks | None = None, **settings: Any) -> dict[str, Any]:
    chosen = resolve(EvalSettings, None, by_key(settings), stored_settings(Path(run)))
    items = [] if tasks is None else _items(tasks)
    found = stored_tasks(Path(run), items) if tasks is None or _are_paths(items) else _task_set(items)
    return _run(regrade(Path(run), found, chosen, Path(out_dir)))


def compare_runs(run_a: str | Path, run_b: str | Path) -> dict[str, Any]:
    """Pairs two evaluations by task. Each is a run, a folder of seeds, or `RUN:STEP` of a training run."""
    return compare(read_side(str(run_a)), read_side(str(run_b))).model_dump(mode="json")


def read_episodes(run: str | Path, *, phase: str | None = None, replaced: bool = True) -> Iterator[Episode]:
    """The episodes that a run saved, in the order they ended.

    `phase` is "train" or "eval", which in a training run means held out. Unless `replaced` is false, a fault that was
    retried later and an episode of a task that has been edited since are among them.
    """
    if phase not in (None, "train", "eval"):
        raise UsageError(f"Unknown phase {phase!r}. Choose 'train' or 'eval'.")
    folder = RunFolder(Path(run))
    pairs = folder.episodes() if replaced else folder.current_episodes()
    return (episode for slot, episode in pairs if phase in (None, slot.phase))


def check_world(task: Task, **settings: Any) -> None:
    """Raises DrillyardError if the task's environment breaks a rule that every environment must keep."""

    async def job() -> None:
        async with Runner() as runner:
            await check_contract(task, validate(EnvSettings, settings), runner)

    _wait(job())


def _items(tasks: Tasks) -> list[Any]:
    return [tasks] if isinstance(tasks, str | Path) else list(tasks)


def _are_paths(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, str | Path) for item in items)


def _task_set(tasks: Tasks) -> task_sets.TaskSet:
    if _are_paths(items := _items(tasks)):
        return task_sets.load_sources([task_sets.TaskSource(path=str(path)) for path in items])
    return task_sets.collect(items, "the list")


def _run(job: Coroutine[Any, Any, BaseModel]) -> dict[str, Any]:
    return _wait(job).model_dump(mode="json")


def _wait(job: Coroutine[Any, Any, T]) -> T:
    if loading_a_file.get():
        job.close()
        raise UsageError('The file starts a job as it loads. Put that under `if __name__ == "__main__":`.')
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        in_notebook = False
    else:
        in_notebook = True
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, job).result() if in_notebook else asyncio.run(job)
