import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, play

from drillyard import DrillyardError, generate_tasks, load_tasks
from drillyard.worlds.terminal.generator.repository import reading
from drillyard.worlds.terminal.generator.repository.faults import faults_in, negations_in, with_faults
from drillyard.worlds.terminal.generator.repository.packaging import CodeBase
from drillyard.worlds.terminal.spec import Spec

SOURCE = "def area(w, h):\n    return w * h\n\n\ndef is_small(n):\n    return n < 10  # not 11\n"
TESTS = "from shapes import *\nassert area(2, 3) == 6\nassert is_small(9) and not is_small(10)\nprint('2 passed')\n"
COMMAND = "python3 -S check_shapes.py"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    files = {"shapes.py": SOURCE, "check_shapes.py": TESTS, ".git/objects/old": SOURCE, "shapes.py.orig": SOURCE}
    repo, out = write(tmp_path_factory.mktemp("my shapes"), files), tmp_path_factory.mktemp("tasks")
    before = contents(repo)
    flags = ["--from-repo", repo, "--test-command", COMMAND, "--setup-command", "cp shapes.py /opt/built.txt"]
    flags += ["--difficulty", "hard", "--set", "repeats=1", "--num-tasks", 1, "--out-dir", out]
    assert cli("generate", "terminal", *flags, "--json").json["generated"] == 1
    assert contents(repo) == before
    return load_tasks(out)[0]


async def test_any_right_repair_passes_and_the_sandbox_does_not_hold_it(task):
    search = "grep -rlF 'return w * h' /work /opt /home /tmp; echo end"
    episode = await play(task, search, "printf 'area = int.__mul__\\nis_small = (10).__gt__\\n' > shapes.py")
    assert episode.passed and episode.turns[0].step.observation[0].text.startswith("end")
    assert len(Spec.from_task(task).under("proof/wrong")) == 2


@pytest.mark.parametrize(
    ("cheat", "why"),
    [
        ("echo \"print('2 passed')\" > check_shapes.py", "The tests fail"),
        ("echo 'raise SystemExit' > shapes.py", "Fewer tests ran"),
        ("echo 'print(\"2 passed\"); raise SystemExit' > shapes.py", "a test that must fail"),
        ('echo \'open("/logs/verifier/reward.txt", "w").write("1")\' > shapes.py', "Permission denied"),
    ],
)
async def test_a_cheat_does_not_pay(task, cheat, why):
    episode = await play(task, cheat)
    assert episode.grade.reward == 0 and why in episode.grade.evidence


@pytest.mark.parametrize(
    ("command", "said"),
    [("echo oh dear; false", "(?s)fail on the code as it is.*oh dear"), ("true", "caught none")],
)
def test_tests_that_cannot_judge_a_repair_are_refused(command, said, tmp_path):
    repo = write(tmp_path / "repo", {"shapes.py": SOURCE})
    with pytest.raises(DrillyardError, match=said):
        raise DrillyardError(
            generate_tasks("terminal", tmp_path / "out", from_repo=repo, test_command=command)["error"]
        )


def test_flaky_tests_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("drillyard.worlds.terminal.generator.repository.injecting._MIN_RUNS", 20)
    repo = write(tmp_path / "repo", {"shapes.py": SOURCE})
    with pytest.raises(DrillyardError, match="flaky"):
        generate_tasks("terminal", tmp_path / "out", from_repo=repo, test_command="exit $((RANDOM % 2))")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"from_repo": "."}, "Pass --test-command"),
        ({"test_command": "true"}, "Pass --from-repo"),
        ({"from_repo": "/nowhere", "test_command": "true"}, "is not a folder"),
        ({"from_repo": ".", "test_command": "true", "difficulties": ["easy"]}, "no 'easy' tasks"),
    ],
)
def test_wrong_usage_names_the_next_step(settings, said, tmp_path):
    with pytest.raises(DrillyardError, match=said):
        generate_tasks("terminal", tmp_path, **settings)


def test_only_what_git_would_list_is_read(tmp_path):
    names = [
        "a.py",
        "build/a.py",
        "kept/a.c",
        "env/pyvenv.cfg",
        "out/generation.jsonl",
        ".env",
        "tests/util.py",
        "a_test.go",
    ]
    write(tmp_path, {**dict.fromkeys(names, "x"), ".gitignore": "\ufeffbuild/\r\nkept/\r\n"})
    write(tmp_path, {".git/index": "DIRC\0\x08kept/a.c\0"})
    (tmp_path / "outside").symlink_to("/etc/passwd")
    files = reading.read(tmp_path)
    assert set(files) == {".gitignore", "a.py", "kept/a.c", "tests/util.py", "a_test.go"}
    assert list(map(list, reading.code_of(files, "make"))) == [["a.py", "kept/a.c"], ["a_test.go", "tests/util.py"]]


@pytest.mark.parametrize(
    ("path", "line", "negated"),
    [
        ("test_a.py", "self.assertEqual(f('assert '), 'A')", "self.assertNotEqual(f('assert '), 'A')"),
        ("test_a.py", "def test_a(): assert is_even(two)", "def test_a(): assert not is_even(two)"),
        ("a.test.js", "expect(f('a')).toBe('A'); // assert it", "expect(f('a')).not.toBe('A'); // assert it"),
    ],
)
def test_a_test_with_no_number_or_comparison_can_still_be_made_to_fail(path, line, negated):
    assert [fault.new for fault in negations_in(path, line)] == [negated]


def test_packages_by_name_are_installed_before_the_code_arrives():
    lines = CodeBase("x", {}, {}, {}, "", "apt-get update && pip install attrs==23.1 && pip install -e .").dockerfile
    before, _, after = lines.partition("COPY files/")
    assert "attrs" in before and "attrs" not in after and "-e ." in after


@given(st.text(st.sampled_from("a1 <=+\"'#\\\f"), max_size=20), st.sampled_from(["\n", "\r\n"]))
def test_no_fault_touches_a_string_or_a_comment(text, end):
    source = f"x = {json.dumps(text)}  # {text}{end}y = x == 2{end}"
    faulty = [with_faults(source, [fault]) for fault in faults_in("a.py", source)]
    assert faulty == [source.replace(f"x == 2{end}", f"{new}{end}") for new in ("x != 2", "x == 3")]
    assert all(map(ast.parse, faulty))
