"""Removes files from the image store. Sandboxes themselves never need cleaning up: they end with their process."""

import json
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from drillyard.core.errors import UsageError
from drillyard.core.records import Frozen
from drillyard.sandbox import builtin, store
from drillyard.sandbox.backends import limits
from drillyard.sandbox.backends.choose import backend
from drillyard.sandbox.backends.containers import Docker
from drillyard.sandbox.backends.engine import Engine
from drillyard.sandbox.backends.launcher import run_on_store


class Cleaned(Frozen):
    cache: str
    layers: int
    size_mb: int
    freed_mb: int
    engine_images_removed: int = 0


async def clean(
    *, layers: bool = False, bases: bool = False, unused_days: float = 0, sandbox: str = "bubblewrap"
) -> Cleaned:
    """With `layers`, prune those that no run has used for `unused_days`, and the copies that `sandbox` keeps."""
    if not unused_days >= 0:
        raise UsageError("--unused-days cannot be negative.")
    has_engine = issubclass(backend(sandbox), Docker)
    root = store.store_dir()
    before_mb, removed = await _size_mb(), 0
    if layers:
        with store.exclusive():
            _prune(root, bases, time.time() - unused_days * 86400)
            removed = await Engine(sandbox).remove_images() if has_engine else 0
    abandoned = (f"partial/{path.name}" for path in (root / "partial").iterdir() if not store.is_being_built(path.stem))
    while batch := list(islice(abandoned, 1000)):
        await run_on_store(["rm", "-rf", "--", *batch])
    limits.remove_abandoned()
    size_mb = await _size_mb()
    count = sum(1 for _ in (root / "layers").iterdir())
    freed_mb = max(0, before_mb - size_mb)
    return Cleaned(cache=str(root), layers=count, size_mb=size_mb, freed_mb=freed_mb, engine_images_removed=removed)


def _prune(root: Path, bases: bool, used_before: float) -> None:
    kept = set() if bases else {builtin.LAYER}
    for record in [] if bases else (root / "bases").glob("*.json"):
        with suppress(ValueError, KeyError):
            kept.add(json.loads(record.read_text())["layer"])
    for layer in (root / "layers").iterdir():
        name = f"layers/{layer.name}"
        if name not in kept and store.last_used(name) <= used_before:
            layer.rename(root / "partial" / f"removed.{layer.name}")  # never half a layer under its name
            store.forget(name)


async def _size_mb() -> int:
    # Other runs may be adding and renaming files meanwhile.
    return int((await run_on_store(["sh", "-c", "du -sm . 2>/dev/null; :"])).split()[0])
