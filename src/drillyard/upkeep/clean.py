"""Removes files from the image store. Sandboxes themselves never need cleaning up: they end with their process."""

from itertools import islice

from drillyard.core.records import Frozen
from drillyard.sandbox import base_image, store
from drillyard.sandbox.launcher import run_on_store


class Cleaned(Frozen):
    cache: str
    layers: int
    size_mb: int
    freed_mb: int


async def clean(*, layers: bool = False, bases: bool = False) -> Cleaned:
    root = store.store_dir()
    before_mb = await _size_mb()
    if layers:
        with store.exclusive():
            for layer in (root / "layers").iterdir():
                if bases or f"layers/{layer.name}" != base_image.LAYER:
                    layer.rename(root / "partial" / f"{layer.name}.removed")  # never half a layer under its name
    abandoned = (f"partial/{path.name}" for path in (root / "partial").iterdir() if not store.is_being_built(path.stem))
    while batch := list(islice(abandoned, 1000)):
        await run_on_store(["rm", "-rf", "--", *batch])
    size_mb = await _size_mb()
    count = sum(1 for _ in (root / "layers").iterdir())
    return Cleaned(cache=str(root), layers=count, size_mb=size_mb, freed_mb=max(0, before_mb - size_mb))


async def _size_mb() -> int:
    # Other runs may be adding and renaming files meanwhile.
    return int((await run_on_store(["sh", "-c", "du -sm . 2>/dev/null; :"])).split()[0])
