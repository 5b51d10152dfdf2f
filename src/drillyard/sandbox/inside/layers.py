"""The warden's work on the store. Each job runs in a child of its own, whose working folder is the store."""

import os
from typing import Any

from . import files, launch, linux

Request = dict[str, Any]


def run(request: Request) -> None:
    """A trusted program of the host."""
    os.execvpe(request["argv"][0], request["argv"], {"PATH": request["path"]})


def save(request: Request) -> None:
    """Copy what a sandbox has written. `launcher` is the process whose mount table holds that."""
    target = _new_folder(request["target"])
    linux.setns(os.open(f"/proc/{request['launcher']}/ns/mnt", os.O_RDONLY), linux.NEWNS)
    os.chroot(launch.UPPER)
    files.copy_root(target, request["skip"])


def add(request: Request) -> None:
    """Make a layer from copies alone, with no sandbox, since nothing of the image runs."""
    launch.mount_root(request["layers"], request["disk_mb"])
    store, upper = os.open(".", os.O_RDONLY), os.open(launch.UPPER, os.O_RDONLY)
    os.chroot(launch.ROOT)
    os.chdir("/")
    for copy in request["copies"]:
        try:
            files.write(copy)
        except (OSError, LookupError) as error:
            raise ValueError(f"{copy['origin']}: {error}") from None
    os.fchdir(store)
    target = _new_folder(request["target"])
    os.fchdir(upper)
    os.chroot(".")
    files.copy_root(target)


def flatten(request: Request) -> None:
    """Copy a whole image into one layer."""
    target = _new_folder(request["target"])
    os.fchdir(linux.image_tree(request["layers"]))
    os.chroot(".")
    files.copy_root(target)


def unpack(request: Request) -> None:
    from . import archives

    archives.unpack(request["target"], owners=request["owners"])


def pack(request: Request) -> None:
    from . import archives

    archives.pack(request["layer"], request["skip"])


def _new_folder(path: str) -> int:
    os.mkdir(path, 0o755)
    return os.open(path, os.O_RDONLY)
