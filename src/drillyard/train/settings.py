"""The trainer's settings. docs/training.md explains each."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from drillyard.evaluate.evaluation import RunSettings


class TrainSettings(RunSettings):
    steps: int = Field(default=20, ge=0)
    tasks_per_step: PositiveInt = 6
    group_size: PositiveInt = 8
    jobs: PositiveInt = Field(default=64, le=4096)
    temperature: PositiveFloat = 1.0

    learning_rate: PositiveFloat = 1e-5
    max_grad_norm: PositiveFloat = 1.0
    clip_low: float = Field(default=0.2, ge=0, lt=1)
    clip_high: float = Field(default=0.28, ge=0)
    reduction: Literal["sequence", "token"] = "sequence"
    micro_batch_tokens: PositiveInt = 2048

    checkpoint_every: PositiveInt = 10
    shuffle_rewards: bool = False
    """A control: each step's rewards are dealt out to its episodes at random, so there is nothing to learn."""
