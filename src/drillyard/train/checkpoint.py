"""All that a run needs to go on, in one file that is replaced atomically."""

import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from drillyard.core.errors import DrillyardError
from drillyard.rollout import models
from drillyard.train.learner import Learner

FORMAT = 1
NAME = "checkpoint.pt"


@dataclass
class RunPosition:
    """How far a run is. No random state is kept: every draw is seeded by the run's seed and its place in the run."""

    step: int = 0
    idle_steps: int = 0
    """How many steps in a row have had no learning signal."""
    episodes: int = 0
    faults: int = 0
    yields: dict[str, float] = field(default_factory=dict)


def save(run: Path, learner: Learner, position: RunPosition) -> None:
    """Also writes the policy as a model, and removes the earlier models that the settings do not keep."""
    learner.networks.save_step(run / models.FOLDER / f"step-{position.step}")
    state = {
        "format": FORMAT,
        "position": asdict(position),
        "version": learner.model.version,
        "parameters": [parameter.detach() for parameter in learner.parameters],
        "optimizer": learner.optimizer.state_dict(),
    }
    with (partial := run / f".{NAME}.partial").open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(run / NAME)
    saved = models.saved_models(run)
    steps = [step for step in saved if step <= position.step]  # a later one is left from before a kill
    for step in saved.keys() - {*steps[-learner.settings.keep_checkpoints :], models.best_step(run, set(steps))}:
        shutil.rmtree(saved[step])


def restore(run: Path, learner: Learner) -> RunPosition | None:
    if not (path := run / NAME).exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises half a dozen kinds for a damaged file
        raise DrillyardError(
            f"{path} is damaged ({type(error).__name__}). Restore it from a copy, or remove it to train from the start."
        ) from None
    if state["format"] != FORMAT:
        raise DrillyardError(f"{path} is in a format that this drillyard does not know. Upgrade drillyard.")
    if [saved.shape for saved in state["parameters"]] != [parameter.shape for parameter in learner.parameters]:
        raise DrillyardError(f"{path} was made from another model. Put that one back, or choose another --out-dir.")
    for parameter, saved in zip(learner.parameters, state["parameters"], strict=True):
        parameter.data.copy_(saved)
    learner.optimizer.load_state_dict(state["optimizer"])
    learner.model.version = state["version"]
    return RunPosition(**state["position"])
