"""Writes and copies trees of files. Callers first make the tree this process's root, so that no link leads out."""

import base64
import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from . import users

OPAQUE = "user.overlay.opaque"
"""Marks a folder of a layer that replaces the one below it."""


def create(path: str, data: bytes, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str) -> None:
    if is_folder(path):
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def walk(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """All that is under `folder`, parents first. An entry that vanishes meanwhile is left out."""
    pending = [folder]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    pending += [entry.path] if stat.S_ISDIR(status.st_mode) else []
                    yield entry.path, status


def write(copy: dict[str, Any]) -> None:
    """Carry out a `Copy`. Folders that it makes have mode 755 and the files' owner; those that exist stay as found."""
    owner = users.find(copy["owner"]) if copy["owner"] else users.ROOT

    def make_folder(path: str, mode: int = 0o755) -> None:
        if not os.path.isdir(path):
            make_folder(os.path.dirname(path))
            os.mkdir(path)
            os.chown(path, owner.uid, owner.gid)
            os.chmod(path, mode)

    for path, mode, text in copy["files"]:
        if stat.S_ISDIR(mode):
            make_folder(path, stat.S_IMODE(mode))
            continue
        if copy["name"] and os.path.isdir(path):
            path = f"{path}/{copy['name']}"
        make_folder(os.path.dirname(path))
        with suppress(FileNotFoundError):
            os.unlink(path)
        if stat.S_ISLNK(mode):
            os.symlink(base64.b64decode(text), path)
        elif isinstance(text, int):
            _receive(path, text)
        else:
            create(path, base64.b64decode(text), 0o600)
        os.lchown(path, owner.uid, owner.gid)
        if not stat.S_ISLNK(mode):
            os.chmod(path, stat.S_IMODE(mode))


def _receive(path: str, size: int) -> None:
    """A large file's bytes come on standard input."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        while size:
            if not (data := os.read(0, min(size, 1 << 20))):
                raise OSError(f"{path} did not arrive whole")
            size -= file.write(data)


def copy_root(target: int, skip: str = "") -> None:
    """Copy all of / into the empty folder `target`, with owners, times, links, holes and overlay marks.

    Paths that match the regular expression `skip` are left out.
    """
    os.fchdir(target)  # so the source is /path, and the copy is ./path
    linked: dict[tuple[int, int], str] = {}
    folders = []
    for path, status in walk("/"):
        copy, identity = f".{path}", (status.st_dev, status.st_ino)
        if re.fullmatch(skip, path):
            continue
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(copy)
            folders.append((path, status))
        elif identity in linked:
            os.link(linked[identity], copy, follow_symlinks=False)
        else:
            with suppress(FileNotFoundError):
                _copy_entry(path, copy, status)
                _copy_status(path, status)
                if status.st_nlink > 1:
                    linked[identity] = copy
    for path, status in reversed(folders):
        _copy_status(path, status)


def _copy_entry(path: str, copy: str, status: os.stat_result) -> None:
    if stat.S_ISLNK(status.st_mode):
        return os.symlink(os.readlink(path), copy)
    if not stat.S_ISREG(status.st_mode):
        return os.mknod(copy, status.st_mode, status.st_rdev)
    source = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(source, "rb", buffering=0), open(copy, "xb", buffering=0) as file:
        file.truncate(status.st_size)
        start = 0
        try:
            while (start := os.lseek(source, start, os.SEEK_DATA)) < status.st_size:
                end = min(status.st_size, os.lseek(source, start, os.SEEK_HOLE))
                file.seek(start)
                start += os.sendfile(file.fileno(), source, start, end - start) or end
        except OSError as error:
            if error.errno != errno.ENXIO:  # only a hole is left
                raise
    return None


def _copy_status(path: str, status: os.stat_result) -> None:
    copy = f".{path}"
    os.lchown(copy, status.st_uid, status.st_gid)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(copy, stat.S_IMODE(status.st_mode))
        with suppress(FileNotFoundError):
            for name in os.listxattr(path, follow_symlinks=False):
                if name == OPAQUE:
                    os.setxattr(copy, name, b"y")
                elif not name.startswith("user.overlay."):
                    with suppress(OSError):  # the store's file system may not have them
                        os.setxattr(copy, name, os.getxattr(path, name, follow_symlinks=False))
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
