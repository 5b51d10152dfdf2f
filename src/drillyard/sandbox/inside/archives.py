"""Turns tar archives into layers and back, from inside the layer's folder as the root, so that no entry leads out.

The warden imports this only in the child that does the work.
"""

import bz2  # noqa: F401 - tarfile imports these late, when nothing may be imported
import gzip  # noqa: F401
import lzma  # noqa: F401
import os
import shutil
import stat
import sys
import tarfile
from contextlib import suppress

from . import files

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MAX_ID = 65535
_MAX_GIB, _MAX_ENTRIES = 16, 1_000_000


def _confine(folder: str) -> None:
    sys.meta_path = []
    os.chroot(folder)
    os.chdir("/")


def unpack(folder: str, *, owners: bool, limited: bool) -> None:
    """Lay the archive on standard input over what `folder` holds, obeying an OCI layer's whiteouts."""
    os.makedirs(folder, exist_ok=True)
    _confine(folder)
    ours: set[str] = set()
    with open(0, "rb") as source, tarfile.open(fileobj=source, mode="r:*") as archive:
        size = 0
        for count, entry in enumerate(archive):
            size += entry.size
            if limited and (size > _MAX_GIB << 30 or count >= _MAX_ENTRIES):
                raise ValueError(f"it holds more than {_MAX_GIB} GiB or {_MAX_ENTRIES:,} entries")
            parent, name = os.path.split(os.path.normpath(f"/{entry.name.lstrip('/')}"))
            if not name or entry.ischr() or entry.isblk():  # a user namespace cannot make devices
                continue
            os.makedirs(parent, exist_ok=True)
            path = os.path.join(parent, name)
            if name == _OPAQUE:
                for old in [old for old, _ in files.walk(parent) if old not in ours]:
                    files.remove(old)
            elif name.startswith(_WHITEOUT):
                files.remove(os.path.join(parent, name.removeprefix(_WHITEOUT)))
            else:
                _extract(archive, entry, path, owners)
                while path != "/" and path not in ours:
                    ours.add(path)
                    path = os.path.dirname(path)


def _extract(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: str, owners: bool) -> None:
    if not (entry.isdir() and files.is_folder(path)):
        files.remove(path)
    if entry.islnk():
        os.link(f"/{entry.linkname}", path, follow_symlinks=False)
        return
    if entry.isdir():
        os.makedirs(path, exist_ok=True)
    elif entry.issym():
        os.symlink(entry.linkname, path)
    elif content := archive.extractfile(entry):
        with open(path, "xb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
    else:
        os.mkfifo(path)
    if owners:
        os.lchown(path, *(number if number <= _MAX_ID else 0 for number in (entry.uid, entry.gid)))
    if not entry.issym():
        os.chmod(path, stat.S_IMODE(entry.mode))
    os.utime(path, (entry.mtime, entry.mtime), follow_symlinks=False)


def pack(layer: str, skip: list[str]) -> None:
    """Write a layer to standard output as an archive, and the paths that it removes to standard error."""
    _confine(layer)
    setattr(tarfile, "pwd", None)  # noqa: B010 - looking names up would load libraries from the layer
    setattr(tarfile, "grp", None)  # noqa: B010
    with open(1, "wb") as output, tarfile.open(fileobj=output, mode="w|") as archive:
        for path, status in files.walk("/"):
            if path in skip:
                continue
            removes = stat.S_ISCHR(status.st_mode)
            if not removes:
                archive.add(path, recursive=False)
            if stat.S_ISDIR(status.st_mode):
                with suppress(OSError):
                    removes = bool(os.getxattr(path, files.OPAQUE))
            if removes:
                os.write(2, os.fsencode(path) + b"\0")
