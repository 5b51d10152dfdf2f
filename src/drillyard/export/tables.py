"""Tasks as rows: the `parquet` format, in SkyRL's columns, and the `index` format, which task servers read."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from drillyard.core.files import write_atomic
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.export.splits import Side
from drillyard.rollout.rows import ROW_FORMAT
from drillyard.rollout.runners import Runner
from drillyard.worlds.registry import packed, part

_INDEX_FILES = {"train": "train_indices.jsonl", "validation": "valid_indices.jsonl"}


async def row_of(task: Task, settings: EnvSettings, runner: Runner) -> dict[str, Any]:
    """The task's row. Its environment is opened to get the `prompt`, unless the world's own columns hold one."""
    columns = part(task, lambda world: world.columns)
    own: dict[str, Any] = dict(columns(task)) if columns else {}
    if settings.protocol == "tools":
        own.pop("prompt", None)  # the world's own has the rules of its text protocol
    if "prompt" in own and settings.system_prompt:
        others = [message for message in own["prompt"] if message["role"] != "system"]
        own["prompt"] = [{"role": "system", "content": settings.system_prompt}, *others]
    elif "prompt" not in own:
        async with runner.session(task, settings) as session:
            own["prompt"] = [{"role": message.role, "content": message.text} for message in await session.start()]
    carried = {
        "format": ROW_FORMAT,
        "task_id": task.id,
        "task": packed(task).model_dump_json(),
        "settings": settings.model_dump_json(include=set(EnvSettings.model_fields), exclude_defaults=True),
    }
    shared = {
        "data_source": task.env,
        "env_class": task.env,
        "reward_spec": {"method": "rule", "ground_truth": task.id},
    }
    return shared | own | {"extra_info": {**own.get("extra_info", {}), **carried}}


def write_parquet(rows: Mapping[Side, Sequence[Mapping[str, Any]]], out_dir: Path) -> None:
    """Both files get one schema, even if one of them is empty."""
    import pyarrow
    import pyarrow.parquet

    numbered = [
        {**row, "extra_info": {**row["extra_info"], "index": index, "split": side}}
        for side in rows
        for index, row in enumerate(rows[side])
    ]
    names = dict.fromkeys(name for row in numbered for name in row)
    table = pyarrow.table({name: [row.get(name) for row in numbered] for name in names})
    start = 0
    for side in rows:
        buffer = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(table.slice(start, len(rows[side])), buffer, row_group_size=1024)
        write_atomic(out_dir / f"{side}.parquet", buffer.getvalue().to_pybytes())
        start += len(rows[side])


def write_index(sides: Mapping[Side, Sequence[Task]], out_dir: Path) -> None:
    for side, tasks in sides.items():
        lines = (json.dumps({"index": task.id, "messages": []}) + "\n" for task in tasks)
        write_atomic(out_dir / _INDEX_FILES[side], "".join(lines))
