"""Runs inside/ENGINE_checks.py against the real engine, in the environment that .ci/prepare/engines makes for it."""

import importlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import ROOT

from drillyard.sandbox.store import cache_dir

pytestmark = pytest.mark.slow
INSIDE = Path(__file__).parent / "inside"
VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# AReaL looks for a route out unless the host's name gives an address outside 127/8. This one is on the loopback device.
ALONE = "ip link set lo up && ip address add 192.0.2.1/32 dev lo && hostname 192.0.2.1"


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    from transformers import AutoProcessor

    folder = tmp_path_factory.mktemp("processor")
    AutoProcessor.from_pretrained(VLM, do_image_splitting=False).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("engine", ["skyrl", "areal", "verl"])
def test_the_real_engine_trains_on_our_episodes_and_accepts_its_presets(engine, image, tiny_model, processor, tmp_path):
    """Loopback is its only network. ENGINE_CHECKS selects among the checks, as pytest's -k does."""
    python = ROOT / f".venv-{engine}/bin/python"
    assert python.exists(), "Run .ci/prepare/engines first."
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--confcutdir", INSIDE, "--basetemp", tmp_path / "é x"]
    options += ["-k", os.environ.get("ENGINE_CHECKS", ""), INSIDE / f"{engine}_checks.py"]
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # no test starts Ray, but an engine might
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
            "TINY_MODEL": tiny_model,
            "PROCESSOR": processor,
            "PYTHONPATH": f"{INSIDE}:{ROOT}/tests:{ROOT}/src",
            "PATH": f"{python.parent}:{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "",  # each of the engine's processes would compile torch again
            "HOME": home,
            "HF_HOME": home,
            "HF_HUB_OFFLINE": "1",
            "DRILLYARD_CACHE": str(cache_dir()),
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        argv = [
            "unshare",
            "--net",
            "--uts",
            "sh",
            "-c",
            f'{ALONE} && exec "$@"',
            "sh",
            python,
            "-m",
            "pytest",
            *options,
        ]
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("engine", ["skyrl", "areal", "verl"])
def test_the_documented_install_line_resolves_beside_drillyard(engine, tmp_path):
    commands = importlib.import_module(f"drillyard.integrations.{engine}.config").INSTALL.commands()
    assert "\n".join(commands) in (ROOT / "docs/integrations.md").read_text()
    _, _, _, requirement, _, flags = commands[0].split(" ", 5)
    uv, python = (shlex.quote(str(ROOT / ".venv-engines/bin" / name)) for name in ("uv", "python"))
    line = f"echo {requirement} | {uv} pip compile - pyproject.toml --python {python} {flags}"
    done = subprocess.run(["bash", "-c", line], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and f"\n{engine}==" in done.stdout, done.stderr
