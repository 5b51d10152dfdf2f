"""A file on its way into a sandbox. A large one stays on the host's disk until it is needed."""

import hashlib
import io
from dataclasses import dataclass
from typing import BinaryIO

from drillyard.core.errors import TaskError


@dataclass(frozen=True)
class OnDisk:
    """Where a file's bytes lie on the host, and what they were when its task was loaded."""

    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class File:
    content: bytes | OnDisk
    mode: int = 0o644
    """It may mark a folder, or a link whose content is its target."""

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.size

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest() if isinstance(self.content, bytes) else self.content.sha256

    @property
    def data(self) -> bytes:
        """All of it at once. Use `open` for a file that may be large."""
        with self.open() as stream:
            return stream.read()

    def open(self) -> BinaryIO:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            return open(self.content.path, "rb")
        except OSError as error:
            raise TaskError(f"Cannot read {self.content.path}: {error.strerror}. Load the task again.") from None
