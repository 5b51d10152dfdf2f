"""The episode that the sandbox benchmarks share: start, 8 commands, 5 asserts, close."""

from drillyard.core.records import Task
from drillyard.sandbox.file import File
from drillyard.worlds.terminal.reference import script_of
from drillyard.worlds.terminal.spec import Spec

COMMANDS = [
    "mkdir -p /srv/work",
    "cd /srv/work",
    "printf 'b\\na\\nb\\n' > /srv/work/in.txt",
    "ls -l /srv/work",
    "sort -u /srv/work/in.txt > /srv/work/out.txt",
    "wc -l < /srv/work/out.txt > /srv/work/count.txt",
    "chmod 600 /srv/work/out.txt",
    "cat /srv/work/out.txt",
]
TESTS = """from pathlib import Path
WORK = Path("/srv/work")
def test_folder(): assert WORK.is_dir()
def test_input(): assert (WORK / "in.txt").read_text() == "b\\na\\nb\\n"
def test_output(): assert (WORK / "out.txt").read_text() == "a\\nb\\n"
def test_count(): assert (WORK / "count.txt").read_text() == "2\\n"
def test_mode(): assert (WORK / "out.txt").stat().st_mode & 0o777 == 0o600
"""
FILES = {
    "instruction.md": File(b"Sort the lines and count them."),
    "environment/Dockerfile": File(b"FROM drillyard/base\n"),
    "tests/test_final_state.py": File(TESTS.encode()),
    "solution/solve.sh": File(script_of(COMMANDS).encode()),
}


def task() -> Task:
    return Spec.from_files(FILES).to_task("sort")
