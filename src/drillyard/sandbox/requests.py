"""The JSON that the code in `inside/` is told what to do with."""

import base64
import posixpath
from collections.abc import Mapping
from typing import Any

from drillyard.sandbox.file import File
from drillyard.sandbox.recipe import Copy


def _files(files: Mapping[str, File]) -> dict[str, Any]:
    return {name: [file.mode, base64.b64encode(file.data).decode()] for name, file in files.items()}


def copy(step: Copy) -> dict[str, Any]:
    files = {posixpath.join("/", path): file for path, file in step.files.items()}
    return {"origin": step.origin, "files": _files(files), "owner": step.owner, "name": step.name}
