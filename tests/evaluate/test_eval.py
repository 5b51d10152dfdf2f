import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import chat_server, cli, write_task

import drillyard
from drillyard.core.stats import interval, pass_at_k


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(attempts, data):
    k = data.draw(st.integers(1, len(attempts)))
    subsets = [any(subset) for subset in itertools.combinations(attempts, k)]
    assert pass_at_k(len(attempts), sum(attempts), k) == pytest.approx(sum(subsets) / len(subsets))


@given(st.lists(st.floats(0, 1), min_size=1))
def test_the_interval_holds_the_mean(rates):
    low, high = interval(rates)
    assert 0 <= low <= sum(rates) / len(rates) <= high <= 1 and low < high


def test_the_interval_is_wilsons():
    assert interval([1] * 8 + [0] * 2) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_faults_are_counted_apart_and_only_they_and_missing_episodes_run_again(tmp_path):
    write_task(tmp_path / "tasks/a")
    broken = itertools.chain([False, True, False, True], itertools.repeat(False))
    with chat_server(lambda _: (400, {}) if next(broken) else "<command>touch /tmp/done</command>") as server:
        command = ["eval", tmp_path / "tasks", "--model", "scripted", "--base-url", server.url, "--json"]
        command += ["--num-solutions", 6, "--max-turns", 1, "--jobs", 1, "--set", "limits.retries=0"]
        command += ["--out-dir", tmp_path / "run"]
        first = cli(*command, code=1).json
        assert (first["episodes"], first["passed"], first["faults"], first["pass_at_k"]["1"]) == (6, 4, 2, 1)
        assert first["tasks"]["a"]["mean_reward"] == 1 and "6" not in first["pass_at_k"]

        journal = tmp_path / "run/episodes.jsonl"
        journal.write_bytes(journal.read_bytes()[:-40])
        second = cli(*command).json
        assert len(server.requests) == 6 + 3
        assert (second["episodes"], second["passed"], second["faults"]) == (6, 6, 0)
        assert all(json.loads(line) for line in journal.read_text().splitlines())

        assert "limits.max_turns = 1, not 2" in cli(*command, "--max-turns", 2, code=1).stderr
    last = list(drillyard.read_episodes(tmp_path / "run"))[-1]
    assert last.turns[0].step.action == "touch /tmp/done" and last.opening[1].text == "Create /tmp/done."


def test_an_edited_task_runs_again(tmp_path):
    task, options = write_task(tmp_path / "a"), {"model": "oracle", "out_dir": tmp_path / "run"}
    assert drillyard.evaluate_model(task, **options)["passed"] == 1
    (task / "solution/solve.sh").write_text("true")
    assert drillyard.evaluate_model(task, **options)["passed"] == 0


def test_a_server_that_dies_stops_the_run_early(tmp_path):
    with chat_server(lambda _: (400, {})) as server:
        options = {"model": "scripted", "base_url": server.url, "num_solutions": 500, "limits": {"retries": 0}}
        report = drillyard.evaluate_model(write_task(tmp_path / "a"), **options)
    assert "faults in a row" in report["error"] and report["faults"] == report["episodes"] < 100
