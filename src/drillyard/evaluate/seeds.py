"""Runs one job once for each of several seeds, and gives the mean and spread of the results."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, TypeVar

from pydantic import BaseModel

from drillyard.core.progress import log
from drillyard.core.records import Frozen
from drillyard.evaluate.evaluation import RunSettings

S = TypeVar("S", bound=RunSettings)


class SeedsReport(Frozen):
    runs: Mapping[int, Mapping[str, Any]]
    """Each seed's own report."""
    pass_rates: Mapping[int, float | None]
    """Each seed's pass@1, which for `train` is that on the held-out tasks after the last step."""
    mean: float | None
    deviation: float | None
    """The sample standard deviation between seeds."""
    error: str | None = None


async def over_seeds(job: Callable[[S, Any], Awaitable[BaseModel]], settings: S, out_dir: Path | None) -> Any:
    """With `settings.seeds`, each run goes to `seed-N` in `out_dir`. Without, this is the job itself."""
    if not settings.seeds:
        return await job(settings, out_dir)
    runs = {}
    for seed in dict.fromkeys(settings.seeds):
        log.info("Seed %d", seed)
        own = settings.model_copy(update={"seed": seed, "seeds": ()})
        runs[seed] = (await job(own, out_dir and out_dir / f"seed-{seed}")).model_dump(mode="json")
    found = {
        seed: run["pass_at_k"].get("1") if "pass_at_k" in run else run["eval_pass_rate"] for seed, run in runs.items()
    }
    rates = [rate for rate in found.values() if rate is not None]
    return SeedsReport(
        runs=runs,
        pass_rates=found,
        mean=fmean(rates) if rates else None,
        deviation=stdev(rates) if len(rates) > 1 else None,
        error=next((f"Seed {seed}: {run['error']}" for seed, run in runs.items() if run["error"]), None),
    )
