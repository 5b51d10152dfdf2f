import json
import os
import sys
from pathlib import Path

import pytest
import real_run
import scenes
import uvloop
from areal.api import ModelResponse
from areal.infra.rpc.serialization import deserialize_value, serialize_value
from areal.infra.workflow_executor import check_trajectory_format
from areal.utils.data import Normalization
from areal.utils.dynamic_import import import_from_string
from scenes import DIES, NEVER_ENDS, SCENES, SOLVES, TERMINAL, Server, dry_run, own_episodes, own_rows

from drillyard.integrations.areal.config import GAMMA, resolve
from drillyard.integrations.areal.workflow import arguments


class Engine(Server):
    def get_version(self):
        return 7

    async def agenerate(self, request):
        assert request.gconfig.n_samples == 1
        _, ids, logprobs = self.sample(request.rid)
        return ModelResponse(request.input_ids, ids, logprobs, output_versions=[7] * len(ids))


def roll_out(task, scripts, folder, **settings):
    """The workflow's arguments and row travel as they do from AReaL's controller to its workers."""
    overrides, (row,) = scenes.launched("areal", task, folder, group_size=len(scripts), **settings)
    config = resolve(overrides)
    sent = json.dumps(serialize_value([arguments(config, overrides[GAMMA]), row]))
    given, row = deserialize_value(json.loads(sent))
    workflow = import_from_string(given["workflow"])(**given["workflow_kwargs"])
    batch = uvloop.run(workflow.arun_episode(Engine(*scripts), row))
    assert check_trajectory_format(batch, batch_size=len(scripts))
    return batch, config


def rows_of(batch):
    parts = zip(batch["rewards"], batch["input_ids"], batch["loss_mask"], batch["attention_mask"], strict=True)
    return sorted((round(reward.item(), 5), (ids[on].tolist(), mask[on].tolist())) for reward, ids, mask, on in parts)


@pytest.mark.parametrize("world", SCENES)
def test_rewards_and_masks_are_those_of_our_own_loop(world, tmp_path):
    task, *scripts = SCENES[world]
    batch, _ = roll_out(task, scripts, tmp_path, context_tokens=8192)
    assert rows_of(batch) == sorted((round(e.grade.reward, 5), *own_rows(e)) for e in own_episodes(task, *scripts))
    sampled = batch["loss_mask"].bool()
    assert (batch["versions"][sampled] == 7).all() and (batch["logprobs"][sampled] == -0.5).all()
    assert (batch["versions"][~sampled & batch["attention_mask"]] == -1).all()


def test_a_fault_keeps_its_place_with_no_loss_and_no_advantage(tmp_path):
    batch, config = roll_out(TERMINAL, [SOLVES, DIES, NEVER_ENDS], tmp_path, gamma=0.5)
    assert [(reward, any(mask)) for reward, (_, mask) in rows_of(batch)] == [(0, True), (0.125, False), (0.25, True)]
    advantages = Normalization(config.actor.reward_norm)(batch["rewards"])
    assert sorted(advantages.tolist()) == pytest.approx([-1, 0, 1], abs=1e-3)
    assert roll_out(TERMINAL, [DIES, DIES], tmp_path / "again")[0] is None


def test_the_real_trainer_steps_on_what_we_recorded(monkeypatch):
    """Its controller, scheduler, workers and FSDP engine are all real. Only SGLang is not."""
    (folder := Path.home() / "real").mkdir()  # the temporary folder has a space in its path
    (folder / "sglang-0.5.10.post1.dist-info").mkdir()
    (folder / "sglang-0.5.10.post1.dist-info/METADATA").write_text("Name: sglang\nVersion: 0.5.10.post1\n")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    worker = f"[{{task_type='worker', gpu=0, cpu=1, cmd='{sys.executable} {real_run.HERE}/areal_stand_in.py worker'}}]"
    own = [f"actor.scheduling_spec={worker}", f"rollout.scheduling_spec={worker}", "actor.weight_update_mode=disk"]
    own += ["actor.attn_impl=sdpa", "actor.dtype=float32", "train_dataset.num_workers=0", "valid_dataset.num_workers=0"]
    flags = ["--gpus", 2, *(f"--set=areal.{setting}" for setting in own)]
    received, recorded, _ = real_run.train("areal", folder, monkeypatch, *flags, script="areal_stand_in.py")
    assert received.total() == 16 and received <= recorded  # it samples ahead of its last step


@pytest.mark.parametrize("server", ["sglang", "vllm"])
@pytest.mark.parametrize("preset", scenes.presets("areal"))
def test_a_preset_passes_validation(preset, server, tmp_path, capsys):
    config = dry_run(tmp_path, capsys, "--preset", preset, "--inference", server, "--train-ratio", 0.8)
    assert (config["rollout"]["backend"], config["actor"]["backend"]) == (f"{server}:d2p1t1", "fsdp:d2p1t1")
    assert (config["train_dataset"]["batch_size"], config["total_train_epochs"]) == (8, 10)
    assert config["actor"]["mb_spec"]["max_tokens_per_mb"] == 8192 and config["valid_dataset"]


def test_what_areal_refuses_is_a_usage_error(tmp_path, capsys):
    for wrong in ("areal.rollout.backend=sglang:d2p1t1+d2p1t1", "areal.actor.nonsense=1"):
        assert "AReaL refuses" in dry_run(tmp_path, capsys, "--preset", "agentbench-os", "--set", wrong, code=2)
