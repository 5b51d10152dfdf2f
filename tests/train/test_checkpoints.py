"""Checkpoints as models, weighted sets, and what a run records."""

import asyncio
import json
from collections import Counter

import pytest
import torch
from toy_world import toy

from drillyard import DrillyardError, evaluate_model, read_table, train_model
from drillyard.core.errors import UsageError
from drillyard.core.files import Journal
from drillyard.core.settings import ModelSettings
from drillyard.policies.model import Model
from drillyard.rollout.models import resolve_model, saved_models
from drillyard.rollout.task_sets import TaskSet
from drillyard.train.curriculum import Curriculum
from drillyard.train.settings import TrainSettings
from drillyard.train.training import train

TASKS = [toy(f"easy-{n}") for n in range(3)]
SMALL = {"tasks_per_step": 2, "group_size": 4, "learning_rate": 3e-3, "limits": {"max_tokens": 1}, "guide": True}


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_stopped_run_is_a_model(tiny_model, tmp_path, lora_rank):
    def stops_in_the_fourth_step(episode):
        assert 3 not in saved_models(tmp_path / "stopped")
        return episode.grade.reward

    given = {"model": tiny_model, "lora_rank": lora_rank, "overlap": False, "checkpoint_every": 1, **SMALL}
    with pytest.raises(DrillyardError, match="reward function"):
        train_model(
            TASKS, out_dir=tmp_path / "stopped", steps=9, keep_checkpoints=2, reward=stops_in_the_fourth_step, **given
        )
    train_model(TASKS, out_dir=tmp_path / "whole", steps=3, **given)
    assert list(saved_models(tmp_path / "stopped")) == [2, 3] and not (tmp_path / "stopped/model").exists()
    names = (resolve_model(str(tmp_path / "stopped")), str(tmp_path / "whole/model"), tiny_model)
    stopped, whole, base = (
        torch.cat([p.flatten() for p in Model(ModelSettings(model=n)).net.parameters()]) for n in names
    )
    assert torch.allclose(stopped, whole, atol=1e-6) and not torch.allclose(stopped, base, atol=1e-4)
    report = evaluate_model(TASKS, model=f"{tmp_path}/stopped:2", limits={"max_tokens": 1}, out_dir=tmp_path / "eval")
    header = json.loads((tmp_path / "eval/run.json").read_text())
    assert report["episodes"] == 3 and header["settings"]["model"].endswith("step-2")
    assert header["provenance"]["model_revision"].startswith("sha256:")


def test_a_run_means_its_best_model(tmp_path):
    (tmp_path / "run.json").write_text("{}")
    for step, rate in ((1, 0.2), (2, 0.9), (3, 0.5)):
        (tmp_path / f"checkpoints/step-{step}").mkdir(parents=True)
        Journal(tmp_path / "evaluations.jsonl").append({"step": step, "pass_rate": rate})
    assert [resolve_model(f"{tmp_path}{which}")[-1] for which in ("", ":best", ":latest", ":1")] == ["2", "2", "3", "1"]
    with pytest.raises(DrillyardError, match="Choose from: latest, 1, 2, 3, best"):
        resolve_model(f"{tmp_path}:7")


def test_the_base_model_is_scored_before_the_warm_start(tiny_model, tmp_path):
    settings = TrainSettings(model=tiny_model, steps=1, warm_start={"steps": 30}, reward="turns", **SMALL)
    held_out = TaskSet((toy("held", "window"),))
    report, again = (asyncio.run(train(TaskSet((toy("a", "window"),)), settings, tmp_path, held_out)) for _ in range(2))
    assert (report.base_pass_rate, report.warm_start_pass_rate) == (0, 1) and report == again
    assert [line.get("label") for line in Journal(tmp_path / "evaluations.jsonl")] == ["base", "warm start", None]
    assert Counter(row["phase"] for row in read_table(tmp_path)) == {"eval": 3, "train": 8}
    [metrics] = Journal(tmp_path / "metrics.jsonl")
    assert metrics["reward/turns"] == metrics["reward_mean"] == pytest.approx(metrics["reward/grader"] - 0.02)
    assert metrics["pass_rate/world/toy"] == metrics["pass_rate"]


@pytest.mark.parametrize("curriculum", [False, True])
async def test_sets_are_drawn_by_their_weights(runner, curriculum):
    tasks = [task.model_copy(update={"labels": {"set": name}}) for task, name in zip(TASKS * 2, "aaaabc", strict=True)]
    settings = TrainSettings(model="m", weights={"b": 3, "c": 0}, curriculum=curriculum)
    drawn = Counter(task.labels["set"] for task in await Curriculum(tasks, settings).draw(1, 2000, runner))
    assert drawn.keys() == {"a", "b"} and drawn["b"] / 2000 == pytest.approx(0.75, abs=0.03)
    with pytest.raises(UsageError, match="no set has that name"):
        Curriculum(tasks, TrainSettings(model="m", weights={"d": 1}))


def test_a_setting_without_effect_is_named():
    assert TrainSettings(model="m", gae_lambda=0.9).unread() == [
        "The setting 'gae_lambda' has no effect without --algorithm ppo."
    ]
    assert not TrainSettings(model="m", gae_lambda=0.9, algorithm="ppo").unread()
