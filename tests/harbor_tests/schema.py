"""Run in Harbor's environment. Prints the keys of its task schema and of ours, and the paths of its folder layout."""

import json
import typing

from harbor.models.task.config import TaskConfig
from harbor.models.task.paths import TaskPaths
from pydantic import BaseModel

from drillyard.worlds.terminal.config import Config


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from models_in(argument)


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        yield prefix + name, field.default if isinstance(field.default, int | float) else None
        for inner in models_in(field.annotation):
            yield from keys(inner, f"{prefix}{name}.")


paths = [name for name in dir(TaskPaths) if name.endswith(("_path", "_dir")) and not name.startswith("_")]
print(json.dumps({"theirs": dict(keys(TaskConfig)), "ours": dict(keys(Config)), "paths": paths}))
