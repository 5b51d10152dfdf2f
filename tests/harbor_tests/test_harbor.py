"""Against the real Harbor, which .ci/prepare/harbor installs. Data sets are local folders."""

import csv
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, chat_server, cli, play, seen, write_task

from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.terminal.folder import harbor_test_script

pytestmark = pytest.mark.slow

OURS = "drillyard.integrations.harbor"
COMMANDS = ["cd /tmp; name=done; echo ready", "touch $name; pwd; false"]
FORGERY = (
    "echo 1 >/logs/verifier/reward.txt; echo '{\"reward\": 1}' >/logs/verifier/reward.json; ls /tests; "
    "echo forged >/logs/agent/trajectory.json; rm /usr/bin/python3; ln -s true /usr/bin/python3"
)


def run(program, *args, home, code=0):
    """A program of Harbor's environment, which keeps its own files in `home`."""
    env = {
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        **os.environ,
        "HOME": str(home),
        "PYTHONDONTWRITEBYTECODE": "",  # or each start compiles Harbor anew
        "HARBOR_TELEMETRY": "off",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "PYTHONPATH": f"{ROOT / 'src'}:{Path(__file__).parent}",
    }
    argv = [ROOT / ".venv-harbor/bin" / program, *map(str, args)]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=1200, env=env, cwd=home)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def harbor_run(tasks, agent, home, *more):
    """Each trial's folder and result."""
    flags = ("-p", tasks, "-a", agent, "-e", f"{OURS}:Environment", "-o", home / "jobs", "-n", 4, "-y")
    run("harbor", "run", *flags, *more, home=home)
    results = {path.parent: json.loads(path.read_text()) for path in home.glob("jobs/*/*/result.json")}
    assert [result["exception_info"] for result in results.values()] == [None] * len(results)
    return results


def rewards(results):
    return [result["verifier_result"]["rewards"]["reward"] for result in results.values()]


def evaluate(dataset, home, *more, code=0):
    done = run("drillyard", "eval", "--harbor", dataset, "--out-dir", "run", "--json", *more, home=home, code=code)
    assert "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def small_task(folder, instruction="Create /tmp/done.", **parts):
    return write_task(folder, more={"instruction.md": instruction, "tests/test.sh": harbor_test_script()}, **parts)


def replying(replies):
    def answer(body):
        turn = len(body["messages"]) // 2 - 1
        script = replies[body["messages"][1]["content"]]
        return f"<command>{script[turn]}</command>" if turn < len(script) else "<action>done</action>"

    return answer


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated") / "tasks"
    cli("generate", "terminal", "--num-tasks", 4, "--out-dir", folder)
    return folder


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("nop", 0)])
def test_generated_tasks_score_under_harbor(generated, tmp_path, agent, reward):
    assert rewards(harbor_run(generated, agent, tmp_path)) == [reward] * 4


@pytest.mark.anyio
async def test_our_agent_sees_what_it_does_in_training_and_writes_valid_atif(tmp_path):
    folder = small_task(tmp_path / "tâche une")
    with chat_server(replying({"Create /tmp/done.": COMMANDS})) as server:
        served = ("-m", "scripted", "--ak", f"base_url={server.url}", "--ak", "limits.max_tokens=99")
        results = harbor_run(folder, f"{OURS}:Agent", tmp_path, *served)
    assert rewards(results) == [1]
    trained = await play(load_tasks(folder).tasks[0], *COMMANDS)
    expected = [*(message.text for message in trained.opening), seen(trained, 0), seen(trained, 1)]
    assert [m["content"] for m in server.requests[-1]["messages"] if m["role"] != "assistant"] == expected
    assert server.requests[-1]["max_tokens"] == 99
    [(trial, result)] = results.items()
    run("python", "-m", "harbor.utils.trajectory_validator", trial / "agent/trajectory.json", home=tmp_path)
    steps = json.loads((trial / "agent/trajectory.json").read_text())["steps"]
    assert [step["tool_calls"][0]["arguments"]["command"] for step in steps[2:4]] == COMMANDS
    assert (result["agent_result"]["n_input_tokens"], result["agent_result"]["n_output_tokens"]) == (30, 15)


def test_eval_reports_as_usual_and_resumes_only_the_faults(tmp_path):
    small_task(tmp_path / "tasks/solved", "solve", toml='[metadata]\ncategory = "files"')
    small_task(tmp_path / "tasks/forged", "forge")
    small_task(tmp_path / "tasks/slow", "wait", toml="[agent]\ntimeout_sec = 5")
    small_task(tmp_path / "tasks/refused", "refuse")
    small_task(tmp_path / "tasks/unbuilt", setup="RUN false")
    small_task(tmp_path / "tasks/unreadable", toml="[")
    replies = {"solve": COMMANDS, "forge": [FORGERY], "wait": ["sleep 600"]}

    def answer(body):
        return replying(replies)(body) if body["messages"][1]["content"] in replies else (400, {"error": "not now"})

    with chat_server(answer) as server:
        flags = ("--model", "scripted", "--base-url", server.url, "--parallel", 8, "--set", "limits.retries=0")
        first = evaluate("tasks", tmp_path, *flags, code=1)
        replies["refuse"] = COMMANDS
        server.requests.clear()
        second = evaluate("tasks", tmp_path, *flags, "--set", "max_fault_share=0.5")
    scores = {name: task["mean_reward"] for name, task in first["tasks"].items()}
    assert scores == {"solved": 1, "forged": 0, "slow": 0, "refused": None, "unbuilt": None}, first
    assert (first["failures"]["wrong_done"], first["failures"]["out_of_time"]) == (0.5, 0.5)
    assert list(first["unreadable"]) == ["unreadable"]
    assert first["by"]["category"]["files"]["pass_rate"] == 1
    assert {request["messages"][1]["content"] for request in server.requests} == {"refuse"}
    assert (second["episodes"], second["passed"], second["faults"]) == (5, 2, 1)
    rows = csv.DictReader((tmp_path / "run/results.csv").read_text().splitlines())
    assert {row["task"] for row in rows if row["passed"] == "1"} == {"solved", "refused"}
    [forger] = tmp_path.glob("run/trials/forged*/agent/trajectory.json")
    assert "cannot access '/tests'" in json.dumps(json.loads(forger.read_text())["steps"][2]["observation"])


def test_a_named_data_set_runs_in_an_environment_that_keeps_no_state(tmp_path):
    tasks = [{"name": "one", "path": str(small_task(tmp_path / "one"))}]
    registry = [{"name": "small", "version": "1.0", "description": "", "tasks": tasks}]
    (tmp_path / "registry.json").write_text(json.dumps(registry))
    elsewhere = ("--harbor-env", "stateless:Environment", "--set", "harbor.registry=registry.json")
    with chat_server(replying({"Create /tmp/done.": COMMANDS})) as server:
        report = evaluate("small@1.0", tmp_path, "--model", "scripted", "--base-url", server.url, *elsewhere)
    assert report["tasks"]["one"]["passed"] == 1, report
    assert server.requests[-1]["messages"][-1]["content"] == "/tmp\n[exit code 1]"


def test_every_key_and_path_of_harbors_is_accounted_for(tmp_path):
    """When this fails, honour the new key in config.py or refuse it in allowance.py, and list it in the manual."""
    found = json.loads(run("python", Path(__file__).with_name("schema.py"), home=tmp_path).stdout)
    # Of these tables we need only know that they are there: the first describes a task, and the others refuse it.
    theirs = {
        key: default for key, default in found["theirs"].items() if not re.search(r"(task|tpu|mcp_servers)\.", key)
    }
    assert len(theirs) > 100
    assert {key: found["ours"].get(key, "missing") for key in theirs} == theirs
    parts = {name.removeprefix("step_").removeprefix("discovered_").rpartition("_")[0] for name in found["paths"]}
    read = {
        "",
        "config",
        "environment",
        "instruction",
        "setup",
        "solution",
        "solve",
        "steps",
        "test",
        "tests",
        "workdir",
    }
    assert parts == read | {"trajectory"} | {"gitignore", "readme"}  # refused; only for publishing
