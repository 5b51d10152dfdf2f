"""The trainer's settings. docs/training.md explains each."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from drillyard.core.settings import Settings
from drillyard.evaluate.evaluation import RunSettings
from drillyard.rollout.task_sets import TaskSource


class WarmStart(Settings):
    steps: NonNegativeInt = 0
    episodes_per_step: PositiveInt = 8
    learning_rate: PositiveFloat | None = None
    """None is five times the rate of reinforcement learning."""
    run: str | None = None
    """Imitate this run's passing episodes, or these exported rows, in place of the reference solutions."""


class LearningSettings(Settings):
    """The settings that the embedded trainer and the outside engines have in common."""

    minibatches: PositiveInt = 1
    algorithm: Literal["grpo", "ppo"] = "grpo"
    per_turn: bool = False
    gamma: float = Field(default=1.0, ge=0, le=1)
    clip_low: float = Field(default=0.2, ge=0, lt=1)
    clip_high: NonNegativeFloat = 0.28
    critic_learning_rate: PositiveFloat = 1e-5
    max_grad_norm: PositiveFloat = 1.0
    eval_tasks: TaskSource | None = None
    eval_every: PositiveInt = 10
    checkpoint_every: PositiveInt = 10
    loggers: tuple[Literal["tensorboard", "wandb"], ...] = ()


class TrainSettings(LearningSettings, RunSettings):
    steps: NonNegativeInt = 20
    tasks_per_step: PositiveInt = Field(default=6, le=4096)
    group_size: PositiveInt = Field(default=8, le=4096)
    jobs: PositiveInt = Field(default=64, le=4096)
    temperature: PositiveFloat = 1.0
    max_fault_share: float = Field(default=0.5, ge=0, le=1)

    kl_coef: NonNegativeFloat = 0.0
    reference_model: str | None = None
    reduction: Literal["sequence", "token"] = "sequence"
    epochs: PositiveInt = 1

    critic: Literal["head", "separate"] = "head"
    gae_lambda: float = Field(default=1.0, ge=0, le=1)
    value_clip: PositiveFloat = 0.2
    value_head_learning_rate: PositiveFloat = 1e-2

    learning_rate: PositiveFloat | None = None
    """None is 1e-5, or 2e-4 with LoRA."""
    learning_rate_ramp_steps: NonNegativeInt = 0
    lora_rank: NonNegativeInt = 0
    train_embeddings: bool = False

    precision: Literal["auto", "fp32", "bf16"] = "auto"
    gradient_checkpointing: bool | None = None
    """None turns it on for a GPU, and on a CPU for a sample of more than twice `micro_batch_tokens`."""
    micro_batch_tokens: PositiveInt = 2048
    overlap: bool = True

    warm_start: WarmStart = WarmStart()
    guide: bool = False
    guide_weight: PositiveFloat = 4.0
    curriculum: bool = False
    fresh_share: float = Field(default=0.5, ge=0, le=1)
    refills: int = Field(default=0, ge=0, le=100)
    mix: tuple[TaskSource, ...] = ()
    weights: Mapping[str, NonNegativeFloat] = {}
    """Each set's share of the tasks drawn, by its name; 1 for a set that is not named. Empty weighs tasks alike."""

    eval_temperature: NonNegativeFloat = 0.0
    keep_checkpoints: PositiveInt = 1
    """How many of the latest are kept as models. The best on the held-out tasks is kept as well."""
    max_logprob_gap: PositiveFloat = 0.1
    patience: PositiveInt = 5
    shuffle_rewards: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> "TrainSettings":
        if self.algorithm == "grpo" and self.group_size == 1 and not self.guide:
            raise ValueError("GRPO compares attempts at one task. Set group_size to 2 or more, or use PPO.")
        if self.algorithm == "grpo" and self.gamma < 1 and not self.per_turn:
            raise ValueError("GRPO discounts only when it credits turns. Add --per-turn, or leave gamma at 1.")
        if self.top_p < 1:
            raise ValueError("Training needs samples from the model's whole distribution. Leave `top_p` at 1.")
        if self.per_turn and not self.limits.trim_history:
            object.__setattr__(self, "limits", self.limits.model_copy(update={"trim_history": True}))
        return self

    def unread(self) -> list[str]:
        """A sentence for each setting that differs from its default, but has no effect beside the others."""
        needs = {
            "--algorithm ppo": (
                self.algorithm == "ppo",
                ("critic", "gae_lambda", "value_clip", "value_head_learning_rate"),
            ),
            "critic = 'separate'": (self.critic == "separate", ("critic_learning_rate",)),
            "kl_coef": (self.kl_coef > 0, ("reference_model",)),
            "--guide": (self.guide, ("guide_weight",)),
            "--curriculum": (self.curriculum, ("fresh_share",)),
            "lora_rank = 0": (not self.lora_rank, ("train_embeddings",)),
            "--warm-start": (self.warm_start.steps > 0, ("warm_start",)),
        }
        changed = self.model_dump(exclude_defaults=True)
        return [
            f"The setting {key!r} has no effect without {need}."
            for need, (met, keys) in needs.items()
            for key in keys
            if key in changed and not met
        ]

    @property
    def rate(self) -> float:
        return self.learning_rate or (2e-4 if self.lora_rank else 1e-5)
