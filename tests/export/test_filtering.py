import json

import pytest
from support import cli, make_task, write_task

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Episode, Fault, Grade
from drillyard.evaluate.filtering import filter_by_pass_rate
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.task_sets import TaskSet

OUTCOMES = {"+": Grade(passed=True, reward=1), "-": Grade(passed=False, reward=0), "!": Fault(error="down")}
RESULTS = {"never": "----", "once": "+---", "half": "+-!!", "always": "++++", "faulty": "!!!!"}


@pytest.fixture
def run(tmp_path):
    with RunFolder.writing(tmp_path, "eval", {}) as folder:
        for name, marks in RESULTS.items():
            task = make_task(name)
            for attempt, mark in enumerate(marks):
                folder.save(Slot.of(task, attempt), Episode(task=task, stop="done", outcome=OUTCOMES[mark]))
    return tmp_path


@pytest.mark.parametrize(
    ("low", "high", "kept"),
    [(None, None, "once half always"), (None, 0.5, "once half"), (0, 0.25, "never once"), (0.5, None, "half always")],
)
def test_tasks_are_kept_by_their_rate_over_graded_episodes(run, low, high, kept):
    found = filter_by_pass_rate(TaskSet(tuple(map(make_task, RESULTS))), run, low=low, high=high)
    assert [task.id for task in found.tasks] == kept.split()


def test_a_score_outlives_a_new_solution_but_not_new_tests(run):
    assert filter_by_pass_rate(TaskSet((make_task("once", solution="true"),)), run).tasks
    with pytest.raises(DrillyardError, match="no graded episode"):
        filter_by_pass_rate(TaskSet((make_task("once", tests="def test(): pass"),)), run)


def test_export_keeps_what_a_run_solved(tmp_path):
    write_task(tmp_path / "tasks/solved")
    write_task(tmp_path / "tasks/unsolved", solution="true")
    cli("eval", tmp_path / "tasks", "--model", "oracle", "--num-solutions", 2, "--out-dir", tmp_path / "run")
    cli("export", tmp_path / "tasks", "--format", "index", "--out-dir", tmp_path, "--filter-run", tmp_path / "run")
    assert list(json.loads((tmp_path / "manifest.json").read_text())["tasks"]) == ["solved"]
