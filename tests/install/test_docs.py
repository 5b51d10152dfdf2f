"""The manual's commands run, at a smaller size. Those that need a server, a download or a device must at least parse."""

import re
import shlex
import subprocess
import sys

import pytest
from support import EXAMPLES, ROOT, cli

from drillyard.cli.main import build_parser

PAGES = sorted([ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")])
NEEDS_MORE = re.compile(
    r"https?://|MODEL|Qwen|Llama|\$|my-tasks|runs/(qwen|ppo|teacher|quickstart|plain)|\bdata/|--ray|--harbor|--trainer|--preset|^(download|emulators|jobs|serve|quickstart)"
)
SMALLER = {"--num-tasks": "4", "--steps": "1", "--max-tokens": "8"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = (shlex.split(line, comments=True)[1:] for line in lines if line.startswith("drillyard "))
    return [[word for word in command if word != "&"] for command in words]


def runnable(page):
    return [command for command in commands(page) if not NEEDS_MORE.search(" ".join(command))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for command in commands(page):
        assert build_parser().parse_args(command).run
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_commands_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    for command in runnable(page):
        if command[0] != "generate" and "tasks" in command and not (tmp_path / "tasks").exists():
            cli("generate", "terminal", "--num-tasks", 4, "--difficulty", "easy", "--out-dir", tmp_path / "tasks")
        smaller = [SMALLER.get(flag, word) for flag, word in zip(["", *command], command, strict=False)]
        cli(*smaller, cwd=tmp_path, input="")


@pytest.mark.slow
def test_the_python_examples_run(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    for code in blocks(ROOT / "docs/python.md", "python"):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=600)
