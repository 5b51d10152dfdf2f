"""Our verl entry point, on verl's own training loop, queue, agent workers and loss, under Ray.

verl has no platform for a CPU, so its GPU workers and vLLM are stand-ins.
"""

import sys
from types import SimpleNamespace

import ray
import stand_ins
import torch
import transfer_queue as tq
from ray.cluster_utils import Cluster
from tensordict import TensorDict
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


if __name__ == "__main__":
    TRAINER_REGISTRY["sync"] = OnCpu
    # On a busy machine Ray gives up on its own agents, unless it knows their ports and is told to be patient.
    agents = ("metrics_agent", "metrics_export", "dashboard_agent_listen", "runtime_env_agent")
    ports = {f"{agent}_port": 7001 + index for index, agent in enumerate(agents)}
    own = {"agent_register_timeout_ms": 600_000, "worker_register_timeout_seconds": 600}
    own |= {"prestart_worker_first_driver": False, "enable_worker_prestart": False}
    node = {"num_cpus": 8, "include_dashboard": False, "object_store_memory": 2**28, "_system_config": own}
    ray.init(Cluster(initialize_head=True, head_node_args=node | ports).address)
    ray.remote(TaskRunner)  # as the entry point does, before it runs it in an actor
    TaskRunner().run(resolve(read_overrides(sys.argv[1:])))
