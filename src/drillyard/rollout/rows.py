"""Reads the rows that `export --format parquet` writes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings

ROW_FORMAT = 1


def read_row(row: Mapping[str, Any]) -> tuple[Task, EnvSettings]:
    """What an adapter needs to run a row, or SkyRL's `extras`, on a machine that has none of the task's files."""
    carried = row.get("extra_info") or {}
    if carried.get("format") != ROW_FORMAT:
        raise DrillyardError("This row is not in a format that this drillyard knows. Make it with `drillyard export`.")
    return Task.model_validate_json(carried["task"]), EnvSettings.model_validate_json(carried["settings"])


def parquet_files(path: Path) -> list[Path]:
    """The file itself, or those of an export's folder."""
    if path.suffix.lower() == ".parquet" and path.is_file():
        return [path]
    return sorted(path.glob("*.parquet")) if (path / "manifest.json").is_file() else []


def read_parquet(path: Path) -> Iterator[Task]:
    """A task that has no `split` label of its own gets that of its row: `train` or `validation`."""
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256, columns=["extra_info"]):
            for row in batch.to_pylist() or [{}] * batch.num_rows:
                task = read_row(row)[0]
                yield task.model_copy(update={"labels": {"split": row["extra_info"]["split"], **task.labels}})
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, AttributeError, DrillyardError) as error:
        raise DrillyardError(f"{path} is not a table that `drillyard export` wrote: {str(error)[:300]}") from None
