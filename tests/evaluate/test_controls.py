"""The controls of an experiment: rewards, prompts, selections, tables and regrading."""

import json
import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import chat_server, cli, make_task, write_task

from drillyard import (
    DrillyardError,
    Episode,
    FaultError,
    Grade,
    Reply,
    Step,
    evaluate_model,
    export_tasks,
    generate_tasks,
    load_tasks,
    read_episodes,
    read_table,
    regrade_run,
)
from drillyard.core.errors import UsageError
from drillyard.core.records import Turn, Usage
from drillyard.rollout import rewards
from drillyard.rollout.rows import read_row
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.task_sets import TaskSource, load_sources

TWO_TESTS = "import os\ndef test_a(): assert os.path.exists('/tmp/a')\ndef test_b(): assert os.path.exists('/tmp/b')\n"


class Says:
    """Sends these replies in each episode, and then says that it is done."""

    def __init__(self, *replies):
        self.replies, self.prompts = [*replies, "<action>done</action>"], []

    async def reply(self, prompt, *, max_tokens, previous):
        self.prompts.append(prompt)
        text = self.replies[sum(message.role == "assistant" for message in prompt)]
        return Reply(text=text, usage=Usage(prompt_tokens=7, completion_tokens=10))


def test_a_reward_from_a_file_is_reported_and_passing_stays_the_graders(tmp_path):
    (tmp_path / "sizes.py").write_text("COST = 0.25")
    code = "from sizes import COST\ndef mine(episode): return {'task': episode.grade.reward, 'cost': -COST}\n"
    (tmp_path / "r.py").write_bytes(b"\xef\xbb\xbf" + code.replace("\n", "\r\n").encode())
    write_task(tmp_path / "t")
    report = cli("eval", "t", "--model", "oracle", "--reward", "r.py:mine", "--json", cwd=tmp_path).json
    assert (report["mean_reward"], report["passed"]) == (0.75, 1)
    assert report["rewards"] == {"grader": 1, "task": 1, "cost": -0.25, "mine": 0.75}


def test_the_built_in_rewards_apply_in_turn():
    policy, shaping = Says("no command", "<command>touch /tmp/a</command>"), ["tests", "format", "turns=0.01", "length"]
    report = evaluate_model([make_task(tests=TWO_TESTS)], policy=policy, reward=shaping)
    assert report["passed"] == 0
    assert report["rewards"] == pytest.approx({"grader": 0, "tests": 0.5, "format": 0.4, "turns": 0.37, "length": 0.34})


@given(st.lists(st.booleans(), max_size=9), st.lists(st.text(max_size=9), max_size=4))
def test_no_built_in_reward_prefers_failing_to_passing(tests, texts):
    def episode(passed):
        grade = Grade(passed=passed, reward=passed, info={"tests": {str(n): ok for n, ok in enumerate(tests)}})
        turns = [Turn(reply=Reply(text=text), step=Step()) for text in texts]
        return Episode(task=make_task(), turns=turns, stop="done", outcome=grade)

    assert all(shape(episode(False)) < shape(episode(True)) for shape in rewards.BUILT_IN.values())


@pytest.mark.parametrize(
    ("body", "said"), [("1 / 0", 'r.py", line 1, in mine'), ("float('nan')", "returned nan"), ("None", "returned None")]
)
def test_a_failing_reward_stops_the_run_which_then_resumes(tmp_path, body, said):
    (tmp_path / "r.py").write_text(f"def mine(episode): return {body}")
    settings = {"model": "oracle", "reward": f"{tmp_path}/r.py:mine", "out_dir": tmp_path / "run"}
    with pytest.raises(DrillyardError, match=said):
        evaluate_model([make_task()], **settings)
    assert not list(read_episodes(tmp_path / "run"))
    (tmp_path / "r.py").write_text("def mine(episode): return 3")
    assert evaluate_model([make_task()], **settings)["mean_reward"] == 3


def test_a_fault_never_reaches_the_reward():
    async def never(episode):
        return math.nan

    assert evaluate_model([make_task(setup="RUN false")], model="nop", reward=never)["faults"] == 1


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"seed": 4, "seeds": [0, 1]}, "Leave one of them out"),
        ({"reward": "lenght"}, "Did you mean 'length'"),
        ({"reward": "turns=many"}, "takes a number"),
        ({"reward": "nowhere.py:f"}, "does not exist"),
        ({"reward": f"{__file__}:Sayz"}, "Did you mean 'Says'"),
        ({"options": {"termnal": {"x": 1}}}, "Did you mean 'terminal'"),
        ({"options": {"terminal": {"system_prompt": "hi"}}}, "Did you mean 'system_prompt'"),
        ({"options": {"terminal": {"x": 1}}}, "options.terminal.x"),
        ({"options": {"android": {"promt": "terse"}}}, "Did you mean 'options.android.prompt'"),
        ({"options": {"android": {"prompt": "terse"}}}, "Nothing reads 'options.android'"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_episode(settings, said):
    policy = Says()
    with pytest.raises(UsageError, match=said):
        evaluate_model([make_task()], policy=policy, **settings)
    assert not policy.prompts


@pytest.mark.parametrize("world", ["terminal", "vimgolf", "phone"])
def test_the_system_prompt_is_the_users_in_every_world_and_row(tmp_path, world):
    text = "Be {{ brief }}.\n"
    generate_tasks(world, tmp_path / "tasks", num_tasks=1, difficulties=["easy"], repeats=1)
    policy = Says("x", "x")
    evaluate_model(tmp_path / "tasks", model=policy, system_prompt=text, limits={"max_turns": 2})
    assert {message.text for prompt in policy.prompts for message in prompt if message.role == "system"} == {text}
    assert all(prompt[0].role == "system" for prompt in policy.prompts)

    import pyarrow.parquet

    export_tasks(tmp_path / "tasks", tmp_path / "rows", format="parquet", system_prompt=text, reward="turns")
    [row] = pyarrow.parquet.read_table(list((tmp_path / "rows").glob("*.parquet"))).to_pylist()
    assert row["prompt"][0] == {"role": "system", "content": text}
    assert (read_row(row)[1].system_prompt, read_row(row)[1].reward) == (text, ("turns",))


def test_a_system_prompt_is_recorded_and_a_resumed_run_must_repeat_it(tmp_path):
    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfOne.\r\nTwo.\r\n")
    with chat_server(lambda body: "<action>done</action>") as server:
        command = ("eval", write_task(tmp_path / "t"), "--model", "scripted", "--base-url", server.url)
        cli(*command, "--system-prompt", tmp_path / "prompt.txt", "--out-dir", tmp_path / "run")
        assert server.requests[-1]["messages"][0] == {"role": "system", "content": "One.\nTwo.\n"}
        assert "system_prompt" in cli(*command, "--out-dir", tmp_path / "run", code=1).stderr
    header = json.loads((tmp_path / "run/run.json").read_text())
    assert header["settings"]["system_prompt"] == "One.\nTwo.\n" and header["provenance"]["drillyard"]
    assert json.loads((tmp_path / "run/task-hashes.json").read_text()) == {"t": load_tasks(tmp_path / "t")[0].digest}


def two_sets(tmp_path):
    for path, split in (("one/tasks/a", "Test"), ("one/tasks/b", "train"), ("two/tasks/a", "test")):
        write_task(tmp_path / path, toml=f"metadata.split = '{split}'")
    return [tmp_path / "one/tasks", tmp_path / "two/tasks"]


def test_several_paths_are_sets_that_can_be_selected_from(tmp_path):
    paths = two_sets(tmp_path)
    found = load_sources([TaskSource(path=str(path)) for path in paths])
    assert found.ids == ["tasks/a", "b", "tasks-2/a"]
    assert found.where(["*/a"]).ids == found.where(labels=["split=TEST"]).ids == ["tasks/a", "tasks-2/a"]
    assert found.where(labels=["split=test", "split=train", "set=tasks"]).ids == ["tasks/a", "b"]
    for wrong, said in (({"ids": ["tasks/aa"]}, "tasks/a"), ({"labels": ["splt=test"]}, "split")):
        with pytest.raises(UsageError, match=f"Did you mean '{said}'"):
            found.where(**wrong)
    report = cli("eval", *paths, "--split", "test", "--model", "nop", "--json").json
    assert (report["episodes"], list(report["by"]["set"]), list(report["by"]["split"])) == (
        2,
        ["tasks", "tasks-2"],
        ["test"],
    )


def test_a_parquet_export_and_an_array_of_challenges_are_tasks(tmp_path):
    tasks = [load_tasks(two_sets(tmp_path)[0])[1], make_task("c", setup="RUN true")]
    export_tasks(tasks, tmp_path / "rows", format="parquet", train_ratio=0)
    assert [task.digest for task in load_tasks(tmp_path / "rows")] == [task.digest for task in tasks]
    assert [task.id for task in load_tasks(tmp_path / "rows", split="validation")] == ["c"]
    (tmp_path / "bad.parquet").write_text("no table")
    with pytest.raises(DrillyardError, match="not a table that"):
        load_tasks(tmp_path / "bad.parquet")
    (tmp_path / "golf.json").write_text(json.dumps([{"input": "a\n", "target": "b\n"}] * 2, indent=1))
    assert [task.id for task in load_tasks(tmp_path / "golf.json")] == ["golf-1", "golf-2"]


def test_the_table_has_a_row_for_each_episode_that_counts(tmp_path):
    class Down:
        async def reply(self, prompt, **_):
            raise FaultError("down")

    tasks = [make_task(toml="metadata.family = 'f'")]
    settings = {"model": "mine", "out_dir": tmp_path, "reward": "turns", "limits": {"retries": 0}, "seeds": [3, 4]}
    assert evaluate_model(tasks, policy=Down(), **settings)["error"]
    report = evaluate_model(tasks, policy=Says("<command>touch /tmp/done</command>"), **settings)
    assert (report["pass_rates"], report["mean"], report["deviation"]) == ({"3": 1, "4": 1}, 1, 0)
    first, second = read_table(tmp_path)
    wanted = {"task": "task", "phase": "eval", "step": 0, "group": 0, "attempt": 0, "family": "f", "passed": True}
    wanted |= {"reward": 0.96, "reward_grader": 1, "prompt_tokens": 14, "completion_tokens": 20, "seed": 3}
    assert wanted.items() <= first.items() and second["seed"] == 4
    assert [(row["replaced"], row["fault"]) for row in read_table(tmp_path / "seed-3", replaced=True)] == [
        (True, "down"),
        (False, None),
    ]
    run = tmp_path / "seed-3"
    counts = [len(list(read_episodes(run, **how))) for how in ({}, {"replaced": False}, {"phase": "train"})]
    assert counts == [2, 1, 0]


def test_regrading_says_what_changed_and_what_diverged(tmp_path):
    for name in ("mended", "same", "moved", "gone"):
        write_task(tmp_path / "tasks" / name, tests=TWO_TESTS)
    evaluate_model(tmp_path / "tasks", policy=Says("<command>touch /tmp/a; ls /srv</command>"), out_dir=tmp_path / "a")
    write_task(tmp_path / "tasks/mended", tests=TWO_TESTS.replace("/tmp/b", "/tmp/a"))
    write_task(tmp_path / "tasks/moved", tests=TWO_TESTS, setup="RUN touch /srv/new")
    (tmp_path / "tasks/gone").rename(tmp_path / "gone")
    report = cli("regrade", tmp_path / "a", "--out-dir", tmp_path / "b", "--json").json
    assert (report["episodes"], report["passed"], list(report["skipped"])) == (3, 1, ["gone"])
    assert [(one["slot"]["task"], one["reward"]) for one in report["changed"]] == [("mended", [0, 1])]
    assert [(one["slot"]["task"], one["turn"]) for one in report["diverged"]] == [("moved", 1)]
    assert not any(episode.passed for episode in read_episodes(tmp_path / "a"))
    assert regrade_run(tmp_path / "a", tmp_path / "c", tasks=tmp_path / "gone", reward="tests")["mean_reward"] == 0.5


def test_regrading_keeps_the_runs_world_and_its_other_limits(tmp_path):
    (golf := tmp_path / "golf.json").write_text(json.dumps([{"input": "ab\n", "target": "b\n"}]))
    policy, limits = Says("<termexec>xZZ</termexec>"), {"max_turns": 3, "retries": 0}
    evaluate_model(load_tasks(golf, env="vimgolf-gym"), policy=policy, limits=limits, out_dir=tmp_path / "a")
    report = regrade_run(tmp_path / "a", tmp_path / "b", tasks=golf, limits={"retries": 1})
    assert (report["passed"], report["diverged"]) == (1, [])
    assert json.loads((tmp_path / "b/run.json").read_text())["settings"]["limits"]["max_turns"] == 3
    with pytest.raises(DrillyardError, match="no graded episode"):
        regrade_run(tmp_path / "a", tmp_path / "c", tasks=load_tasks(golf, env="vimgolf-multi-turn"))


def test_a_reward_in_the_users_script_does_not_start_the_script_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "t")
    (tmp_path / "study.py").write_text(
        "import drillyard\ndef mine(episode): return 7\n"
        "drillyard.evaluate_model('t', model='nop', reward=mine, out_dir='a')\n"
        "print(drillyard.regrade_run('a', 'b')['mean_reward'])"
    )
    assert subprocess.check_output([sys.executable, "study.py"], cwd=tmp_path, text=True, timeout=120) == "7.0\n"
    with pytest.raises(UsageError, match="starts a job as it loads"):
        regrade_run(tmp_path / "a", tmp_path / "c")


def test_a_reward_that_was_mended_in_a_notebook_resumes_its_run(tmp_path):
    def evaluate(cell, value):
        exec(compile(f"def mine(episode): return {value}", cell, "exec"), names := {})
        return evaluate_model([make_task()], model="nop", reward=names["mine"], out_dir=tmp_path)

    with pytest.raises(DrillyardError, match="returned None"):
        evaluate("cell-1.py", None)
    assert evaluate("cell-2.py", 3)["mean_reward"] == 3


def test_a_folder_of_seeds_is_explained_where_one_run_is_due(tmp_path):
    (tmp_path / "seed-4").mkdir()
    (tmp_path / "seed-4/run.json").write_text("{}")
    with pytest.raises(DrillyardError, match=r"such as .*seed-4"):
        regrade_run(tmp_path, tmp_path / "again")
    with pytest.raises(DrillyardError, match=r"such as .*seed-4"):
        evaluate_model([make_task()], model=f"{tmp_path}:best")


def test_a_run_that_is_named_after_its_scripted_model_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reports = [evaluate_model([make_task()], model="nop", out_dir="nop") for _ in range(2)]
    assert reports[0] == reports[1]


def test_regrading_tells_a_training_task_from_a_held_out_one_with_its_id(tmp_path):
    paths = [write_task(tmp_path / name / "a", toml=f"# {name}").parent for name in ("taught", "held")]
    with RunFolder.writing(tmp_path / "run", "train", {"model": "m"}) as run:
        for path, phase in zip(paths, ("train", "eval"), strict=True):
            [task] = load_tasks(path)
            episode = Episode(task=task, stop="done", outcome=Grade(passed=False, reward=0))
            run.save(Slot.of(task, 0, phase=phase), episode)
    regrade_run(tmp_path / "run", tmp_path / "again", tasks=paths)
    assert {row["phase"]: row["task"] for row in read_table(tmp_path / "again")} == {
        "train": "taught/a",
        "eval": "held/a",
    }


def test_regrading_an_oracle_plays_what_it_did_and_not_the_new_reference(tmp_path):
    write_task(tmp_path / "tasks/mended")
    write_task(tmp_path / "tasks/files", solution="bash /solution/b.sh", more={"solution/b.sh": "touch /tmp/done"})
    assert evaluate_model(tmp_path / "tasks", model="oracle", out_dir=tmp_path / "a")["passed"] == 2
    write_task(tmp_path / "tasks/mended", tests=TWO_TESTS, solution="touch /tmp/a /tmp/b")
    report = regrade_run(tmp_path / "a", tmp_path / "b")
    assert {name: task["passed"] for name, task in report["tasks"].items()} == {"files": 1, "mended": 0}
