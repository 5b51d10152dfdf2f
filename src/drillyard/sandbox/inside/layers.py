"""The warden's work on the store. Each job runs in a child of its own, whose working folder is the store."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import files, launch, linux, stages
from .tools import keep_tools  # noqa: F401 - a job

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
    sources = {tuple(copy["stage"]) for copy in request["copies"] if "stage" in copy}
    trees = {layers: linux.image_tree(layers) for layers in sources}
    launch.mount_root(request["layers"], request["disk_mb"], request["folder"])
    store, upper = os.open(".", os.O_RDONLY), os.open(launch.UPPER, os.O_RDONLY)
    os.chroot(launch.ROOT)
    os.chdir("/")
    for copy in request["copies"]:
        with _blaming(copy):
            if "stage" in copy:
                stages.copy(trees[tuple(copy["stage"])], copy)
            else:
                files.write(copy)
    os.fchdir(store)
    target = _new_folder(request["target"])
    os.fchdir(upper)
    os.chroot(".")
    files.copy_root(target)


def copy_from(request: Request) -> None:
    """Copy files of another image into a build's sandbox."""
    tree = linux.image_tree(request["step"]["stage"])
    linux.setns(_mount_table(request), linux.NEWNS)
    with _blaming(request["step"]):
        stages.copy(tree, request["step"])


def mount(request: Request) -> None:
    """Mount a folder in a build's sandbox, and print what `unmount` needs. What is written to it reaches no layer."""
    wanted, table = request["mount"], _mount_table(request)
    if wanted["stage"]:
        launch.mount_root(wanted["stage"], request["disk_mb"], request["spare_folder"])
        os.chroot(launch.ROOT)
        os.chdir("/")
    with _blaming(wanted):
        tree = stages.subtree(os.path.join("/", wanted["source"])) if wanted["stage"] else None
        linux.setns(table, linux.NEWNS)
        attached = stages.attach(stages.empty_folder(wanted) if tree is None else tree, wanted["target"])
    os.write(1, json.dumps(attached).encode())


def unmount(request: Request) -> None:
    linux.setns(_mount_table(request), linux.NEWNS)
    for attached in request["attached"]:
        stages.detach(attached)


def _mount_table(request: Request) -> int:
    """A sandbox's mount namespace. Joining it makes the sandbox's root this process's own."""
    return os.open(f"/proc/{launch.find_init(request['launcher'])}/ns/mnt", os.O_RDONLY)


@contextmanager
def _blaming(step: Request) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError) as error:
        raise ValueError(f"{step['origin']}: {error}") from None


def try_store(request: Request) -> None:
    """Make a small layer at `target`, with all that every layer needs, and read it through an overlay."""
    layer = request["target"]
    os.mkdir(layer, 0o755)
    files.create(f"{layer}/file", b"", 0o644)
    os.symlink("file", f"{layer}/link")
    os.chown(f"{layer}/file", request["owner"], request["owner"])
    os.chmod(f"{layer}/file", 0o4750)
    found = os.stat("link", dir_fd=linux.image_tree([layer]))
    if (found.st_uid, found.st_mode & 0o7777) != (request["owner"], 0o4750):
        raise ValueError("a file does not keep its owner and mode")


def flatten(request: Request) -> None:
    """Copy a whole image into one layer."""
    target = _new_folder(request["target"])
    os.fchdir(linux.image_tree(request["layers"]))
    os.chroot(".")
    files.copy_root(target)


def unpack(request: Request) -> None:
    from . import archives

    archives.unpack(request["target"], owners=request["owners"], limited=request.get("limited", False))


def pack(request: Request) -> None:
    from . import archives

    archives.pack(request["layer"], request["skip"])


def _new_folder(path: str) -> int:
    os.mkdir(path, 0o755)
    return os.open(path, os.O_RDONLY)
