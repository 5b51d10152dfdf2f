"""Files as a tar archive, on their way into or out of a sandbox. A large file is never held in memory."""

import hashlib
import posixpath
import stat
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from drillyard.core.errors import FaultError
from drillyard.sandbox.file import CHUNK_BYTES, File, OnDisk

MAX_ENTRIES = 200_000
_SMALL_BYTES, _MEMORY_BYTES = 64 << 10, 16 << 20


class NoArchive(FaultError):
    """The sandbox runs, but its `tar` is missing or does not work."""


def pack(files: Mapping[str, File]) -> Iterator[bytes]:
    for path, file in files.items():
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.mode = stat.S_IMODE(file.mode)
        if stat.S_ISDIR(file.mode):
            entry.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(file.mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, file.data.decode(errors="surrogateescape")
        else:
            entry.size = file.size
        yield entry.tobuf()
        if entry.size:
            yield from file.chunks()
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(tarfile.RECORDSIZE)


def unpack(archive: Path, folder: Path) -> dict[str, File]:
    """Files, folders and links by absolute path. Contents that are not small are put in `folder`, under numbers."""
    files: dict[str, File] = {}
    held = 0
    try:
        with tarfile.open(archive, "r:") as entries:
            for number, entry in enumerate(entries):
                if number >= MAX_ENTRIES:
                    raise FaultError(f"More than {MAX_ENTRIES} files were to be copied out of the sandbox.")
                path, mode = _absolute(entry.name), entry.mode & 0o777
                if entry.isdir():
                    files[path] = File(b"", stat.S_IFDIR | mode)
                elif entry.issym():
                    files[path] = File(entry.linkname.encode(errors="surrogateescape"), stat.S_IFLNK | 0o777)
                elif entry.islnk() and _absolute(entry.linkname) in files:
                    files[path] = files[_absolute(entry.linkname)]
                elif entry.isfile() and not entry.issparse() and (source := entries.extractfile(entry)):
                    if entry.size <= _SMALL_BYTES and (held := held + entry.size) <= _MEMORY_BYTES:
                        files[path] = File(source.read(), mode)
                        continue
                    digest = hashlib.sha256()
                    with open(spooled := folder / str(number), "wb") as sink:
                        while data := source.read(CHUNK_BYTES):
                            digest.update(data)
                            sink.write(data)
                    files[path] = File(OnDisk(str(spooled), entry.size, digest.hexdigest()), mode)
    except tarfile.TarError as error:
        raise NoArchive(f"Could not copy files out of the sandbox: its `tar` gave no archive ({error}).") from None
    return files


def within(paths: Sequence[str], files: Mapping[str, File]) -> dict[str, File]:
    """Those at or under `paths`. One beneath a link is left out, since writing it elsewhere would follow the link."""
    tops = tuple(_absolute(path).rstrip("/") + "/" for path in paths)
    links = {path for path, file in files.items() if stat.S_ISLNK(file.mode)}
    return {
        path: file
        for path, file in files.items()
        if f"{path}/".startswith(tops) and links.isdisjoint(map(str, PurePosixPath(path).parents))
    }


def _absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))
