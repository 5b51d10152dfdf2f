"""The packed update against the plain one: a forward pass for each turn, and the textbook's formula."""

import dataclasses
import shutil
from pathlib import Path

import pytest
import torch
from toy_world import toy

from drillyard import DrillyardError, Episode, Fault, Grade, Limits, Reply, Step, run_episode
from drillyard.core.records import Tokens, Turn
from drillyard.policies.local import LocalPolicy
from drillyard.policies.scripted import Script
from drillyard.train.credit import Batch
from drillyard.train.demonstrations import demonstrate
from drillyard.train.learner import Learner
from drillyard.train.samples import samples_of
from drillyard.train.settings import TrainSettings

END = 2  # the tiny model's end of turn, and its padding


def made_up(reward, *lengths, start=10):
    """An episode whose turns extend each other, with an observation between them."""
    ids, turns = (5, 6, 7), []
    for length in lengths:
        sampled = (*range(start, start + length - 1), END)
        tokens = Tokens(prompt_ids=ids, sampled_ids=sampled, logprobs=(0.0,) * length)
        turns.append(Turn(reply=Reply(text="", tokens=tokens), step=Step()))
        ids += (*sampled, 8, END, 9)
    return Episode(task=toy("a"), turns=turns, stop="done", outcome=Grade(passed=reward > 0, reward=reward))


FAULT = Episode(task=toy("a"), stop="fault", outcome=Fault(error="down"))
GROUP = [made_up(1, 3, 40, 5), made_up(0, 4, start=11), FAULT]


def learner_of(model, **settings):
    return Learner(TrainSettings(model=model, max_logprob_gap=100, **settings))


def gradient(learner):
    flat = torch.cat([parameter.grad.flatten() for parameter in learner.networks.policy_parameters])
    learner.optimizer.zero_grad()
    return flat


def packed_gradient(learner, **options):
    learner.backward(learner.measure(Batch([GROUP], learner.settings).rows(**options)))
    return gradient(learner)


def plain_logprobs(learner, episode):
    parts = []
    for turn in episode.turns:
        ids = torch.tensor([turn.reply.tokens.prompt_ids + turn.reply.tokens.sampled_ids])
        logprobs = (learner.model.net(ids).logits[0, :-1] / learner.settings.temperature).log_softmax(-1)
        parts.append(logprobs.gather(1, ids[0, 1:, None])[-len(turn.reply.tokens.sampled_ids) :, 0])
    return torch.cat(parts)


def near(ours, theirs, tolerance=1e-5):
    return (ours - theirs).norm() <= tolerance * theirs.norm() and theirs.norm() > 0


@pytest.mark.parametrize("reduction", ["sequence", "token"])
@pytest.mark.parametrize(
    "settings", [{}, {"per_turn": True}, {"micro_batch_tokens": 8}, {"gradient_checkpointing": True}, {"lora_rank": 2}]
)
def test_every_form_of_the_update_has_the_plain_gradient(tiny_model, reduction, settings):
    learner = learner_of(tiny_model, temperature=0.6, reduction=reduction, **settings)
    won, lost = (plain_logprobs(learner, episode) for episode in GROUP[:2])
    ((lost.mean() - won.mean()) / 2 if reduction == "sequence" else (lost.sum() - won.sum()) / 52).backward()
    plain = gradient(learner)
    assert near(packed_gradient(learner), plain) and near(packed_gradient(learner, merge=False), plain)


def test_ppo_does_not_depend_on_how_an_episode_is_split(tiny_model):
    learner = learner_of(tiny_model, algorithm="ppo", gamma=0.9, gae_lambda=0.9)
    torch.nn.init.normal_(learner.networks.head_parameters[0])
    batch, gradients = Batch([GROUP], learner.settings), []
    for merge in (True, False):
        learner.backward(batch.with_gae(learner.measure(batch.rows(merge=merge))))
        gradients.append(gradient(learner))
    assert near(*gradients)


def test_ppos_first_losses_by_hand(tiny_model):
    # Values start at 0, so the advantages of 2 + 6 tokens are 1 and 0: mean 1/4, deviation sqrt(3)/4.
    learner = learner_of(tiny_model, algorithm="ppo")
    batch = Batch([[made_up(1, 2), made_up(0, 6)]], learner.settings)
    metrics = learner.update(batch.with_gae(learner.measure(batch.rows())))
    assert metrics["policy_loss"] == pytest.approx(-(3**0.5 - 3**-0.5) / 2, abs=1e-5)
    assert metrics["value_loss"] == pytest.approx(0.25) and metrics["clip_share"] == 0


@pytest.mark.parametrize("critic", ["head", "separate"])
def test_the_critic_learns_the_returns(tiny_model, critic):
    learner = learner_of(tiny_model, algorithm="ppo", critic=critic, value_head_learning_rate=0.05)
    batch = Batch([GROUP], learner.settings)
    losses = [learner.update(batch.with_gae(learner.measure(batch.rows())))["value_loss"] for _ in range(12)]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_later_updates_are_clipped_and_held_to_the_reference(tiny_model, lora_rank):
    learner = learner_of(tiny_model, epochs=2, minibatches=2, kl_coef=0.1, learning_rate=0.02, lora_rank=lora_rank)
    rows = Batch([GROUP], learner.settings).rows()
    first = learner.measure(rows)
    assert first[0].reference_logprobs == pytest.approx(first[0].old_logprobs)
    metrics = learner.update(first)
    assert metrics["clip_share"] > 0 and metrics["kl"] > 0
    assert metrics["loss"] == pytest.approx(metrics["policy_loss"] + 0.1 * metrics["kl"], abs=1e-5)
    later = learner.measure(rows)[0]
    assert later.reference_logprobs == pytest.approx(first[0].reference_logprobs) != later.old_logprobs


def test_checkpointing_keeps_less_in_memory(tiny_model):
    def kept(**settings):
        learner, sizes = learner_of(tiny_model, **settings), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            learner.networks.read(samples_of(GROUP[0]))
        return len(sizes)

    assert kept(gradient_checkpointing=True) < kept() / 2


def test_loss_follows_positions_and_not_token_values():
    [sample] = samples_of(made_up(1, 2, 2))
    assert sample.ids == (5, 6, 7, 10, END, 8, END, 9, 10, END) and sample.positions == (3, 4, 8, 9)


def test_each_turn_has_its_own_prompt_return_and_episode():
    rows = Batch([GROUP], TrainSettings(model="m", per_turn=True, gamma=0.5)).rows()
    assert [(row.episode, set(row.returns)) for row in rows] == [(0, {0.25}), (0, {0.5}), (0, {1}), (1, {0})]
    assert [row.sample.ids[: row.sample.positions[0]] for row in rows[:3]] == [
        turn.reply.tokens.prompt_ids for turn in GROUP[0].turns
    ]


def test_short_and_long_turns_all_carry_the_episodes_advantage():
    rows = Batch([GROUP], TrainSettings(model="m", per_turn=True)).rows()
    assert [row.advantages for row in rows] == [[1] * 3, [1] * 40, [1] * 5, [-1] * 4]


@pytest.mark.parametrize(("keep", "template_drops", "samples"), [(True, False, 1), (False, False, 3), (True, True, 3)])
async def test_reasoning_kept_or_dropped_trains_each_token_once(
    tiny_model, tmp_path, keep, template_drops, samples, runner
):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    if template_drops:
        template = Path(tmp_path, "chat_template.jinja")
        template.write_text(
            template.read_text().replace("message['content']", "message['content'].split('</think>')[-1]")
        )
    learner = learner_of(str(tmp_path), limits=Limits(keep_reasoning=keep))
    script = Script(*(f"<think>thought {n}</think>e" for n in range(3)))
    [episode] = await demonstrate([(toy("a", turns=3), script)], learner.model, learner.settings, runner)
    found = samples_of(episode)
    assert len(found) == samples
    trained = [sample.ids[position] for sample in found for position in sample.positions]
    assert trained == [token for turn in episode.turns for token in turn.reply.tokens.sampled_ids]


async def sampled_rows(learner, **limits):
    async with LocalPolicy(learner.model, temperature=learner.settings.temperature) as policy:
        episodes = [
            await run_episode(toy("a", turns=9), policy, Limits(max_tokens=5, **limits), seed=n) for n in (0, 1)
        ]
    return episodes, [
        dataclasses.replace(row, advantages=[1.0] * len(row.returns))
        for row in Batch([episodes], learner.settings).rows()
    ]


@pytest.mark.parametrize("temperature", [0.6, 1.7])
async def test_the_trainer_agrees_with_the_sampler_at_any_temperature(tiny_model, temperature):
    learner = Learner(TrainSettings(model=tiny_model, temperature=temperature))
    assert learner.update((await sampled_rows(learner))[1])["logprob_gap"] < 1e-5


async def test_an_episode_that_outgrows_the_context_is_trained_whole(tiny_model):
    learner = Learner(TrainSettings(model=tiny_model, per_turn=True, context_tokens=80))
    episodes, rows = await sampled_rows(learner, trim_history=learner.settings.limits.trim_history)
    assert [episode.stop for episode in episodes] == ["done"] * 2 and len(rows) == 18
    assert all(len(row.sample.ids) <= 80 and "Say e." in learner.model.chat.decode(row.sample.ids) for row in rows)
    assert learner.update(rows)["logprob_gap"] < 1e-5


async def test_a_sampler_that_missed_the_new_adapter_stops_the_update(tiny_model):
    stale, learner = (Learner(TrainSettings(model=tiny_model, lora_rank=2, learning_rate=0.05)) for _ in range(2))
    learner.update((await sampled_rows(learner))[1])
    before = [parameter.clone() for parameter in learner.parameters]
    with pytest.raises(DrillyardError, match="not one policy"):
        learner.update((await sampled_rows(stale))[1])
    assert all(map(torch.equal, before, learner.parameters))
