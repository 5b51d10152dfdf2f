"""Our verl trainer, on verl's own training loop, agent worker and loss, in one process.

verl has no platform for a CPU, so its GPU workers and vLLM are stand-ins. So is its queue, which needs Ray.
"""

import asyncio
import sys
from types import SimpleNamespace

import ray
import stand_ins
import torch
import transfer_queue as tq
import verl_queue
from tensordict import TensorDict
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopWorkerTQ
from verl.trainer.ppo.v1.trainer_base import TRAINER_REGISTRY
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.rollout.replica import TokenOutput
from verl.workers.utils.losses import ppo_loss

from drillyard.integrations.engines import read_overrides
from drillyard.integrations.verl.config import resolve
from drillyard.integrations.verl.trainer import TaskRunner

WEIGHTS = stand_ins.FOLDER / "weights.pt"


class Client(stand_ins.Server):
    async def generate(self, request_id, *, prompt_ids, sampling_params, image_data):
        self.net.load_state_dict(torch.load(WEIGHTS))
        ids, logprobs = self.reply(prompt_ids)
        return TokenOutput(token_ids=ids, log_probs=logprobs)


class Workers:
    def __init__(self, config):
        self.config, self.net = omega_conf_to_dataclass(config.actor_rollout_ref.actor), stand_ins.load()
        self.optimizer = torch.optim.AdamW(self.net.parameters(), lr=self.config.optim.lr)
        self._dispatch_info = {"actor": [0]}

    def logprobs(self, data):
        rows = [stand_ins.logprobs_of(self.net, ids) for ids in data["input_ids"].unbind()]
        return torch.nested.as_nested_tensor(
            [torch.nn.functional.pad(row, (0, 1)) for row in rows], layout=torch.jagged
        )

    @torch.no_grad()
    def compute_log_prob(self, batch):
        logprobs = self.logprobs(tq.kv_batch_get(batch.keys, batch.partition_id, select_fields=["input_ids"]))
        fields = TensorDict({"log_probs": logprobs, "entropy": -logprobs}, batch_size=len(batch))
        return tq.kv_batch_put(keys=batch.keys, partition_id=batch.partition_id, fields=fields)

    def update_actor(self, batch):
        size, metrics = batch.extra_info["mini_batch_size"], {"mfu": [0.0], "loss": [], "grad_norm": []}
        for start in range(0, len(batch), size):
            data = tq.kv_batch_get(batch.keys[start : start + size], batch.partition_id)
            for at in range(size):
                if (on := data["loss_mask"][at].bool()).any():
                    gap = (data["old_log_probs"][at] - data["rollout_log_probs"][at])[on].abs().max()
                    ids, mask = data["input_ids"][at].tolist(), [0] * len(data["prompts"][at]) + on.tolist()
                    stand_ins.received(ids, mask, data["rm_scores"][at].sum(), data["advantages"][at][on].mean(), gap)
            tokens = sum(mask.sum().item() for mask in data["loss_mask"].unbind())
            tensordict_utils.assign_non_tensor(data, dp_size=1, batch_num_tokens=tokens, global_batch_size=size)
            loss, _ = ppo_loss(self.config, {"log_probs": self.logprobs(data)}, data)
            loss.backward()
            metrics["loss"].append(loss.item())
            metrics["grad_norm"].append(torch.nn.utils.clip_grad_norm_(self.net.parameters(), 1.0).item())
            self.optimizer.step()
            self.optimizer.zero_grad()
            stand_ins.note("updates")
        return {"metrics": metrics}

    def update_weights(self, step):
        torch.save(self.net.state_dict(), WEIGHTS)

    def sleep_replicas(self):
        pass

    def save_checkpoint(self, folder, *args, **kwargs):
        self.net.save_pretrained(f"{folder}/huggingface")


class OnCpu(TRAINER_REGISTRY["sync"]):
    def _setup(self):
        self._init_tokenizer()
        self._init_dataloader()
        self._init_dump_executor()
        self._init_resource_pool_mgr()
        self.actor_rollout_wg = self.checkpoint_manager = Workers(self.config)
        self.reward_loop_manager = SimpleNamespace(reward_loop_worker_handles=[])
        self.llm_server_manager = SimpleNamespace(get_client=lambda: Client(fails=True))
        self._load_checkpoint()


class Runner(TaskRunner):
    def init_agent_loop_manager(self):
        """verl's own agent worker, in this process."""
        worker = AgentLoopWorkerTQ.__ray_actor_class__(self.config, self.trainer.get_llm_client(), None, [])

        async def play(batch):
            await worker.generate_sequences(batch)
            await asyncio.gather(*worker.background_tasks)

        self.agent_loop_manager = SimpleNamespace(generate_sequences=lambda batch: asyncio.run(play(batch.clone())))


if __name__ == "__main__":
    TRAINER_REGISTRY["sync"] = OnCpu
    verl_queue.install()
    Runner().run(resolve(read_overrides(sys.argv[1:])))
    ray.remote(TaskRunner)  # the entry point runs it in an actor, so Ray must accept it
