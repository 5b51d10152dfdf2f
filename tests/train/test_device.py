"""The GPU's settings, end to end. `scripts/gpu-check` runs this on CUDA; otherwise it runs on the CPU."""

import dataclasses
import os

import pytest
import torch
from toy_world import toy

from drillyard import Limits, run_episode, train_model
from drillyard.core.files import Journal
from drillyard.policies.local import LocalPolicy
from drillyard.policies.sampling import Request, sample
from drillyard.train import networks
from drillyard.train.credit import Batch, LossRow
from drillyard.train.learner import Learner
from drillyard.train.samples import Sample
from drillyard.train.settings import TrainSettings

DEVICE = os.environ.get("DRILLYARD_TEST_DEVICE", "cpu")
AS_ON_A_GPU = {"device": DEVICE, "precision": "bf16", "gradient_checkpointing": True}


def rows_of(count, length):
    ids = [(5, 6, *range(10 + n, 10 + n + length)) for n in range(count)]
    places = tuple(range(2, 2 + length))
    return [LossRow(Sample(own, places, (), ()), n, 1 / (count * length)) for n, own in enumerate(ids)]


def gradient(learner, rows):
    learner.backward(rows)
    return torch.cat([parameter.grad.flatten().float().cpu() for parameter in learner.networks.policy_parameters])


@pytest.mark.parametrize("settings", [{"algorithm": "ppo", "kl_coef": 0.1}, {"lora_rank": 2, "kl_coef": 0.1}])
def test_a_run_in_bf16_trains_saves_and_resumes(tiny_model, tmp_path, settings):
    values = {"model": tiny_model, "tasks_per_step": 1, "limits": {"max_tokens": 1}, **AS_ON_A_GPU, **settings}
    for steps in (1, 2):
        train_model([toy("a", turns=2)], out_dir=tmp_path, steps=steps, **values)
    metrics = list(Journal(tmp_path / "metrics.jsonl"))
    assert [line["step"] for line in metrics] == [1, 2]
    assert all(line["grad_norm"] > 0 and line["logprob_gap"] < 0.05 for line in metrics)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1)])
def test_the_gradient_is_that_of_fp32_on_the_cpu(tiny_model, monkeypatch, precision, tolerance):
    rows = rows_of(3, 12)
    exact = gradient(Learner(TrainSettings(model=tiny_model, device="cpu")), rows)
    monkeypatch.setattr(networks, "_LOGITS_AT_ONCE", 10 * 49152)
    ours = gradient(Learner(TrainSettings(model=tiny_model, **AS_ON_A_GPU | {"precision": precision})), rows)
    assert (ours - exact).norm() < tolerance * exact.norm()


async def test_no_tensor_is_made_on_a_fixed_device(tiny_model):
    """With `meta` as torch's default, a tensor that does not follow the model cannot be used with it."""
    settings = TrainSettings(model=tiny_model, algorithm="ppo", kl_coef=0.1, device=DEVICE, gradient_checkpointing=True)
    learner = Learner(settings)
    async with LocalPolicy(learner.model) as policy:
        group = [await run_episode(toy("a", turns=2), policy, Limits(max_tokens=3), seed=n) for n in (0, 1)]
    batch = Batch([group], settings)
    with torch.device("meta"):
        first = sample(learner.model, [Request((5, 6, 7)[: 1 + n % 3], 3, n % 2, n, top_p=0.9) for n in range(6)])
        sample(learner.model, [Request((*tokens.prompt_ids, *tokens.sampled_ids, 8), 2, 1, 0) for tokens in first])
        rows = [dataclasses.replace(row, advantages=[1.0] * len(row.returns)) for row in learner.measure(batch.rows())]
        assert learner.backward(rows)["logprob_gap"] < 0.05


def test_what_a_backward_pass_keeps_does_not_grow_with_the_group_and_little_with_the_sample(tiny_model, monkeypatch):
    def kept(count, length):
        """The most bytes that one backward pass has saved for it, but for the weights."""
        weights, passes = {p.untyped_storage().data_ptr() for p in learner.model.net.parameters()}, []

        def note(tensor):
            if (storage := tensor.untyped_storage()).data_ptr() not in weights:
                passes[-1][storage.data_ptr()] = storage.nbytes()
            return tensor

        begin = learner.model.net.register_forward_pre_hook(lambda *_: passes.append({}))
        with begin, torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            learner.backward(rows_of(count, length))
        return max(sum(sizes.values()) for sizes in passes)

    monkeypatch.setattr(networks, "_LOGITS_AT_ONCE", 8 * 49152)
    learner = Learner(TrainSettings(model=tiny_model, device=DEVICE, precision="fp32", micro_batch_tokens=18))
    small = kept(1, 16)
    assert kept(6, 16) <= small and kept(1, 128) < 1.2 * small
