"""Brings the files of one image into the build of another: COPY --from, and RUN --mount.

Every path is looked up while its own image is this process's root, so that no link leads out of that image.
"""

import fnmatch
import os
import re
import stat
from contextlib import suppress
from typing import Any

from . import files, linux, users

_FOLDERS = "/dev/shm/.mounts"  # the sandbox's own, and in no layer
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def enter(root: int) -> None:
    os.fchdir(root)
    os.chroot(".")


def copy(tree: int, step: dict[str, Any]) -> None:
    """Carry out a `CopyFrom`, from the image that is mounted at `tree` to this process's root."""
    root = os.open("/", os.O_RDONLY)
    copier = _Copier(users.find(step["owner"]) if step["owner"] else None, step["mode"])
    enter(tree)
    found = [path for source in step["sources"] for path in _find(source)]
    for path in found:
        enter(tree)
        parent, name = os.path.split(os.path.realpath(path))
        folder, is_folder = os.open(parent, _FOLDER), os.path.isdir(path)
        enter(root)
        target = step["target"]
        if not is_folder and (step["into_folder"] or len(found) > 1 or os.path.isdir(target)):
            target = os.path.join(target, os.path.basename(path))
        copier.make_folder(os.path.dirname(target))
        copier.copy(folder, name or ".", target)
        os.close(folder)
    enter(root)
    os.close(root)


def _find(glob: str) -> list[str]:
    paths = ["/"]
    for part in filter(None, os.path.normpath(f"/{glob}").split("/")):
        paths = [
            os.path.join(folder, name)
            for folder in paths
            if os.path.isdir(folder)
            for name in sorted(os.listdir(folder))
            if name == part or fnmatch.fnmatchcase(name, part)
        ]
    paths = [path for path in paths if os.path.exists(path)]
    if not paths and not re.search(r"[*?[]", glob):
        raise LookupError(f"the stage or image that it copies from has no {glob}")
    return paths


class _Copier:
    def __init__(self, owner: users.User | None, mode: int | None) -> None:
        self._owner, self._mode = owner, mode
        self._linked: dict[tuple[int, int], str] = {}

    def make_folder(self, path: str) -> None:
        if not os.path.isdir(path):
            self.make_folder(os.path.dirname(path))
            os.mkdir(path, 0o755)
            os.chown(path, *(self._owner or users.ROOT)[1:3])

    def copy(self, folder: int, name: str, target: str) -> None:
        """A folder is merged into one that exists, which stays as it was found."""
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            if is_new := not os.path.isdir(target):
                os.mkdir(target)
            inner = os.open(name, _FOLDER, dir_fd=folder)
            for entry in os.listdir(inner):
                self.copy(inner, entry, os.path.join(target, entry))
            os.close(inner)
            if not is_new:
                return
        else:
            with suppress(FileNotFoundError):
                os.unlink(target)
            identity = status.st_dev, status.st_ino
            if status.st_nlink > 1 and (first := self._linked.setdefault(identity, target)) != target:
                os.link(first, target, follow_symlinks=False)
                return
            _copy_entry(folder, name, target, status)
        os.lchown(target, *(self._owner[1:3] if self._owner else (status.st_uid, status.st_gid)))
        if not stat.S_ISLNK(status.st_mode):
            os.chmod(target, stat.S_IMODE(status.st_mode) if self._mode is None else self._mode)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _copy_entry(folder: int, name: str, target: str, status: os.stat_result) -> None:
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(name, dir_fd=folder), target)
    elif stat.S_ISREG(status.st_mode):
        with (
            open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as source,
            open(target, "xb") as file,
        ):
            while os.sendfile(file.fileno(), source.fileno(), None, 1 << 30):
                pass
    else:
        os.mknod(target, status.st_mode)


def subtree(path: str) -> int:
    """A detached mount of a path of this process's root."""
    if not os.path.exists(path):
        raise LookupError(f"the stage or image that it mounts has no {path}")
    return linux.clone_tree(os.path.realpath(path))


def empty_folder(mount: dict[str, Any]) -> int:
    """A detached mount of the folder of that name, which is made when it is first asked for."""
    if not os.path.isdir(path := f"{_FOLDERS}/{mount['name']}"):
        os.makedirs(path)
        os.chown(path, *mount["owner"])
        os.chmod(path, mount["mode"])
    return linux.clone_tree(path)


def attach(tree: int, target: str) -> dict[str, Any]:
    """Returns what `detach` needs to leave no trace."""
    made = []
    target = path = os.path.realpath(target)
    while not os.path.lexists(path):
        made.append(path)
        path = os.path.dirname(path)
    if stat.S_ISDIR(os.fstat(tree).st_mode):
        os.makedirs(target, 0o755, exist_ok=True)
    elif made:
        os.makedirs(os.path.dirname(target), 0o755, exist_ok=True)
        files.create(target, b"", 0o644)
    linux.attach(tree, target)
    return {"target": target, "made": made}


def detach(attached: dict[str, Any]) -> None:
    linux.detach(attached["target"])
    for path in attached["made"]:
        with suppress(OSError):  # the step put files of its own there
            (os.rmdir if files.is_folder(path) else os.unlink)(path)
