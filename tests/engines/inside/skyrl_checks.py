import asyncio
import os
from contextlib import suppress

import psutil
import pytest
import real_run
import scenes
import skyrl_gym
import stops
from scenes import DIES, FLOODS, NEVER_ENDS, SCENES, SOLVES, TERMINAL, Server, dry_run, own_episodes, own_rows
from skyrl.train.dataset import PromptDataset
from skyrl.train.generators.base import TrajectoryID
from skyrl.train.generators.skyrl_gym_generator import SkyRLGymGenerator
from skyrl.train.utils.trainer_utils import validate_generator_output
from support import wait_until

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.files import Journal
from drillyard.core.settings import EnvSettings
from drillyard.export.tables import row_of
from drillyard.integrations.skyrl.config import resolve
from drillyard.integrations.skyrl.env import register
from drillyard.integrations.skyrl.generator import Generator
from drillyard.rollout.runners import Runner


class Client(Server):
    async def generate(self, request, model=None):
        text, ids, logprobs = self.sample(request["session_ids"][0])
        return {"responses": [text], "response_ids": [ids], "stop_reasons": ["stop"], "response_logprobs": [logprobs]}

    async def finish_session(self, session):
        pass


def generate(task, scripts, folder, *, stock=False, **settings):
    overrides, _ = scenes.launched("skyrl", task, folder, **settings)
    config, tokenizer, client = resolve(overrides), scenes.model().chat.tokenizer, Client(*scripts)
    prompt, env, extras, _ = PromptDataset(config.data.train_data, tokenizer, 2048, num_workers=0)[0]
    if stock:
        register(tokenizer, config.generator.max_input_length)
        generator = SkyRLGymGenerator(config.generator, config.environment.skyrl_gym, client, tokenizer)
    else:
        generator = Generator(config.generator, config.environment.skyrl_gym, client, tokenizer)
    count = len(scripts)
    batch = {"prompts": [prompt] * count, "env_classes": [env] * count, "env_extras": [dict(extras) for _ in scripts]}
    output = asyncio.run(generator.generate({**batch, "trajectory_ids": [TrajectoryID("0", n) for n in range(count)]}))
    validate_generator_output(count, output, step_wise=config.generator.step_wise_trajectories)
    rows = map(scenes.row, output["prompt_token_ids"], output["response_ids"], output["loss_masks"])
    rewards = [sum(reward) if stock else reward for reward in output["rewards"]]
    return list(zip(rewards, rows, strict=True)), output


def trained(row):
    return [token for token, counts in zip(*row, strict=True) if counts]


@pytest.mark.parametrize("stock", [True, False])
@pytest.mark.parametrize("world", SCENES)
def test_rewards_and_masks_are_those_of_our_own_loop(world, stock, tmp_path):
    task, *scripts = SCENES[world]
    episodes = own_episodes(task, *scripts)
    assert [episode.passed for episode in episodes] == [True, False]
    found, _ = generate(task, scripts, tmp_path, stock=stock, context_tokens=8192)
    assert sorted(found) == sorted((e.grade.reward, *own_rows(e)) for e in episodes)


@pytest.mark.parametrize("stock", [True, False])
def test_an_episode_cut_off_by_the_context_is_still_graded(stock, tmp_path):
    ((reward, _),), output = generate(TERMINAL, [FLOODS], tmp_path, stock=stock, context_tokens=600)
    assert reward == 1 and output["rollout_metrics"]["environment/out_of_context"] == 1


def test_episodes_stop_as_they_do_in_our_own_loop():
    register(scenes.model().chat.tokenizer, 8192)
    row = asyncio.run(row_of(stops.TASK, EnvSettings(limits=stops.LIMITS), Runner()))
    ends = []
    for replies, _, _ in stops.CASES:
        env = skyrl_gym.make("terminal", env_config=None, extras=row)
        env.init(row["prompt"])
        last = [env.step(reply) for reply in replies][-1]
        ends.append([last["metadata"]["stop"], last["reward"]])
    assert ends == stops.EXPECTED


def test_step_wise_rows_hold_the_window_that_the_policy_saw(tmp_path):
    limits = {"history_turns": 1}
    (episode,) = own_episodes(TERMINAL, SOLVES, limits=limits)
    found, output = generate(TERMINAL, [SOLVES], tmp_path, per_turn=True, limits=limits)
    assert found == list(zip([0, 0, 1], own_rows(episode, merge=False), strict=True))
    assert output["is_last_step"] == [False, False, True]


@pytest.mark.parametrize("per_turn", [True, False])
def test_a_fault_is_masked_and_leaves_the_baseline_alone(per_turn, tmp_path):
    found, output = generate(TERMINAL, [SOLVES, DIES, NEVER_ENDS], tmp_path, per_turn=per_turn)
    assert [reward for reward, row in found if not trained(row)] == [0.5]
    assert output["rollout_metrics"]["environment/passed"] == 0.5
    with pytest.raises(DrillyardError, match="Every episode"):
        generate(TERMINAL, [DIES], tmp_path / "again", per_turn=per_turn)


def test_an_env_closes_its_sandbox_when_closed_early_and_never_scores_a_fault(tmp_path):
    def sleepers():
        with suppress(psutil.Error):
            return sum(process.info["cmdline"] == sleep.split() for process in psutil.process_iter(["cmdline"]))

    sleep = f"sleep 9{os.getpid()}"
    register(scenes.model().chat.tokenizer, 2048)
    (extras,) = scenes.launched("skyrl", TERMINAL, tmp_path)[1]
    env = skyrl_gym.make("terminal", env_config={}, extras=extras)
    env.init([])
    assert not env.step(f"<command>{sleep} &</command>")["done"]
    wait_until(lambda: sleepers() == 1)
    env.close()
    wait_until(lambda: sleepers() == 0)
    register(scenes.model().chat.tokenizer, 10)
    with pytest.raises(FaultError, match="does not fit"):
        skyrl_gym.make("terminal", env_config={}, extras=extras).init([])


def test_the_real_trainer_steps_on_what_we_recorded(tmp_path, monkeypatch):
    own = [
        "trainer.placement.colocate_all=false",
        "trainer.enable_ray_gpu_monitor=false",
        "data.dataloader.num_workers=0",
    ]
    own += ["generator.inference_engine.enable_ray_prometheus_stats=false", "trainer.ckpt_interval=-1"]
    flags = ["--gpus", 1, *(f"--set=skyrl.{setting}" for setting in own)]
    received, recorded, metrics = real_run.train("skyrl", tmp_path, monkeypatch, *flags, script="skyrl_stand_in.py")
    assert received == recorded and [(line["episodes"], line["faults"]) for line in metrics] == [(8, 2)] * 2
    advantages = sorted({round(row["advantage"], 3) for row in Journal(tmp_path / "received.jsonl")})
    assert advantages == [-1.155, 0.577]  # those of two passes and a failure, with no trace of the fault


@pytest.mark.parametrize("preset", scenes.presets("skyrl"))
def test_a_preset_passes_validation(preset, tmp_path, capsys):
    config = dry_run(tmp_path, capsys, "--preset", preset, "--gpus", 8, "--logger", "tensorboard")
    assert config["generator"]["inference_engine"]["num_engines"] == 8 and config["trainer"]["logger"] == "tensorboard"
    assert (config["trainer"]["algorithm"]["advantage_estimator"] == "gae") == preset.startswith("endless")


def test_what_skyrl_refuses_is_a_usage_error(tmp_path, capsys):
    preset = ("--preset", "endless-qwen3-8b")
    assert "step_wise" in dry_run(tmp_path, capsys, *preset, "--per-turn", code=2)
    assert "nonsense" in dry_run(tmp_path, capsys, *preset, "--set", "skyrl.trainer.nonsense=1", code=2)
