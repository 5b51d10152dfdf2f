import os
from types import SimpleNamespace

import hydra
import pytest
import real_run
import scenes
import uvloop
from omegaconf import OmegaConf
from scenes import DIES, PHONE, PHONE_SOLVES, SCENES, TERMINAL, Server, dry_run, own_episodes, own_rows
from transformers import AutoProcessor
from verl.experimental.agent_loop.agent_loop import DictConfigWrap
from verl.trainer.ppo.v1 import agent_loop_tq
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.workers.rollout.replica import TokenOutput

from drillyard.core.files import Journal
from drillyard.integrations.engine_settings import EngineSettings
from drillyard.integrations.engines import Launch
from drillyard.integrations.verl.config import resolve
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.rollout.task_sets import TaskSet

TERSE = {"android": {"prompt": "terse"}}


class Manager(Server):
    async def generate(self, request_id, *, prompt_ids, sampling_params, image_data):
        self.images = image_data
        _, ids, logprobs = self.sample(request_id)
        steps = {"min_global_steps": 3, "max_global_steps": 3}
        return TokenOutput(token_ids=ids, log_probs=logprobs, stop_reason="completed", extra_fields=steps)


def run(task, manager, folder, processor=None, **settings):
    """The loop is built, and its row read, as verl's worker does it."""
    config, tokenizer = resolve(scenes.launched("verl", task, folder, **settings)[0]), manager.chat.tokenizer
    row = RLHFDataset(list(config.data.train_files), tokenizer, config.data, processor)[0]
    agent = config.actor_rollout_ref.rollout.agent
    (target,) = [loop for loop in OmegaConf.load(agent.agent_loop_config_path) if loop.name == agent.default_agent_loop]
    wrapped = {"trainer_config": DictConfigWrap(config), "data_config": DictConfigWrap(config.data)}

    async def play():
        parts = {"server_manager": manager, "tokenizer": tokenizer, "processor": processor, "dataset_cls": RLHFDataset}
        return await hydra.utils.instantiate(target, **wrapped, **parts).run({"logprobs": True}, **row)

    return uvloop.run(play())


def stored(outputs, monkeypatch):
    """Runs the worker's own post-processing, up to the queue, which would need Ray: each row's score, ids and mask."""
    put = {}

    async def keep(**batch):
        put.update(batch)

    monkeypatch.setattr(agent_loop_tq.tq, "async_kv_batch_put", keep)
    worker = object.__new__(agent_loop_tq.AgentLoopWorkerTQ.__ray_actor_class__)
    worker.processor, worker.reward_loop_worker_handles, worker.distillation_enabled = None, None, False
    uvloop.run(worker._agent_loop_postprocess(outputs, False, uid="task", session_id=0, global_steps=4))
    assert {tag["min_global_steps"] for tag in put["tags"]} == {3}
    columns = [[put["fields"][key][at].tolist() for at in range(len(outputs))] for key in _KEYS]
    return [(round(sum(scores), 4), scenes.row(*rest)) for scores, *rest in zip(*columns, strict=True)]


_KEYS = ("rm_scores", "prompts", "responses", "loss_mask")


@pytest.mark.parametrize("world", SCENES)
def test_rewards_and_masks_are_those_of_our_own_loop(world, tmp_path, monkeypatch):
    task, *scripts = SCENES[world]
    for script, episode in zip(scripts, own_episodes(task, *scripts), strict=True):
        found = stored(run(task, Manager(script), tmp_path, context_tokens=8192), monkeypatch)
        assert found == [(round(episode.grade.reward, 4), row) for row in own_rows(episode)]


def test_each_turn_reaches_the_trainer_with_its_own_return(tmp_path, monkeypatch):
    (episode,) = own_episodes(PHONE, PHONE_SOLVES, options=TERSE)
    outputs = run(PHONE, Manager(PHONE_SOLVES), tmp_path, per_turn=True, gamma=0.9, options=TERSE)
    assert stored(outputs, monkeypatch) == list(zip([8.081, 8.99, 10], own_rows(episode, merge=False), strict=True))


def test_screenshots_reach_the_server_and_the_trainer(tmp_path):
    processor = AutoProcessor.from_pretrained(os.environ["PROCESSOR"])
    manager = Manager(PHONE_SOLVES, chat=SimpleNamespace(tokenizer=processor.tokenizer, encode=None))
    manager.chat.encode = lambda text: ChatTokens.encode(manager.chat, text)
    options = {"android": {"prompt": "terse", "observation": "both"}}
    outputs = run(PHONE, manager, tmp_path, processor, per_turn=True, options=options)
    assert len(outputs) == 3 and manager.images == outputs[-1].multi_modal_data["images"]
    assert outputs[0].multi_modal_data["images"] != manager.images
    for output in outputs:
        count = len(output.multi_modal_data["images"])
        assert output.prompt_ids.count(processor.image_token_id) == count * processor.image_seq_len > 0


def test_a_fault_has_no_output(tmp_path):
    assert run(TERMINAL, Manager(DIES), tmp_path) == []


def test_the_real_trainer_steps_on_what_we_recorded_once_for_each_minibatch(tmp_path, monkeypatch):
    flags = ["--gpus", 1, "--set=minibatches=2", "--set=verl.data.dataloader_num_workers=0"]
    received, recorded, metrics = real_run.train(
        "verl", tmp_path, monkeypatch, *flags, script="verl_stand_in.py", per_turn=True
    )
    assert received == recorded and [(line["episodes"], line["faults"]) for line in metrics] == [(8, 2)] * 2
    assert (received.total(), len(list(Journal(tmp_path / "updates.jsonl")))) == (
        24,
        4,
    )  # as verl counts, it would be 6


@pytest.mark.parametrize("preset", scenes.presets("verl"))
def test_a_preset_passes_validation(preset, tmp_path, capsys):
    phones = TaskSet(tuple(scenes.phone.make_task("favourite_shown", seed) for seed in range(32)))
    Launch(phones, EngineSettings(trainer="verl", model="m"), tmp_path).write_rows()
    flags = "--preset", preset, "--model", scenes.MODEL  # verl reads the critic's files
    config = dry_run(tmp_path, capsys, *flags, tasks=tmp_path / "data")
    assert config["drillyard"] == {"per_turn": True, "gamma": 0.9, "run": str(tmp_path / "run")}


def test_what_verl_refuses_is_a_usage_error(tmp_path, capsys):
    for wrong in ("verl.actor_rollout_ref.actor.loss_agg_mode=nonsense", "verl.trainer.nonsense=1"):
        assert "verl refuses" in dry_run(tmp_path, capsys, "--trainer", "verl", "--model", "m", "--set", wrong, code=2)
