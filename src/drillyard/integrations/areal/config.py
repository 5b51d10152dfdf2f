"""Our settings as AReaL's."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from drillyard.core.errors import UsageError
from drillyard.integrations.engine_settings import EnginePlan
from drillyard.integrations.installing import Install
from drillyard.integrations.recording import RUN_KEY

NAME = "AReaL"
# SGLang's pins of these two conflict with AReaL's own.
INSTALL = Install("areal[sglang]==1.0.4", overrides=("nvidia-cudnn-cu12==9.16.0.29", "openai>=2.8,<3"))
MODELS = "checkpoints/*/drillyard/run/default/epoch*"
as_dict = asdict
GAMMA = "drillyard.gamma"
"""For our workflow. AReaL never sees this key."""


def overrides(plan: EnginePlan) -> dict[str, Any]:
    settings, gpus = plan.settings, plan.settings.gpus * plan.settings.nodes
    if settings.algorithm == "ppo" or settings.per_turn:
        raise UsageError("On AReaL we train whole episodes with GRPO. For PPO or --per-turn, use --trainer verl.")
    if gpus < 2:
        raise UsageError("AReaL serves and trains on separate GPUs. Pass --gpus 2 or more.")
    server = settings.inference or "sglang"
    model_key, context_key = ("model_path", "context_length") if server == "sglang" else ("model", "max_model_len")
    worker = {"task_type": "worker", "gpu": 1, "cmd": "python -m areal.infra.rpc.rpc_server"}
    values: dict[str, Any] = {
        GAMMA: settings.gamma,
        RUN_KEY: str(plan.folder),
        "seed": settings.seed,
        "total_train_epochs": plan.passes,
        "total_train_steps": plan.steps,
        "tokenizer_path": settings.model,
        "scheduler.type": "local" if settings.nodes == 1 else "ray",
        "cluster.n_nodes": settings.nodes,
        "cluster.n_gpus_per_node": settings.gpus,
        "cluster.name_resolve.nfs_record_root": str(plan.folder / "name_resolve"),
        "gconfig.n_samples": 1,  # the workflow runs the group, whose size is actor.reward_norm.group_size
        "gconfig.max_new_tokens": settings.limits.max_tokens,
        "gconfig.max_tokens": settings.context_tokens,
        "gconfig.temperature": settings.temperature,
        "rollout.backend": f"{server}:d{gpus // 2}p1t1",
        "rollout.tokenizer_path": settings.model,
        "rollout.consumer_batch_size": settings.tasks_per_step,
        "rollout.max_concurrent_rollouts": settings.tasks_per_step * 3,
        "rollout.max_head_offpolicyness": 2,
        "rollout.scheduling_spec": [worker],
        f"{server}.{model_key}": settings.model,
        f"{server}.{context_key}": settings.context_tokens + 1,  # SGLang refuses a request that fills it exactly
        "actor.backend": f"fsdp:d{gpus - gpus // 2}p1t1",
        "actor.path": settings.model,
        "actor.scheduling_spec": [worker],
        "actor.disable_dropout": True,
        "actor.gradient_checkpointing": True,
        "actor.temperature": settings.temperature,
        "actor.mb_spec.max_tokens_per_mb": settings.context_tokens,
        "actor.optimizer.lr": settings.learning_rate,
        "actor.optimizer.gradient_clipping": settings.max_grad_norm,
        "actor.ppo_n_minibatches": settings.minibatches,
        "actor.eps_clip": settings.clip_low,
        "actor.eps_clip_higher": settings.clip_high,
        "actor.kl_ctl": 0.0,
        "actor.reward_clip": 1e9,  # by default it cuts rewards off at 20
        "actor.recompute_logprob": True,
        "actor.use_decoupled_loss": True,
        "actor.rejection_sampling.upper": 5.0,
        "actor.reward_norm.mean_level": "group",
        "actor.reward_norm.std_level": "group",
        "actor.reward_norm.group_size": settings.group_size,
        "saver.freq_epochs": 1,
        "saver.freq_steps": plan.steps,
        "recover.mode": "auto",
        "recover.freq_steps": settings.checkpoint_every,
        "evaluator.freq_steps": settings.eval_every,
        "stats_logger.wandb.mode": "online" if "wandb" in settings.loggers else "disabled",
        "stats_logger.tensorboard.path": str(plan.folder / "tensorboard")
        if "tensorboard" in settings.loggers
        else None,
    }
    for section in ("", "rollout.", "actor.", "saver.", "recover.", "evaluator.", "stats_logger."):
        values |= {f"{section}experiment_name": "drillyard", f"{section}trial_name": "run"}
    for section in ("cluster", "rollout", "saver", "recover", "evaluator", "stats_logger"):
        values[f"{section}.fileroot"] = str(plan.folder)
    sides = {"train_dataset": "train"} | ({"valid_dataset": "validation"} if plan.held_out_tasks else {})
    for section, side in sides.items():
        values[f"{section}.path"], values[f"{section}.type"] = plan.data(side), "rl"
        values[f"{section}.batch_size"] = settings.tasks_per_step
        values[f"{section}.drop_last"] = side == "train"
    return values


def resolve(overrides: Mapping[str, Any]) -> Any:
    """Builds the configuration as AReaL's `load_expr_config` does, but makes no folders."""
    from areal.api.alloc_mode import ModelAllocation
    from areal.api.cli_args import GRPOConfig, to_structured_cfg
    from omegaconf import OmegaConf

    given = OmegaConf.create()
    for key, value in overrides.items():
        if key not in (GAMMA, RUN_KEY):
            OmegaConf.update(given, key, value)
    config = OmegaConf.to_object(to_structured_cfg(given, GRPOConfig))
    for part in (config.actor, config.rollout):
        ModelAllocation.from_str(part.backend)
    return config
