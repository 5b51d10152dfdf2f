"""drillyard as an ordinary user, whose built-in image is made from a tar file as on a host without mmdebstrap."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import PROGRAM, ROOT, write_task

from drillyard.sandbox.backends.launcher import store_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def as_user(image):
    with tempfile.TemporaryDirectory(prefix="tester-", dir="/var/tmp") as home:
        asyncio.run(store_job("pack", layer=image.layers[0], skip=(), stdout=Path(home, "debian.tar")))

        def run(*command, ids="tester:300000:65536"):
            folders = [sys.base_prefix, sys.prefix, ROOT, (ROOT / ".venv-apptainer").resolve()]
            argv = ["unshare", "--mount", "bash", Path(__file__).with_name("as_user.bash"), home, ids, *folders, "--"]
            env = {"PATH": os.environ["PATH"], "PYTHONPATH": f"{ROOT}/src", "DRILLYARD_DEBIAN": f"{home}/debian.tar"}
            return subprocess.run([*argv, *command], capture_output=True, text=True, timeout=900, env=env, cwd=home)

        run.home = Path(home)
        yield run


def test_the_suite_passes_as_an_ordinary_user(as_user):
    files = [ROOT / "tests" / name for name in ("sandbox/test_contract.py", "sandbox/test_build.py", "terminal/test_grading.py")]  # fmt: skip
    left_out = "not docker] and not podman and not apt_pip and not leftovers_do_not_fail"
    options = ["-q", "-pno:cacheprovider", f"--basetemp={as_user.home}/tmp", "-m", ""]
    done = as_user(sys.executable, "-m", "pytest", *options, *files, "-k", left_out)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    checks = json.loads(as_user(*PROGRAM, "doctor", "--json").stdout)["checks"]
    assert (checks["sandbox"]["status"], checks["users"]["status"]) == ("ok", "ok")
    assert checks["memory limit"]["status"] == "note" and "systemd-run" in checks["memory limit"]["detail"]


def test_without_subordinate_ids_root_still_works_and_the_remedy_is_given(as_user):
    ids = "other:100000:65536"
    checks = json.loads(as_user(*PROGRAM, "doctor", "--build", "--json", ids=ids).stdout)["checks"]
    assert checks["sandbox"]["status"] == "ok"
    assert checks["users"]["status"] == "note" and "--add-subuids 165536-231071" in checks["users"]["detail"]
    write_task(as_user.home / "tasks/users", setup="RUN useradd user && chown user /srv")
    write_task(as_user.home / "tasks/root", setup="RUN touch /srv/file")
    subprocess.run(["chmod", "-R", "a+rX", as_user.home / "tasks"], check=True)
    verdicts = json.loads(as_user(*PROGRAM, "check", "tasks", "--json", ids=ids).stdout)["tasks"]
    assert verdicts["root"]["status"] == "ok" and "--add-subuids" in verdicts["users"]["evidence"]
