import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import stops
from support import ROOT, cli, wait_until, write_task

from drillyard import read_episodes
from drillyard.core.files import Journal
from drillyard.sandbox.store import cache_dir

BIN = ROOT / ".venv-ray/bin"
ADDRESS = r"0x\w+"  # pytest's messages name functions by theirs


def test_without_ray_the_message_has_its_install_line():
    assert "pip install 'ray[default]'" in cli("jobs", "list", code=1).stderr


@pytest.mark.parametrize("words", [["eval", "x", "--out-dir", "y"], ["eval", "x", "--nonesuch"], ["serve", "x"]])
def test_a_wrong_job_is_refused_before_it_is_queued(words):
    assert cli("jobs", "submit", "--", *words, code=2).stderr


@pytest.fixture(scope="module")
def cluster(image):
    """Ray looks for a cloud and reports usage unless it is set up just so. It gets no route out in any case."""
    assert (BIN / "ray").exists(), "Run .ci/prepare/ray."
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # short, since Ray puts sockets in it
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "DRILLYARD_CACHE": str(cache_dir()),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_raylet_start_wait_time_s": "120",
        }
        script = 'ip link set lo up && ray get-auth-token --generate >/dev/null && exec python "$0"'
        argv = ["unshare", "--net", "sh", "-c", script, Path(__file__).with_name("loopback_cluster.py")]
        with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            address = json.loads(process.stdout.readline())["address"]
            program = ["nsenter", f"--net=/proc/{process.pid}/ns/net", BIN / "python", "-m", "drillyard"]

            def start(*args):
                return subprocess.Popen(
                    [*program, *map(str, args)], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
                )

            def finish(started, code=0):
                out, err = started.communicate(timeout=900)
                assert started.returncode == code and "Traceback" not in err, out + err
                return json.loads(out), err

            def kill_node():
                print("kill", file=process.stdin, flush=True)
                assert process.stdout.readline() == "killed\n"

            yield SimpleNamespace(
                flags=("--ray", address, "--json"),
                start=start,
                finish=finish,
                run=lambda *args, code=0: finish(start(*args), code)[0],
                kill_node=kill_node,
                python=lambda *args: subprocess.check_output([*program[:-2], *args, address], env=env, timeout=600),
            )


@pytest.mark.slow
def test_generate_check_and_train_match_a_local_run(cluster, tmp_path, tiny_model):
    make = ("generate", "terminal", "--family", "copy-file", "--num-tasks", 3, "--out-dir")
    assert cluster.run(*make, tmp_path / "there", *cluster.flags) == cli(*make, tmp_path / "here", "--json").json
    assert sorted(os.listdir(tmp_path / "there")) == sorted(os.listdir(tmp_path / "here"))
    write_task(tmp_path / "here/broken", solution="true")
    write_task(tmp_path / "here/weak", solution="echo 7 > /tmp/done")
    verdicts = cluster.run("check", tmp_path / "here", *cluster.flags, code=1)
    local = cli("check", tmp_path / "here", "--json", code=1).stdout
    assert re.sub(ADDRESS, "", json.dumps(verdicts)) == re.sub(ADDRESS, "", json.dumps(json.loads(local)))
    assert {verdict["status"] for verdict in verdicts["tasks"].values()} == {"ok", "weak", "broken"}
    train = (
        "train",
        tmp_path / "there",
        "--model",
        tiny_model,
        "--guide",
        "--steps",
        2,
        "--max-turns",
        1,
        "--max-tokens",
        2,
    )
    cluster.run(*train, "--set", "group_size=2", "--out-dir", tmp_path / "a", *cluster.flags)
    cli(*train, "--set", "group_size=2", "--out-dir", tmp_path / "b")
    there, here = ([line["grad_norm"] for line in Journal(tmp_path / run / "metrics.jsonl")] for run in "ab")
    assert there == pytest.approx(here) and min(here) > 0


@pytest.mark.slow
def test_episodes_stop_as_they_do_here(cluster):
    assert json.loads(cluster.python(stops.__file__).splitlines()[-1]) == stops.EXPECTED


@pytest.mark.slow
def test_jobs_queue_for_their_gpus_and_get_a_run_folder_each(cluster, tmp_path):
    write_task(tmp_path / "up/a task; $(x)")
    write_task(tmp_path / "up/slow", solution="sleep 250")

    def submit(task):
        words = ("--gpus", 1, "--runs-dir", tmp_path / "my runs", "--upload", tmp_path / "up", "--json")
        return cluster.run("jobs", "submit", *words, "--", "eval", task, "--model", "oracle")

    def states():
        return [job["state"] for job in cluster.run("jobs", "list", "--json")["jobs"]]

    first = submit("slow")
    wait_until(lambda: states() == ["running"], 300)
    second = submit("a task; $(x)")
    assert states() == ["running", "pending"] and first["run"] != second["run"]
    cluster.run("jobs", "cancel", first["job"], "--json")
    wait_until(lambda: states() == ["stopped", "succeeded"], 300)
    assert "1 passed" in cluster.run("jobs", "logs", second["job"], "--json")["logs"]
    assert [episode.passed for episode in read_episodes(second["run"])] == [True]


@pytest.mark.slow
def test_a_node_killed_midway_loses_and_doubles_nothing(cluster, tmp_path):
    write_task(tmp_path / "tasks/passes", solution="sleep 1; touch /tmp/done")
    write_task(tmp_path / "tasks/fails", solution="sleep 1")
    command = ("eval", tmp_path / "tasks", "--model", "oracle", "--num-solutions", 24, "--jobs", 8)
    started = cluster.start(*command, "--out-dir", tmp_path / "run", *cluster.flags)
    wait_until(lambda: len(list(Journal(tmp_path / "run/episodes.jsonl"))) >= 12, 300)
    cluster.kill_node()
    report, log = cluster.finish(started)
    assert "is lost" in log and len(list(read_episodes(tmp_path / "run"))) == 48
    assert report["tasks"] == cli(*command, "--json").json["tasks"] and (report["passed"], report["faults"]) == (24, 0)
