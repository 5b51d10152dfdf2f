"""All that a run needs to go on, in one file that is replaced atomically."""

import os
from pathlib import Path

import torch

from drillyard.core.errors import DrillyardError
from drillyard.train.learner import Learner

FORMAT = 1
_NAME = "checkpoint.pt"


def save(run: Path, learner: Learner, step: int) -> None:
    state = {
        "format": FORMAT,
        "step": step,
        "version": learner.model.version,
        "parameters": [parameter.detach() for parameter in learner.parameters],
        "optimizer": learner.optimizer.state_dict(),
    }
    with (partial := run / f".{_NAME}.partial").open("wb") as file:
        torch.save(state, file)
        os.fsync(file.fileno())
    partial.replace(run / _NAME)


def restore(run: Path, learner: Learner) -> int:
    """The number of steps done. Randomness and the order of tasks follow from the seed and the step."""
    if not (run / _NAME).exists():
        return 0
    state = torch.load(run / _NAME, map_location="cpu", weights_only=True)
    if state["format"] != FORMAT:
        raise DrillyardError(f"{run / _NAME} is in a format that this drillyard does not know. Upgrade drillyard.")
    for parameter, saved in zip(learner.parameters, state["parameters"], strict=True):
        parameter.data.copy_(saved)
    learner.optimizer.load_state_dict(state["optimizer"])
    learner.model.version = state["version"]
    return int(state["step"])
