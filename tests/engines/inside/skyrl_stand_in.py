"""Our SkyRL entry point, on SkyRL's own training loop and loss. Its GPU workers and vLLM are stand-ins, without Ray."""

import asyncio
import sys

import stand_ins
import torch
from skyrl.backends.skyrl_train.distributed.dispatch import WorkerOutput
from skyrl.backends.skyrl_train.utils.ppo_utils import PolicyLossRegistry
from skyrl.train.dataset import PromptDataset
from skyrl.train.entrypoints import main_base

from drillyard.integrations.engines import read_overrides
from drillyard.integrations.recording import RUN_KEY
from drillyard.integrations.skyrl.__main__ import Experiment, Trainer
from drillyard.integrations.skyrl.config import resolve


class Client(stand_ins.Server):
    async def generate(self, request, model=None):
        ids, logprobs = self.reply(request["prompt_token_ids"][0])
        return {"response_ids": [ids], "response_logprobs": [logprobs]}

    async def finish_session(self, session):
        pass


class Workers:
    def __init__(self, config, client):
        self.config, self.client, self.net = config.trainer, client, stand_ins.load()
        self.optimizer = torch.optim.AdamW(self.net.parameters(), lr=self.config.policy.optimizer_config.lr)

    def __getattr__(self, name):
        """Whatever else SkyRL asks of its GPUs needs no answer."""
        return lambda *args, **kwargs: {"get_lcm_dp_size": 1, "get_node_ids": [], "get_timing_metrics": {}}.get(name)

    def logprobs(self, data):
        width = data.metadata["response_length"]
        rows = zip(data["sequences"], data["attention_mask"].bool(), strict=True)
        own = (stand_ins.logprobs_of(self.net, ids[on]) for ids, on in rows)
        return torch.stack([torch.nn.functional.pad(row, (width, 0))[-width:] for row in own])

    @torch.no_grad()
    def forward(self, role, data):
        return WorkerOutput(loss_fn_outputs=[{"logprobs": row} for row in self.logprobs(data).tolist()])

    forward_from_staged = forward

    def stage_data(self, role, data, boundaries):
        return [data[start:end] for start, end in boundaries]

    def forward_backward_from_staged(self, role, data):
        function = PolicyLossRegistry.get(self.config.algorithm.policy_loss_type)
        given = self.logprobs(data), data["action_log_probs"], data["advantages"], self.config.algorithm
        loss, _ = function(*given, loss_mask=data["loss_mask"], rollout_logprobs=data["rollout_logprobs"])
        loss.backward()
        return WorkerOutput(metrics={"final_loss": loss.item()})

    def optim_step(self, role):
        norm = torch.nn.utils.clip_grad_norm_(self.net.parameters(), 1.0).item()
        self.optimizer.step()
        self.optimizer.zero_grad()
        stand_ins.note("updates")
        return norm

    async def save_weights_for_sampler(self):
        self.client.net.load_state_dict(self.net.state_dict())

    def save_hf_model(self, role, folder, tokenizer):
        self.net.save_pretrained(folder)


def noting(self, data, compute=Trainer.compute_advantages_and_returns):
    data = compute(self, data)
    for at, on in enumerate(data["loss_mask"].bool()):
        if on.any():
            ids = data["sequences"][at][data["attention_mask"][at].bool()].tolist()
            mask = ([0] * len(ids) + on.tolist())[-len(ids) :]
            gap = (data["action_log_probs"][at] - data["rollout_logprobs"][at])[on].abs().max()
            stand_ins.received(ids, mask, data["rewards"][at].sum(), data["advantages"][at][on].mean(), gap)
    return data


if __name__ == "__main__":
    Trainer.compute_advantages_and_returns = noting
    main_base.PromptDataset = lambda **given: PromptDataset(**given | {"num_workers": 0})  # each would import SkyRL
    overrides = read_overrides(sys.argv[1:])
    config, client = resolve(overrides), Client(fails=True)
    experiment = Experiment(config, overrides[RUN_KEY])
    trainer = experiment.get_trainer(
        cfg=config,
        tracker=experiment.get_tracker(),
        tokenizer=experiment.tokenizer,
        train_dataset=experiment.train_dataset,
        eval_dataset=experiment.eval_dataset,
        inference_engine_client=client,
        generator=experiment.get_generator(config, experiment.tokenizer, client),
        colocate_pg=None,
    )
    trainer.dispatch = Workers(config, client)
    asyncio.run(trainer.train())
