"""The JSON that the code in `inside/` is told what to do with."""

import base64
import posixpath
import stat
from typing import Any

from drillyard.sandbox.file import File
from drillyard.sandbox.recipe import Copy

_INLINE_BYTES = 4096


def streamed(step: Copy) -> dict[str, File]:
    """The files that are better sent on standard input than in a request, in the order in which they are read."""
    return {
        path: file for path, file in step.files.items() if file.size > _INLINE_BYTES and not stat.S_ISLNK(file.mode)
    }


def copy(step: Copy, *, streaming: bool = False) -> dict[str, Any]:
    """With `streaming`, only the size is given of each file that `streamed` names."""
    sized = streamed(step) if streaming else {}
    files = [
        (posixpath.join("/", path), file.mode, file.size if path in sized else base64.b64encode(file.data).decode())
        for path, file in step.files.items()
    ]
    return {"origin": step.origin, "files": files, "owner": step.owner, "name": step.name}
