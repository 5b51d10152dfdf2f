"""A file on its way into a sandbox. A large one stays on the host's disk until it is needed."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import BinaryIO

from drillyard.core.errors import TaskError

CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class OnDisk:
    """Where a file's bytes lie on the host, and what they were when its task was loaded."""

    path: str
    size: int
    sha256: str

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "OnDisk":
        status = os.stat(path)
        return cls(os.fspath(path), status.st_size, _sha256(os.fspath(path), status.st_ino, status.st_ctime_ns))


@lru_cache(maxsize=1 << 16)
def _sha256(path: str, inode: int, changed_ns: int) -> str:
    """The other arguments change whenever the file does."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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

    def chunks(self) -> Iterator[bytes]:
        with self.open() as stream:
            while data := stream.read(CHUNK_BYTES):
                yield data

    def open(self) -> BinaryIO:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            if OnDisk.of(self.content.path) != self.content:  # caches are keyed by the hash
                raise TaskError(f"{self.content.path} has changed since its task was loaded. Run the command again.")
            return open(self.content.path, "rb")
        except OSError as error:
            raise TaskError(f"Cannot read {self.content.path}: {error.strerror}. Load the task again.") from None


@dataclass(frozen=True)
class Copy:
    origin: str
    """Where a recipe asks for it, for messages."""
    files: Mapping[str, File]
    """By absolute path in the image. A mode may mark a folder, or a link whose data is its target."""
    owner: str | None = None
    name: str | None = None
    """What a single file is called if its path turns out to be a folder."""
