"""The JSON that the code in `inside/` is told what to do with."""

import base64
import posixpath
import stat
from collections.abc import Iterable, Iterator
from typing import Any

from drillyard.sandbox.file import Copy, File

_INLINE_BYTES = 4096


def copy(step: Copy) -> dict[str, Any]:
    """Of a large file it gives only the size. Its bytes are expected on standard input, as `contents` gives them."""
    files = [
        (posixpath.join("/", path), file.mode, file.size if _is_large(file) else base64.b64encode(file.data).decode())
        for path, file in step.files.items()
    ]
    return {"origin": step.origin, "files": files, "owner": step.owner, "name": step.name}


def contents(steps: Iterable[Copy]) -> Iterator[bytes]:
    for step in steps:
        for file in filter(_is_large, step.files.values()):
            yield from file.chunks()


def _is_large(file: File) -> bool:
    return file.size > _INLINE_BYTES and not (stat.S_ISLNK(file.mode) or stat.S_ISDIR(file.mode))
