"""Our settings as SkyRL's."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from drillyard.core.errors import UsageError
from drillyard.integrations.engine_settings import EnginePlan
from drillyard.integrations.installing import Install
from drillyard.integrations.recording import RUN_KEY

NAME = "SkyRL"
INSTALL = Install(
    "skyrl[fsdp]==0.4.0",
    compiled=("flash-attn==2.8.3", "causal-conv1d==1.6.2.post1"),
    left_out=("flashinfer-cubin", "flashinfer-jit-cache"),  # prebuilt kernels, which only FlashInfer's own index has
)
MODELS = "exports/global_step_*/policy"
as_dict = asdict


def overrides(plan: EnginePlan) -> dict[str, Any]:
    settings, ppo = plan.settings, plan.settings.algorithm == "ppo"
    if settings.gamma < 1:
        raise UsageError("SkyRL gives every turn its episode's reward. Leave gamma at 1, or use --trainer verl.")
    if settings.inference == "sglang":
        raise UsageError("SkyRL 0.4 serves with vLLM only. Pass --inference vllm, or use another --trainer.")
    if len(settings.loggers) > 1:
        raise UsageError("SkyRL takes one logger. Pass --logger once.")
    prompt_tokens = settings.context_tokens - settings.limits.max_tokens
    values: dict[str, Any] = {
        RUN_KEY: str(plan.folder),
        "data.train_data": [plan.data("train")],
        "data.val_data": [plan.data("validation")] if plan.held_out_tasks else [],
        "trainer.seed": settings.seed,
        "trainer.epochs": plan.passes,
        "trainer.max_training_steps": plan.steps,
        "trainer.train_batch_size": settings.tasks_per_step,
        "trainer.max_prompt_length": prompt_tokens,
        "trainer.algorithm.advantage_estimator": "gae" if ppo else "grpo",
        "trainer.algorithm.eps_clip_low": settings.clip_low,
        "trainer.algorithm.eps_clip_high": settings.clip_high,
        "trainer.algorithm.use_kl_loss": False,
        "trainer.algorithm.loss_reduction": "token_mean" if settings.per_turn else "sequence_mean",
        "trainer.eval_before_train": bool(plan.held_out_tasks),
        "trainer.eval_interval": settings.eval_every if plan.held_out_tasks else -1,
        "trainer.eval_batch_size": settings.tasks_per_step * settings.group_size,
        "trainer.ckpt_interval": settings.checkpoint_every,
        "trainer.max_ckpts_to_keep": 2,
        "trainer.hf_save_interval": plan.steps,
        "trainer.ckpt_path": str(plan.folder / "checkpoints"),
        "trainer.export_path": str(plan.folder / "exports"),
        "trainer.log_path": str(plan.folder / "logs"),
        "trainer.logger": settings.loggers[0] if settings.loggers else "console",
        "trainer.project_name": "drillyard",
        "trainer.run_name": plan.folder.name,
        "generator.n_samples_per_prompt": settings.group_size,
        "generator.max_input_length": prompt_tokens,
        "generator.step_wise_trajectories": settings.per_turn,
        "generator.sampling_params.temperature": settings.temperature,
        "generator.sampling_params.max_generate_length": settings.limits.max_tokens,
        "generator.inference_engine.backend": "vllm",
        "generator.inference_engine.num_engines": settings.gpus * settings.nodes,
        "generator.inference_engine.engine_init_kwargs.max_model_len": settings.context_tokens,
    }
    if settings.limits.max_turns:
        values["generator.max_turns"] = settings.limits.max_turns
    for role in ("policy", "critic", "ref"):
        values[f"trainer.placement.{role}_num_nodes"] = settings.nodes
        values[f"trainer.placement.{role}_num_gpus_per_node"] = settings.gpus
    rates = {"policy": settings.learning_rate} | ({"critic": settings.critic_learning_rate} if ppo else {})
    for role, rate in rates.items():
        values[f"trainer.{role}.model.path"] = settings.model
        values[f"trainer.{role}.optimizer_config.lr"] = rate
        values[f"trainer.{role}.optimizer_config.max_grad_norm"] = settings.max_grad_norm
        values[f"trainer.{role}_mini_batch_size"] = settings.tasks_per_step // settings.minibatches
    return values


def resolve(overrides: Mapping[str, Any]) -> Any:
    from skyrl.train.config import SkyRLTrainConfig
    from skyrl.train.utils.utils import validate_cfg

    config = SkyRLTrainConfig.from_cli_overrides({key: value for key, value in overrides.items() if key != RUN_KEY})
    validate_cfg(config)
    return config
