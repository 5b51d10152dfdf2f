"""The cache of image layers. A layer is named by a hash of what made it, and appears whole or not at all."""

import asyncio
import hashlib
import json
import os
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from pathlib import Path
from typing import IO

import platformdirs

from drillyard.core.errors import DrillyardError
from drillyard.sandbox import file_systems
from drillyard.sandbox.host import require_linux
from drillyard.sandbox.user_ids import id_map

if sys.platform == "linux":
    import fcntl

FORMAT = 1


def cache_dir() -> Path:
    require_linux()
    return Path(os.environ.get("DRILLYARD_CACHE") or platformdirs.user_cache_dir("drillyard")).absolute()


@cache
def store_dir() -> Path:
    """Layers are named relative to this folder: `layers/<key>`."""
    top, ids = cache_dir(), id_map()
    path = top / f"images-v{FORMAT}" / ids.name
    try:
        # Layers hold set-uid files that task scripts made, so other users must not reach them.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (path, *(path / name for name in ("layers", "partial", "locks", "bases", "empty"))):
            folder.mkdir(exist_ok=True)
            os.chown(folder, ids.uids[0][1], ids.gids[0][1])
    except OSError as error:
        remedy = file_systems.advice(top) or "Set DRILLYARD_CACHE to another folder."
        raise DrillyardError(f"Cannot use {path}: {error.strerror}. {remedy}") from None
    return path


def layer_name(*recipe: object) -> str:
    return "layers/" + hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:24]


@cache
def _lease() -> int:
    """A shared lock that this process holds from its first use of a layer until it ends."""
    fd = os.open(store_dir() / "locks" / "store", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_SH)
    except OSError as error:  # jobs that share it would not see each other
        raise DrillyardError(f"Cannot lock a file: {error.strerror}. {file_systems.advice(cache_dir())}") from None
    return fd


@contextmanager
def exclusive() -> Iterator[None]:
    """For removing layers, which must not happen under another run."""
    try:
        fcntl.flock(_lease(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    except BlockingIOError:
        raise DrillyardError("Another drillyard process is using the images. Prune them when it has ended.") from None
    finally:
        fcntl.flock(_lease(), fcntl.LOCK_SH)


def has_layer(name: str) -> bool:
    _lease()
    return (store_dir() / name).is_dir()


def note_use(name: str) -> None:
    """Pruning by age goes by the time of a layer's lock file."""
    _lock_file(name).close()


def last_used(name: str) -> float:
    """In seconds since the epoch."""
    lock = store_dir() / "locks" / Path(name).name
    return (lock if lock.exists() else store_dir() / name).stat().st_mtime


def is_being_built(name: str) -> bool:
    with _lock_file(name) as file:
        return not _try_lock(file)


def _lock_file(name: str) -> IO[str]:
    return (store_dir() / "locks" / Path(name).name).open("w")


def forget(name: str) -> None:
    """Remove the lock file of a name that nobody can ask for any more."""
    (store_dir() / "locks" / Path(name).name).unlink(missing_ok=True)


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@asynccontextmanager
async def locked(name: str) -> AsyncIterator[None]:
    """Held by whoever makes a layer, across tasks and processes. The kernel frees it after a kill."""
    with _lock_file(name) as file:
        delay_s = 0.005
        while not _try_lock(file):
            await asyncio.sleep(delay_s)
            delay_s = min(0.25, delay_s * 1.5)
        yield


async def ensure_layer(name: str, fill: Callable[[str], Awaitable[None]]) -> None:
    """Unless the layer exists, have `fill` create it at the path it is given, relative to the store."""
    if has_layer(name):
        return
    async with locked(name):
        if not has_layer(name):
            partial = f"partial/{Path(name).name}.{secrets.token_hex(4)}"
            await fill(partial)
            (store_dir() / partial).rename(store_dir() / name)
