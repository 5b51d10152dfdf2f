import subprocess
import sys

import pytest
from support import EXAMPLES, cli

from drillyard.cli.main import COMMANDS


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["eval", "nowhere", "--model", "nop"], 1, "nowhere does not exist"),
        (["eval", ".", "--model", "nop"], 1, "Found no known kind of task"),
        (["eval", EXAMPLES], 2, "'model' is required"),
        (["eval", EXAMPLES, "--model", "./no-model"], 1, "Cannot load the model"),
        (["eval", EXAMPLES, "--model", "nop", "--jobs", "0"], 2, "'jobs'"),
        (["eval", EXAMPLES, "--model", "nop", "--env", "termnal"], 2, "Did you mean 'terminal'"),
        (["eval", EXAMPLES, "--model", "nop", "--sandbox", "bubble"], 2, "Did you mean 'bubblewrap'"),
        (["eval", EXAMPLES, "--model", "m", "--base-url", "localhost"], 2, "not a URL"),
        (["check", EXAMPLES, "--config", "none.toml"], 1, "Cannot read none.toml"),
        (["generate", "terminal", "--out-dir", "t", "--family", "copy"], 2, "Unknown family"),
    ],
)
def test_bad_input_gets_a_short_message(tmp_path, args, code, words):
    said = cli(*args, code=code, cwd=tmp_path).stderr
    assert words in said and len(said.splitlines()) <= 3


def test_the_flags_of_other_tools_work(tmp_path):
    flags = ["--tasks-dir", EXAMPLES, "--output_dir", tmp_path / "run é", "--parallel", 2, "--eval-count", 2]
    assert "2 episodes: 2 passed, 0 faults" in cli("eval", *flags, "--model", "oracle").stdout


def test_doctor_runs_a_real_probe():
    assert cli("doctor", "--json").json["checks"]["sandbox"]["status"] == "ok"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"example:\n  drillyard {command}" in cli(command, "--help").stdout


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from drillyard.cli.main import build_parser; build_parser()", {"pydantic", "asyncio", "rich"}),
        ("from drillyard import *", {"torch", "transformers", "ray"}),
    ],
)
def test_heavy_packages_are_imported_only_when_used(code, unwanted):
    modules = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not unwanted & set(modules.split())


def test_a_held_out_split_is_taken_from_the_configured_tasks_or_else_from_the_training_tasks(tmp_path):
    (config := tmp_path / "run.toml").write_text('[eval_tasks]\npath = "elsewhere"\n')
    command = ["train", EXAMPLES, "--model", "m", "--eval-split", "dev", "--dry-run", "--json"]
    assert cli(*command).json["config"]["eval_tasks"]["path"] == str(EXAMPLES)
    assert cli(*command, "--config", config).json["config"]["eval_tasks"]["path"] == "elsewhere"


def test_what_a_library_prints_from_a_thread_or_at_exit_stays_out_of_the_json():
    script = """
import atexit, os, sys, threading
from drillyard.cli.commands import clean
from drillyard.cli.main import main

def run(args):
    thread = threading.Thread(target=print, args=["from a thread"])
    thread.start()
    thread.join()
    os.write(1, b"from native code")
    atexit.register(print, "at exit", file=sys.stdout)
    print("{}")
    return 0

clean.run = run
sys.exit(main())
"""
    done = subprocess.run([sys.executable, "-c", script, "clean", "--json"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "{}\n")
    assert all(where in done.stderr for where in ("from a thread", "from native code", "at exit"))
