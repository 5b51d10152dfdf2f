"""Runs inside/ENGINE_checks.py against the real engine, in the environment that .ci/prepare/engines makes for it."""

import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.slow
INSIDE = Path(__file__).parent / "inside"
VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    from transformers import AutoProcessor

    folder = tmp_path_factory.mktemp("processor")
    AutoProcessor.from_pretrained(VLM, do_image_splitting=False).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("engine", ["skyrl", "areal", "verl"])
def test_the_real_engine_agrees_with_our_loop_and_accepts_its_presets(engine, image, tiny_model, processor, tmp_path):
    python = ROOT / f".venv-{engine}/bin/python"
    assert python.exists(), "Run .ci/prepare/engines first."
    given = {"TINY_MODEL": tiny_model, "PROCESSOR": processor, "HF_DATASETS_CACHE": str(tmp_path / "datasets")}
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--confcutdir", INSIDE, "--basetemp", tmp_path / "é x"]
    done = subprocess.run(
        [python, "-m", "pytest", *options, "-o", f"pythonpath={INSIDE} {ROOT}/tests", INSIDE / f"{engine}_checks.py"],
        env={**os.environ, **given, "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert done.returncode == 0, done.stdout + done.stderr
