"""Finds the tasks of a Harbor data set: a folder, or a name in Harbor's registry."""

from pathlib import Path

from harbor.models.job.config import DatasetConfig
from harbor.models.task.task import Task as HarborTask
from harbor.tasks.client import TaskClient

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Task
from drillyard.core.world import Unreadable
from drillyard.rollout.task_sets import TaskSet, collect
from drillyard.worlds.terminal.folder import find
from drillyard.worlds.terminal.spec import LABELS


async def folders_of(dataset: str, registry: Path | None) -> list[tuple[str, Path]]:
    """Each task's id and folder. Harbor downloads a named data set into its own cache."""
    if (path := Path(dataset)).exists():
        if found := list(find(path)):
            return found
        raise DrillyardError(f"Found no Harbor task in {path}. Each needs a folder with a task.toml.")
    if dataset.startswith((".", "/", "~")) or dataset.endswith("/"):
        raise DrillyardError(f"{path} does not exist. Pass a folder, or a data set such as terminal-bench@2.0.")
    name, _, version = dataset.partition("@")
    try:
        configs = await DatasetConfig(name=name, version=version or None, registry_path=registry).get_task_configs()
        ids = [config.get_task_id() for config in configs]
        paths = (await TaskClient().download_tasks(ids)).paths
    except Exception as error:  # those of git, HTTP and the registry's client
        raise DrillyardError(
            f"{dataset} is not a folder, and Harbor could not fetch it: {error}. Check the name and the network."
        ) from None
    return [(task_id.get_name(), path) for task_id, path in zip(ids, paths, strict=True)]


def read(folders: list[tuple[str, Path]], dataset: str, split: str | None) -> TaskSet:
    found = [_read(name, folder) for name, folder in folders]
    return collect(
        (item for item in found if not split or isinstance(item, Unreadable) or item.labels.get("split") == split),
        dataset,
    )


def _read(name: str, folder: Path) -> Task | Unreadable:
    """The spec holds only a checksum, so that a changed task is run again and a moved one is not."""
    try:
        task = HarborTask(folder)
        labels = {key: str(task.config.metadata[key]) for key in LABELS if key in task.config.metadata}
        return Task(id=name, env="harbor", spec={"checksum": task.checksum}, labels=labels)
    except (OSError, ValueError, RuntimeError) as error:
        return Unreadable(name, f"{folder}: {error}")
