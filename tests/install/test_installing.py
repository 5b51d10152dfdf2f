"""The product as a stranger gets it: built, installed elsewhere, and used from a folder with an awkward name."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest
from support import EXAMPLES, PROGRAM, ROOT, cli, wait_until

import drillyard

CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def call(*argv, **options):
    done = subprocess.run(
        list(map(str, argv)), capture_output=True, text=True, timeout=1500, **{"env": CLEAN} | options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_shell_can_complete_commands_and_flags(tmp_path):
    for line, expected in (("drillyard qui", "quickstart"), ("drillyard eval --num-s", "--num-solutions")):
        asking = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
        call(*PROGRAM, env=os.environ | asking | {"_ARGCOMPLETE_STDOUT_FILENAME": str(tmp_path / "answer")})
        assert (tmp_path / "answer").read_text().strip() == expected


def test_off_a_terminal_a_short_job_prints_its_result_alone():
    assert cli("eval", EXAMPLES / "recover-deleted-file", "--model", "oracle").stderr == ""


def repository(folder):
    """The git URL of the files as they stand, committed or not."""
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        call("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost", *words)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize(("version", "source"), [("3.12", "git"), ("3.13", "wheel")])
def test_without_the_training_extra(version, source, wheel, tmp_path, image):
    home = tmp_path / "mes tâches"
    call(ROOT / f".venv-python{version}/bin/python", "-m", "venv", "--without-pip", home / "env")
    python = home / "env/bin/python"
    wanted = wheel if source == "wheel" else repository(tmp_path / "repository")
    call(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wanted, EXAMPLES / "guessing-world"
    )
    program = home / "env/bin/drillyard"

    def run(*args):
        return json.loads(call(program, *args, "--json", cwd=home).stdout)

    assert call(program, "--version").stdout == f"drillyard {drillyard.__version__}\n"
    assert list(home.glob("env/lib/*/site-packages/drillyard/py.typed")) and not list(home.glob("env/lib/*/*/torch"))
    for world in ("terminal", "vimgolf", "phone", "guessing"):
        assert run("generate", world, "--num-tasks", 2, "--out-dir", f"{world} é")["generated"] == 2
    for name in ("secrets", "parquet"):
        assert run("export", "guessing é", "--format", name, "--out-dir", name)["exported"] == 2
    assert run("eval", "secrets", "--model", "oracle")["passed"] == 2
    for tasks in ("terminal é", EXAMPLES / "guessing-world/few.secrets"):
        assert {verdict["status"] for verdict in run("check", tasks)["tasks"].values()} == {"ok"}
        with subprocess.Popen(
            [program, "serve", tasks, "--port", "0", "--json"], cwd=home, env=CLEAN, stdout=subprocess.PIPE
        ) as server:
            try:
                url = json.loads(server.stdout.readline())["url"]
                wait_until(lambda url=url: httpx.get(f"{url}/api/health", timeout=60).is_success)
                assert run("eval", url, "--model", "oracle", "--out-dir", f"run {Path(tasks).name}")["episodes"] >= 2
            finally:
                server.terminate()
        assert run("eval", tasks, "--model", "oracle", "--out-dir", f"local {Path(tasks).name}")["pass_at_k"]["1"] == 1
    run("view", "local few.secrets", "--out", "report.html")
    assert "The number was 42." in (home / "report.html").read_text()
    refused = subprocess.run([program, "quickstart"], cwd=home, env=CLEAN, capture_output=True, text=True)
    assert refused.returncode == 1 and "training extra" in refused.stderr


@pytest.mark.slow
def test_the_quickstart_learns_from_a_wheel_and_a_fifth_world_trains(wheel, tmp_path, tiny_model):
    """The training extra is borrowed from this environment, which spares installing torch a second time."""
    home = tmp_path / "mes tâches"
    call(sys.executable, "-m", "venv", "--without-pip", home / "env")
    python = home / "env/bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel, EXAMPLES / "guessing-world")
    (next(home.glob("env/lib/*/site-packages")) / "extra.pth").write_text(sysconfig.get_path("purelib"))
    assert str(home) in call(python, "-c", "import drillyard; print(drillyard.__file__)", cwd=home).stdout
    program = home / "env/bin/drillyard"

    secrets = shutil.copy(EXAMPLES / "guessing-world/few.secrets", home)
    call(python, "-c", "import drillyard as d; d.check_world(d.load_tasks('few.secrets')[0])", cwd=home)
    small = ("--model", tiny_model, "--guide", "--steps", 1, "--max-tokens", 2, "--set", "group_size=2")
    call(program, "train", secrets, *small, "--out-dir", home / "fifth")
    assert json.loads((home / "fifth/metrics.jsonl").read_text())["grad_norm"] > 0

    result = json.loads(call(program, "quickstart", "--json", cwd=home).stdout)
    assert result["held_out_tasks"] >= 100
    assert result["after"] >= max(0.8, result["before"] + 0.25)
