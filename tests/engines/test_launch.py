"""What needs no engine: settings, presets, the dry run, and tokens kept as one sequence."""

import json
import os

import pytest
from support import EXAMPLES, make_task

from drillyard.cli.main import main
from drillyard.core.errors import DrillyardError
from drillyard.core.settings import EnvSettings
from drillyard.integrations.engine_settings import EngineSettings
from drillyard.integrations.engines import link_model, read_overrides
from drillyard.integrations.skyrl.config import MODELS
from drillyard.integrations.token_server import EngineSample, ServerPolicy
from drillyard.rollout.runners import run_episode
from drillyard.train.samples import samples_of

TRAIN = ["train", str(EXAMPLES), "--model", "m", "--set", "tasks_per_step=2"]


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "VLLM_NO_USAGE_STATS": "0"})


@pytest.mark.parametrize("trainer", ["skyrl", "areal", "verl"])
def test_a_missing_engine_gets_its_install_line(trainer, tmp_path, capsys):
    assert main([*TRAIN, "--trainer", trainer, "--out-dir", str(tmp_path / "run")]) == 1
    assert f"pip install '{trainer}[" in capsys.readouterr().err and not (tmp_path / "run").exists()
    assert (os.environ["RAY_USAGE_STATS_ENABLED"], os.environ["VLLM_NO_USAGE_STATS"]) == ("0", "0")


def test_flags_win_over_a_preset_and_the_command_carries_the_configuration(capsys):
    flags = ["--preset", "endless-qwen2.5-7b", "--max-turns", "3", "--set", "skyrl.trainer.seed=5", "--steps", "7"]
    assert main([*TRAIN, *flags, "--dry-run", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    config = printed["config"]
    assert not printed["validated"] and read_overrides(printed["command"][3:]) == config
    assert (config["generator.max_turns"], config["trainer.seed"], config["trainer.epochs"]) == (3, 5, 7)
    assert (config["trainer.policy.optimizer_config.lr"], config["trainer.update_epochs_per_batch"]) == (5e-7, 2)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--preset andriod", "Did you mean 'android'"),
        ("--trainer skyrl --set tasks_per_step=99", "A step takes 99 tasks"),
        ("--trainer skyrl --set limits.history_turns=2", "Add --per-turn"),
        ("--trainer areal --gpus 1", "--gpus 2"),
    ],
)
def test_wrong_settings_name_the_next_step(flags, complaint, capsys):
    assert main([*TRAIN, *flags.split(), "--dry-run"]) == 2
    assert complaint in capsys.readouterr().err


def test_a_run_is_a_model_for_an_engine_too(tmp_path, capsys):
    (tmp_path / "checkpoints/step-3").mkdir(parents=True)
    (tmp_path / "run.json").write_text("{}")
    assert main([*TRAIN, "--trainer", "skyrl", "--model", str(tmp_path), "--dry-run"]) == 0
    assert "checkpoints/step-3" in capsys.readouterr().out


def test_a_presets_reward_follows_the_environment_and_leaves_a_begun_run_as_it_was():
    golf = EngineSettings(preset="vimgolf-gym", env="vimgolf-multi-turn")
    assert golf.options == {"vimgolf-multi-turn": {"rewards": "golf"}}
    assert golf.resuming(golf.model_dump()) == golf and golf.resuming({"options": {}}).options == {}
    assert EngineSettings(preset="vimgolf-gym", env="terminal").options == {}
    own = EngineSettings(preset="vimgolf-gym", options={"vimgolf-gym": {"rewards": "original"}})
    assert own.resuming({}).options == {"vimgolf-gym": {"rewards": "original"}}


def test_the_latest_export_becomes_the_model(tmp_path):
    with pytest.raises(DrillyardError, match="without a model"):
        link_model(tmp_path, MODELS)
    for step in (9, 10):
        (folder := tmp_path / f"exports/global_step_{step}/policy").mkdir(parents=True)
        (folder / "config.json").write_text(str(step))
        assert (link_model(tmp_path, MODELS) / "config.json").read_text() == str(step)


class Forgetful:
    """A tokenizer of characters whose template drops earlier reasoning, as Qwen3's does. NUL ends a turn."""

    chat_template, name_or_path, eos_token, eos_token_id, all_special_ids = True, "forgetful", "\0", 0, (0,)
    added_tokens_decoder = property(lambda _: {})

    def encode(self, text, **_):
        return list(map(ord, text))

    def decode(self, ids, skip_special_tokens, **_):
        return "".join(chr(token) for token in ids if token or not skip_special_tokens)

    def apply_chat_template(self, chat, **_):
        return "".join(f"{m['role']}:{m['content'].rpartition('</think>')[2]}\0\n" for m in chat) + "assistant:"


@pytest.mark.anyio
async def test_one_sequence_survives_a_template_that_rewrites_history():
    tokenizer, replies = Forgetful(), ["<think>a</think><command>echo hi</command>\0", "<action>done</action>\0"]
    script = iter(replies)

    async def generate(*_):
        return tokenizer.encode(next(script)), None

    policy = ServerPolicy(generate, tokenizer, 9999, one_sequence=True)
    episode = await run_episode(make_task(), policy, settings=EnvSettings())
    (row,) = map(EngineSample.of, samples_of(episode))
    between = f"\nuser:{episode.turns[0].step.observation[0].text}\0\nassistant:"
    assert tokenizer.decode(row.response, skip_special_tokens=False) == between.join(replies)
    assert row.mask == [1] * len(replies[0]) + [0] * len(between) + [1] * len(replies[1])
