"""Finds the objects of an image's git repositories, which a sandbox copies among its own writes before it starts.

An unprivileged overlay gives a file of the image a new inode when it is first linked to. `git clone` of a folder links
every object, takes the new inode for tampering, and fails.
"""

import asyncio
import os
from collections.abc import Sequence

from drillyard.sandbox import store

MAX_FILES, MAX_BYTES = 2000, 16 << 20
_SKIPPED = {"usr", "node_modules", "site-packages", ".cache", "dpkg"}
_MAX_REMEMBERED = 4096
_found: dict[str, list[str]] = {}


async def in_layers(layers: Sequence[str]) -> list[str]:
    """Their absolute paths. The lowest layer is a base, and is not searched."""
    paths = []
    for layer in layers[1:]:
        if (found := _found.get(layer)) is None:
            found = _found[layer] = await asyncio.to_thread(_search, str(store.store_dir() / layer))
            if len(_found) > _MAX_REMEMBERED:
                del _found[next(iter(_found))]
        paths += found
    return paths


def _search(top: str) -> list[str]:
    """Nothing, if they are too many to copy for each episode."""
    paths = []
    for folder, folders, names in os.walk(top):
        folders[:] = set(folders) - _SKIPPED
        parent, name = os.path.split(folder)
        if os.path.basename(parent) == "objects" and (len(name) == 2 or name in ("pack", "info")):
            paths += [f"{folder}/{name}" for name in names]
            if len(paths) > MAX_FILES:
                return []
    size = sum(os.lstat(path).st_size for path in paths)
    return [path.removeprefix(top) for path in paths] if size <= MAX_BYTES else []
