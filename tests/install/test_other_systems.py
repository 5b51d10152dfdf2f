"""macOS and Windows, as far as Linux can act them: the platform's name, and the modules and calls that Windows lacks."""

import subprocess
import sys

import pytest
from support import EXAMPLES

ELSEWHERE = """
import argparse, asyncio, ctypes, os, subprocess, sys, uuid, zoneinfo
import filelock, httpx, jinja2, platformdirs, pydantic, dockerfile
sys.platform = "darwin"
sys.modules.update(dict.fromkeys(("fcntl", "termios", "resource", "pwd", "grp")))
del os.register_at_fork, os.geteuid
from drillyard import *
from drillyard.cli.main import main
sys.exit(main())
"""


def elsewhere(*args):
    return subprocess.run(
        [sys.executable, "-c", ELSEWHERE, *map(str, args)], capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize("args", [("doctor",), ("clean",), ("eval", EXAMPLES, "--model", "nop")])
def test_what_needs_a_sandbox_says_what_works_instead(args):
    done = elsewhere(*args)
    assert done.returncode == 1 and done.stderr.startswith("drillyard: Sandboxes need Linux"), done.stderr


def test_the_phone_and_the_viewer_work(tmp_path):
    for args in (
        ("generate", "phone", "--num-tasks", 2, "--out-dir", tmp_path / "tasks"),
        ("eval", tmp_path / "tasks", "--model", "oracle", "--out-dir", tmp_path / "run"),
        ("view", tmp_path / "run", "--out", tmp_path / "report.html"),
    ):
        done = elsewhere(*args)
        assert done.returncode == 0, done.stderr
    assert "100.0%" in (tmp_path / "report.html").read_text()
