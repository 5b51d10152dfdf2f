"""verl's own trainer, with minibatches that hold when an episode has several rows, and with its metrics recorded."""

from typing import Any

from verl.trainer.main_ppo import TaskRunnerV1
from verl.trainer.ppo.v1.trainer_base import TRAINER_REGISTRY

from drillyard.integrations.recording import record_step

_METRICS = {
    "loss": "actor/loss",
    "grad_norm": "actor/grad_norm",
    "clip_share": "actor/pg_clipfrac",
    "seconds": "timing_s/step",
    "seconds_sampling": "timing_s/gen",
    "seconds_update": "timing_s/update_actor",
    "seconds_eval": "timing_s/testing",
}


def extended(base: Any) -> Any:
    class Trainer(base):
        def __init__(self, config: Any) -> None:
            super().__init__(config=config)
            tasks = config.data.train_batch_size // self.parameter_sync_step
            roles = [config.actor_rollout_ref.actor, *([config.critic] if self.use_critic else [])]
            self._minibatches = [(role, max(1, tasks // role.ppo_mini_batch_size)) for role in roles]

        def _balance_batch(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
            """verl takes an update for every `ppo_mini_batch_size` x `rollout.n` rows, as if an episode were one row.

            With a row for each turn, that would be an update for each turn too. So the size follows the batch.
            """
            gpus = self.config.trainer.n_gpus_per_node * self.config.trainer.nnodes
            for role, count in self._minibatches:
                unit = count * self.config.actor_rollout_ref.rollout.n
                size = -(-len(batch) // unit)
                while size * unit // count % gpus:  # each GPU gets as many rows
                    size += 1
                role.ppo_mini_batch_size = size
            return super()._balance_batch(batch, *args, **kwargs)

        def _compute_metrics(self, batch: Any, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> None:
            super()._compute_metrics(batch, metrics, *args, **kwargs)
            record_step(self.config.get("drillyard", {}).get("run"), self.global_steps, metrics, _METRICS)

    return Trainer


class TaskRunner(TaskRunnerV1.__ray_actor_class__):
    def run(self, config: Any) -> None:
        mode = config.trainer.v1.trainer_mode
        TRAINER_REGISTRY[mode] = extended(TRAINER_REGISTRY[mode])
        super().run(config)
