"""The outside programs of the slow tests, which `.ci/prepare/sandboxes` installs."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import ROOT

from drillyard.sandbox import store


@contextmanager
def on_path(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        yield


@pytest.fixture(scope="module")
def apptainer(tmp_path_factory):
    program = ROOT / ".venv-apptainer/bin/apptainer"
    assert program.exists(), "run .ci/prepare/sandboxes"
    folder = tmp_path_factory.mktemp("bin")
    (folder / "apptainer").symlink_to(program)
    with on_path(folder):
        yield program


@pytest.fixture(scope="module")
def engines():
    """Puts `docker` and `podman` on PATH that reach only a daemon and a store of this test run's own."""
    with tempfile.TemporaryDirectory(prefix="engines-") as top:  # short, as a socket's path must be
        script = Path(__file__).with_name("engines.bash")
        with subprocess.Popen(["bash", script, top], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as daemon:
            assert daemon.stdout.readline() == b"ready\n", Path(top, "docker.log").read_text()[-2000:]
            with on_path(f"{top}/bin"):
                yield


@pytest.fixture
def own_cache(image, tmp_path):
    """The environment for a drillyard process whose cache holds only the built-in image."""
    shared = store.store_dir()
    layer = tmp_path / "cache" / shared.relative_to(store.cache_dir()) / image.layers[0]
    layer.parent.mkdir(parents=True)
    if subprocess.run(["cp", "-al", shared / image.layers[0], layer], capture_output=True).returncode:
        shutil.rmtree(layer, ignore_errors=True)  # another file system
        subprocess.run(["cp", "-a", shared / image.layers[0], layer], check=True)
    return {**os.environ, "DRILLYARD_CACHE": str(tmp_path / "cache")}
