"""What an engine's processes record becomes the files of a run, in whatever order it arrives."""

import os
import sys

import pytest
from support import make_task

from drillyard import DrillyardError, Episode, Fault, Grade
from drillyard.core.files import Journal
from drillyard.integrations import recording
from drillyard.integrations.engine_settings import EngineSettings
from drillyard.integrations.engines import Launch
from drillyard.integrations.recording import collecting, record_episode, record_step
from drillyard.rollout.run_folder import RunFolder
from drillyard.rollout.task_sets import TaskSet

TASKS = [make_task("a"), make_task("b")]


@pytest.fixture
def run(tmp_path):
    with RunFolder.writing(tmp_path, "train --trainer verl", {}) as folder:
        yield folder


def play(run, step, *rewards, split="train", task=TASKS[0]):
    recording._own_file.cache_clear()  # as another process
    for reward in rewards:
        outcome = Fault(error="down") if reward is None else Grade(passed=reward > 0, reward=reward)
        episode = Episode(task=task, stop="fault" if reward is None else "done", outcome=outcome)
        record_episode(str(run.path), {"extra_info": {"split": split}}, step, episode)


def report(run, step):
    record_step(str(run.path), step, {"actor/norm": 2.0, "odd": float("nan"), "text": "x"}, {"grad_norm": "actor/norm"})


def test_a_step_has_its_episodes_and_the_engines_numbers_and_a_fault_is_no_zero(run):
    with collecting(run, TASKS, 1) as collector:
        play(run, 0, 0, split="validation")
        play(run, 1, 1, None)
        report(run, 1)
        collector.collect()
        play(run, 1, 0, 1, task=TASKS[1])  # from a slower machine
        play(run, 1, 1, split="validation")
    [line] = run.metrics
    assert (line["episodes"], line["faults"], line["reward_mean"], line["eval_pass_rate"]) == (4, 1, 2 / 3, 1)
    assert (line["grad_norm"], line["engine/actor/norm"], line["faulted_share"]) == (2, 2, 0.5)
    assert "engine/odd" not in line and not (run.path / "incoming").exists()
    evaluations = [(e["step"], e["pass_rate"], e.get("label")) for e in Journal(run.path / "evaluations.jsonl")]
    assert evaluations == [(0, 0, "base"), (1, 1, None)]
    places = [(slot.group, slot.attempt) for slot, _ in run.episodes() if slot.phase == "train"]
    assert sorted(places) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_killed_launch_loses_nothing_and_steps_taken_again_replace_the_old(run):
    for step in (1, 2, 3):
        play(run, step, 0, 0)
        report(run, step)
    with next((run.path / "incoming").iterdir()).open("a") as file:
        file.write('{"torn')
    with collecting(run, TASKS, 0):
        assert [line["step"] for line in run.metrics] == [1, 2, 3]
        play(run, 2, 1, 1)
        report(run, 2)
    assert [(line["step"], line["pass_rate"]) for line in run.metrics] == [(1, 0), (2, 1)]
    assert [episode.passed for slot, episode in run.current_episodes() if slot.step == 2] == [True, True]


def test_an_engine_that_gets_nothing_but_faults_is_stopped(run, tmp_path_factory, monkeypatch):
    play(run, 1, 1, *[None] * 32)
    (run.path / "incoming").rename(aside := tmp_path_factory.mktemp("aside") / "incoming")
    engine = f"import os, time; os.rename({str(aside)!r}, {str(run.path / 'incoming')!r}); time.sleep(600)"
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr(Launch, "command", lambda self: (sys.executable, "-c", engine))
    launch = Launch(TaskSet(tuple(TASKS)), EngineSettings(trainer="areal", model="m", tasks_per_step=2), run.path)
    with pytest.raises(DrillyardError, match=r"last 32 episodes were all faults\. One: down"):
        launch._run_engine(run)
