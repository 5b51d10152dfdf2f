"""Reduces all that a verifier's trial run wrote to a layer that holds its tools and nothing else."""

import json
import os
import re
import shutil
import stat
from contextlib import suppress
from functools import partial
from typing import Any

from . import files

FOLDER = "/.verifier"
"""What the verifier keeps for itself, as `tools.bash` lays it out. A grader gets its own writable copy."""
ROOT = f"{FOLDER}/root"
"""The installed files alone, for the view to lay over folders of the agent's."""
INDEX = f"{FOLDER}/index.json"
SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# What decides, under /etc, which code a program loads or runs when it starts.
ETC_FROM_IMAGE = ("ld.so.preload", "ld.so.cache", "alternatives", "python3")
_SAVED = f"{FOLDER}/saved"
_SHARED_BYTES = 32 << 10
_ALIKE = ("st_size", "st_mode", "st_uid", "st_gid")
# uv would take its build of an untouched project for a build of the agent's.
_STALE = re.compile(rf"{FOLDER}/(uv/sdists-v\d+/(path|editable)|installer\.\d+|mark\.\d+|installed|missed|links)")


def keep_tools(request: dict[str, Any]) -> None:
    """A job on the store. `target` is the saved layer, which is changed in place.

    `sibling` is the layer of the same script on another image, if there is one.
    """
    sibling = os.open(request["sibling"], os.O_RDONLY) if request["sibling"] else None
    os.chroot(request["target"])
    os.chdir("/")
    with open(f"{FOLDER}/installed", "rb") as file:
        installed = set(map(os.fsdecode, file.read().split(b"\0")))
    for path, status in list(files.walk(_SAVED)):
        if not stat.S_ISDIR(status.st_mode) and not os.path.lexists(place := path.removeprefix(_SAVED)):
            os.renames(path, place)
    files.remove(_SAVED)
    owned = []
    if sibling is not None:
        _share_large_files(sibling)
    entries = list(files.walk("/"))
    for path, status in entries:
        removed = stat.S_ISCHR(status.st_mode)
        if path not in installed and not (removed and os.path.dirname(path) in installed):
            continue
        owned.append(path)
        if not removed and not stat.S_ISDIR(status.st_mode):
            _make_folder(os.path.dirname(path))
            os.link(path, ROOT + path, follow_symlinks=False)
    kept = set(owned)
    for path, status in reversed(entries):
        top, _, rest = path[1:].partition("/")
        if top == FOLDER[1:]:
            if _STALE.fullmatch(path) or (rest == "venvs" and not request["venvs"]):
                (shutil.rmtree if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
        elif path in kept and (top in SYSTEM or (top == "etc" and rest.startswith(ETC_FROM_IMAGE))):
            continue
        elif not stat.S_ISDIR(status.st_mode):
            os.unlink(path)
        elif not os.listdir(path):
            os.rmdir(path)
    os.makedirs(ROOT, 0o755, exist_ok=True)
    with open(INDEX, "x") as index:
        json.dump({"owned": owned, "home": request["home"]}, index)


def _share_large_files(sibling: int) -> None:
    """uv and its Python are most of a layer, and the same on every image, so they are kept once."""
    for path, status in list(files.walk("/")):
        # Python's compiled files go by their source's time, which a link would change.
        if not stat.S_ISREG(status.st_mode) or status.st_size < _SHARED_BYTES or path.endswith(".py"):
            continue
        for other in (path[1:], ROOT[1:] + path):
            with suppress(OSError):
                theirs = os.lstat(other, dir_fd=sibling)
                if all(getattr(theirs, key) == getattr(status, key) for key in _ALIKE):
                    with open(path, "rb") as ours, open(os.open(other, os.O_RDONLY, dir_fd=sibling), "rb") as file:
                        if any(data != file.read(len(data)) for data in iter(partial(ours.read, 1 << 20), b"")):
                            continue
                    os.link(other, f"{path}.shared", src_dir_fd=sibling)
                    os.replace(f"{path}.shared", path)
                    break


def _make_folder(path: str) -> None:
    if path != "/" and not os.path.isdir(ROOT + path):
        _make_folder(os.path.dirname(path))
        os.makedirs(ROOT + path)
        status = os.lstat(path)
        os.chown(ROOT + path, status.st_uid, status.st_gid)
        os.chmod(ROOT + path, stat.S_IMODE(status.st_mode))
