import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli
from view.viewing import client_of, episode_of, evaluation

from drillyard import DrillyardError, Task, compare_runs
from drillyard.core.files import Journal
from drillyard.core.stats import paired_interval
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.view.study import Study

T, F = True, False


@pytest.fixture
def runs(tmp_path):
    a = {"a1": [F, F], "a2": [T, F], "b1": [T, T], "b2": [T, None], "faulty": [T, T], "old": [T, T]}
    b = {"a1": [T, T], "a2": [T, T], "b1": [F, T], "b2": [T, T], "faulty": [None, None], "new": [F, F]}
    return evaluation(tmp_path / "one", a, temperature=0, jobs=1), evaluation(
        tmp_path / "two", b, temperature=1, jobs=2
    )


def test_tasks_are_paired_and_faults_are_no_losses(runs):
    found = compare_runs(*runs)
    assert (found["tasks"], found["difference"], found["gained"], found["lost"]) == (4, 0.25, ["a1", "a2"], ["b1"])
    assert found["interval"] == pytest.approx([-0.3324, 0.6657], abs=1e-4)  # 1/6 ± 1.96 * sqrt((2.5/6 - 1/36) / 6)
    assert {name: group["difference"] for name, group in found["by"]["family"].items()} == {"a": 0.75, "b": -0.25}
    assert (found["only_a"], found["only_b"], found["ungraded"]) == (["old"], ["new"], ["faulty"])
    assert found["settings"] == {"temperature": [0, 1]} and len(found["warnings"]) == 4


def test_the_terminal_python_and_the_page_agree(runs, tmp_path):
    found = compare_runs(*runs)
    assert json.loads(cli("compare", *runs, "--json").stdout) == found
    shown = Study(runs)
    shown.read_all()
    assert shown.comparison("0", "1").model_dump(mode="json", exclude={"a", "b"}).items() <= found.items()
    printed = cli("compare", *runs, "--task", "a2", "--out", tmp_path / "page.html").stdout
    assert "+25.0 points (95% interval -33.2 to +66.6)" in printed and "may be chance" in printed
    assert any("one said False" in line and "two said True" in line for line in printed.splitlines())
    for text in ((tmp_path / "page.html").read_text(), client_of(*runs).get("/compare").text):
        assert "+25.0 points" in text and "-33.2 to +66.6" in text and "temperature" in text


def test_an_edited_task_is_paired_and_named(runs):
    with RunFolder.writing(runs[1], "eval", RunFolder(runs[1]).header["settings"]) as run:
        (run.path / "task-hashes.json").unlink()  # as the first release left it
        task = Task(id="b1", env="made-up", spec={"n": "mended"})
        for attempt in (0, 1):
            run.save(Slot.of(task, attempt), episode_of(task, True))
    found = compare_runs(*runs)
    assert (found["edited"], found["lost"]) == (["b1"], [])


def test_seeds_give_a_mean_and_a_spread_that_widens_the_interval(tmp_path):
    def results(passing):
        return {f"t{n}": [n < passing] for n in range(10)}

    base, even = evaluation(tmp_path / "base", results(0)), evaluation(tmp_path / "even", results(5))
    for seed, passing in enumerate((2, 5, 8)):
        evaluation(tmp_path / f"seeds/seed-{seed}", results(passing), seed=seed)
    found = compare_runs(base, tmp_path / "seeds")
    assert (found["difference"], found["b"]["deviation"]) == pytest.approx((0.5, 0.3))
    assert found["interval"][0] < compare_runs(base, even)["interval"][0]
    text = client_of(tmp_path / "seeds").get("/").text
    assert "<b>50.0%</b><small>mean pass@1 of seeds, over 3 seeds" in text and "<b>30.0%</b>" in text


def test_a_training_run_is_compared_by_its_held_out_evaluations(run, runs):
    with pytest.raises(DrillyardError, match="no evaluation on held-out tasks"):
        compare_runs(run.path, runs[0])
    task = Task(id="held", env="made-up", spec={})
    for step, label, passed in ((0, "base", F), (0, "warm start", T), (2, None, T)):
        run.save(Slot.of(task, 0, step=step, group=int(label == "warm start")), episode_of(task, passed))
        Journal(run.path / "evaluations.jsonl").append({"step": step, "label": label, "pass_rate": float(passed)})
    assert [compare_runs(f"{run.path}:{which}", run.path)["difference"] for which in ("base", 0, 2)] == [1, 0, 0]
    assert "0.0% → 100.0%" in client_of(run.path).get("/").text
    with pytest.raises(DrillyardError, match="Choose from: base, 0, 2"):
        compare_runs(f"{run.path}:7", run.path)
    with pytest.raises(DrillyardError, match="no graded task in common"):
        compare_runs(run.path, runs[0])


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=50))
def test_the_interval_holds_the_difference_and_turns_with_it(differences):
    low, high = paired_interval(differences)
    assert -1 <= low < high <= 1 and low - 1e-9 <= sum(differences) / len(differences) <= high + 1e-9
    assert paired_interval([-one for one in differences]) == pytest.approx((-high, -low))


@pytest.mark.parametrize(("tasks", "gain", "loss"), [(10, 0.3, 0.1), (30, 0.05, 0), (100, 0.2, 0.2)])
def test_the_interval_covers_the_truth_about_95_times_in_100(tasks, gain, loss):
    random = Random(0)
    draws = (paired_interval(random.choices((1, -1, 0), (gain, loss, 1 - gain - loss), k=tasks)) for _ in range(2000))
    assert sum(low <= gain - loss <= high for low, high in draws) >= 0.93 * 2000


def test_a_task_on_a_server_is_the_same_as_its_files(tmp_path):
    local = Task(id="a", env="terminal", spec={})
    served = Task(id="a", env="remote", spec={"digest": local.digest}, servers=("http://127.0.0.1:1",))
    for task in (local, served):
        with RunFolder.writing(tmp_path / task.env, "eval", {}) as run:
            run.save(Slot.of(task, 0), episode_of(task, True))
    (study := Study(runs := [tmp_path / "terminal", tmp_path / "remote"])).read_all()
    assert not compare_runs(*runs)["edited"] and not study.comparison("0", "1").edited
