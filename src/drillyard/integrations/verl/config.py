"""Our settings as verl's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drillyard.core.errors import UsageError
from drillyard.integrations.engine_settings import EnginePlan
from drillyard.integrations.installing import Install
from drillyard.integrations.recording import RUN_KEY

NAME = "verl"
INSTALL = Install("verl[fsdp,vllm]==0.9.1")
MODELS = "checkpoints/global_step_*/actor/huggingface"


def overrides(plan: EnginePlan) -> dict[str, Any]:
    settings, ppo = plan.settings, plan.settings.algorithm == "ppo"
    if settings.gamma < 1 and not settings.per_turn:
        raise UsageError("On verl, gamma discounts the returns of turns. Add --per-turn, or leave gamma at 1.")
    context, reply = settings.context_tokens, settings.limits.max_tokens
    # verl's `grpo` credits all rows of an episode from the last. `grpo_vectorized` compares each row's own return.
    estimator = "gae" if ppo else "grpo_vectorized" if settings.per_turn else "grpo"
    values: dict[str, Any] = {
        "+drillyard.per_turn": settings.per_turn,
        "+drillyard.gamma": settings.gamma,
        f"+{RUN_KEY}": str(plan.folder),
        "algorithm.adv_estimator": estimator,
        "data.train_files": [plan.data("train")],
        "data.val_files": [plan.data("validation" if plan.held_out_tasks else "train")],  # verl insists on some
        "data.train_batch_size": settings.tasks_per_step,
        "data.max_prompt_length": context,
        "data.max_response_length": reply if settings.per_turn else context,
        "data.seed": settings.seed,
        "trainer.use_v1": True,
        "trainer.nnodes": settings.nodes,
        "trainer.n_gpus_per_node": settings.gpus,
        "trainer.total_epochs": plan.passes,
        "trainer.total_training_steps": plan.steps,
        "trainer.val_before_train": bool(plan.held_out_tasks),
        "trainer.test_freq": settings.eval_every if plan.held_out_tasks else -1,
        "trainer.save_freq": settings.checkpoint_every,
        "trainer.max_actor_ckpt_to_keep": 2,
        "trainer.max_critic_ckpt_to_keep": 2,
        "trainer.default_local_dir": str(plan.folder / "checkpoints"),
        "trainer.logger": ["console", *settings.loggers],
        "trainer.project_name": "drillyard",
        "trainer.experiment_name": plan.folder.name,
    }
    policy = {
        "model.path": settings.model,
        "actor.optim.lr": settings.learning_rate,
        "actor.optim.clip_grad": settings.max_grad_norm,
        "actor.clip_ratio_low": settings.clip_low,
        "actor.clip_ratio_high": settings.clip_high,
        "actor.ppo_mini_batch_size": settings.tasks_per_step // settings.minibatches,
        "actor.use_dynamic_bsz": True,
        "actor.ppo_max_token_len_per_gpu": context,
        "actor.checkpoint.save_contents": ["model", "optimizer", "extra", "hf_model"],
        "rollout.name": settings.inference or "vllm",
        "rollout.n": settings.group_size,
        "rollout.temperature": settings.temperature,
        "rollout.max_model_len": context,
        "rollout.tensor_model_parallel_size": 1,
        "rollout.calculate_log_probs": True,
        "rollout.agent.default_agent_loop": "drillyard",
        "rollout.agent.agent_loop_config_path": str(Path(__file__).with_name("agent_loop.yaml")),
    }
    if ppo:
        values["critic.model.path"], values["critic.optim.lr"] = settings.model, settings.critic_learning_rate
        values["critic.optim.clip_grad"], values["critic.ppo_max_token_len_per_gpu"] = settings.max_grad_norm, context
    return values | {f"actor_rollout_ref.{key}": value for key, value in policy.items()}


def resolve(overrides: Mapping[str, Any]) -> Any:
    """As in Hydra, `+` adds a key, and a key without a dot picks a group."""
    import hydra
    from omegaconf import OmegaConf
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import validate_config

    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", [f"{key}={value}" for key, value in overrides.items() if "." not in key])
    for key, value in overrides.items():
        if "." in key:
            OmegaConf.update(config, key.removeprefix("+"), value, force_add=key.startswith("+"))
    assert config.trainer.use_v1, "drillyard's agent loop needs trainer.use_v1."
    validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
    return config


def as_dict(config: Any) -> dict[str, Any]:
    from omegaconf import OmegaConf

    return dict(OmegaConf.to_container(config, resolve=True))
