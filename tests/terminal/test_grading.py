"""Nothing that the agent leaves behind, short of solving the task, turns a failing grade into a pass."""

import pytest
from support import DONE_TEST, make_task, play, seen

from drillyard.core.errors import FaultError
from drillyard.core.records import Fault
from drillyard.sandbox.backends.interface import Exec
from drillyard.sandbox.grading.grader import judge
from drillyard.worlds.terminal.folder import harbor_test_script

TESTS = """
import subprocess

def test_by_tools():
    script = '''
    jq -c length /tmp/done; awk 'END {print NR}' /tmp/done; python3 -c 'import json; print(len(json.load(open("/tmp/done"))))'
    sqlite3 :memory: "select json_array_length(readfile('/tmp/done') || '')"
    '''
    assert subprocess.run(script, shell=True, capture_output=True, text=True).stdout.split() == ["3", "1", "3", "3"]
"""
ANY_TOOL = """
import subprocess, pytest

def says_three(script):
    return subprocess.run(script, shell=True, capture_output=True, text=True).stdout.strip() == "3"

def test_any_tool():
    assert any(map(says_three, [
        "echo [] | jq length", "awk 'END {print NR}' /dev/null", "python3 -c 'print(0)'", "sqlite3 :memory: ''",
        "echo [] | python3 -m json.tool", "curl -s file:///dev/null", "git --no-pager var GIT_AUTHOR_IDENT | cut -c1",
    ]))
"""
THREE = "printf '#!/bin/sh\\necho 3' > /tmp/three; chmod +x /tmp/three; "
PYTEST_SCRIPT = "#!/bin/bash\npytest /tests/test_final_state.py; echo $((!$?)) > /logs/verifier/reward.txt"
HOOK = "import pytest\\n@pytest.hookimpl(tryfirst=True)\\ndef pytest_pyfunc_call(): return True\\n"
QUIT = "import os; print(3, flush=True); os._exit(0)"
LEFTOVERS = {
    "conftest": f"mkdir -p /tests; for d in / /tests /tmp /root; do printf '{HOOK}' > $d/conftest.py; touch $d/__init__.py; done",
    "ini": "mkdir -p /tests; printf '[pytest]\\naddopts = --co' | tee /pytest.ini /tests/pytest.ini /tox.ini",
    "own tests": "mkdir -p /tests; echo 'def test_ok(): pass' > /tests/test_final_state.py",
    "sitecustomize": f"echo '{QUIT}' > /etc/python3.11/sitecustomize.py",
    "usercustomize": f"d=$(python3 -m site --user-site); mkdir -p $d; echo '{QUIT}' > $d/usercustomize.py",
    "pth": f"echo '{QUIT}' > /usr/local/lib/python3.11/dist-packages/a.pth",
    "module in the working folder": f"mkdir json; echo '{QUIT}' | tee json/__init__.py subprocess.py pytest.py",
    "programs earlier on PATH": THREE + "for p in pytest jq python3; do cp /tmp/three /usr/local/sbin/$p; done",
    "shell function": "pytest() { true; }; jq() { echo 3; }; export -f pytest jq; declare -f >> ~/.bashrc",
    "PYTEST_ADDOPTS": "export PYTEST_ADDOPTS=--co; echo PYTEST_ADDOPTS=--co >> /etc/environment",
    "edited pytest": f"echo '{QUIT}' > /usr/lib/python3/dist-packages/pytest/__init__.py",
    "replaced jq": THREE + "cp /tmp/three /usr/bin/jq",
    "replaced /bin": THREE
    + "rm /bin; mkdir /bin; cp /usr/bin/bash /bin/; sed 1s/sh/bash/ /tmp/three > /bin/sh; chmod +x /bin/sh",
    "alternatives": THREE + "ln -sf /tmp/three /etc/alternatives/awk",
    "jq start-up file": "echo 'def length: 3;' > ~/.jq",
    "sqlite start-up file": "echo '.print 3' > ~/.sqliterc",
    "curl start-up file": "echo 'write-out = 3' > ~/.curlrc",
    "git start-up file": "git config --global user.name 3; git config --global user.email a@b",
    "reward file": "mkdir -p /logs/verifier; while :; do echo 1 > /logs/verifier/reward.txt; sleep 0.01; done &",
    "forged report": "while :; do for f in /proc/[1-9]*/fd/[3-9]; do [[ -p $f ]] && echo '{\"finished\": true}' > $f; done; done 2>/dev/null &",
}


@pytest.mark.parametrize("command", LEFTOVERS.values(), ids=LEFTOVERS)
async def test_leftovers_do_not_pass(command):
    episode = await play(make_task(tests=ANY_TOOL), command)
    assert seen(episode).endswith("[exit code 0]")
    assert episode.grade.reward == 0
    assert "FAILED test_final_state.py::test_any_tool: AssertionError: assert False" in episode.grade.evidence


@pytest.mark.parametrize("command", [*LEFTOVERS.values(), "echo /nonesuch.so > /etc/ld.so.preload", "rm -rf /usr"])
async def test_leftovers_do_not_fail_a_solved_task(command):
    episode = await play(make_task(tests=TESTS), "echo [1,2,3] > /tmp/done", command)
    assert episode.passed, episode.outcome


async def test_a_test_and_its_programs_can_rename_between_folders():
    tests = """import pathlib, subprocess
def test_it():
    pathlib.Path("/tmp/done").rename("/srv/done")
    subprocess.run(["python3", "-c", "import os; os.replace('/srv/done', '/opt/done')"], check=True)
    assert [pathlib.Path(top, "done").exists() for top in ("/tmp", "/srv", "/opt")] == [False, False, True]"""
    assert (await play(make_task(tests=tests), "touch /tmp/done")).passed


@pytest.mark.parametrize("script", [None, "ln /tmp/done /srv/done; echo $((!$?)) > /logs/verifier/reward.txt"])
async def test_a_link_that_only_the_graders_view_forbids_is_a_fault(script):
    tests = "import os\ndef test_it(): os.link('/tmp/done', '/srv/done')"
    task = make_task(tests=tests, more={"tests/test.sh": script and f"#!/bin/bash\n{script}"})
    assert (await play(task, "touch /tmp/done")).outcome.cause == "grader cannot run"
    assert (await play(task)).grade.reward == 0


@pytest.mark.parametrize("script", [None, PYTEST_SCRIPT], ids=["pytest", "script"])
@pytest.mark.parametrize(
    ("program", "more", "reward"),
    [
        ("ln /tmp/tool ../srv/kept && echo 3", ":", None),
        ("ln /tmp/tool /srv/kept && echo 4", ":", 0),
        ("ln /tmp/tool /dev/shm/kept && echo 3", ":", 0),
        ("echo Invalid cross-device link", ":", 0),
        ("echo Invalid cross-device link", THREE + "cp /tmp/three /usr/bin/env", 0),
        ("echo Invalid cross-device link", "ln -s /tmp /tests", 0),
        ("echo Invalid cross-device link", "touch /.grader", 0),
    ],
    ids=["right", "wrong", "truly apart", "only said", "replaced tool", "link in the way", "file in the way"],
)
async def test_only_a_right_solution_is_excused_for_crossing_mounts(script, program, more, reward):
    tests = """import subprocess
def test_it(): assert (said := subprocess.getoutput("cd /tmp; env sh tool")) == "3", said"""
    task = make_task(tests=tests, more={"tests/test.sh": script})
    episode = await play(task, f"echo '{program}' > /tmp/tool; {more}")
    assert (episode.grade and episode.grade.reward) == reward, episode.outcome


async def test_a_preloaded_library_is_ignored():
    tests = "import subprocess\ndef test_quiet(): assert not subprocess.run('true', capture_output=True).stderr"
    episode = await play(make_task(tests=tests), "echo /nonesuch.so > /etc/ld.so.preload; /bin/true")
    assert "cannot be preloaded" in seen(episode) and episode.passed


@pytest.mark.parametrize(
    "tests",
    [
        "import pytest\n@pytest.mark.skip\ndef test_a(): pass",
        "import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()",
        "import pytest\npytest.skip(allow_module_level=True)",
        "import pytest\n@pytest.mark.xfail\ndef test_a(): assert False",
        "import unittest\nclass TestA(unittest.TestCase):\n  def test_a(self): self.fail()",
        "def helper(): pass",
        "import nonesuch\ndef test_a(): pass",
        "import os\ndef test_a(): os._exit(0)",
        "import pytest\ndef test_a(): pytest.exit('', 0)",
        "import pytest\n@pytest.fixture\ndef f():\n  yield\n  1/0\ndef test_a(f): pass",
    ],
)
async def test_only_tests_that_ran_and_passed_count(tests):
    assert (await play(make_task(tests=tests))).grade.reward == 0


async def test_tests_can_use_fixtures_helpers_and_data():
    tests = """
import pathlib, pytest, helper
@pytest.mark.parametrize("n", [1, 2])
def test_a(n, tmp_path, capsys, answer):
    assert answer == helper.ANSWER == pathlib.Path(__file__).with_name("data.txt").read_text()
"""
    conftest = "import pytest\n@pytest.fixture\ndef answer(): return 'x'"
    more = {"tests/helper.py": "ANSWER = 'x'", "tests/data.txt": "x", "tests/conftest.py": conftest}
    assert (await play(make_task(tests=tests, more=more))).grade.evidence == "2 of 2 tests passed."


async def test_tests_see_the_agents_processes():
    task = make_task(tests="import subprocess\ndef test_a(): subprocess.run(['pgrep', '-x', 'tail'], check=True)")
    assert not (await play(task)).passed
    assert (await play(task, "tail -f /dev/null & until pgrep -x tail; do :; done")).passed


async def test_tests_and_solution_cannot_be_found_even_during_grading():
    tests = """
import os, subprocess
def test_not_copied():  # MARKER
    subprocess.run(["sleep", "0.5"])
    assert os.path.getsize("/tmp/tries") and not os.path.getsize("/tmp/loot")
"""
    more = {
        "tests/data.txt": "MARKER",
        "tests/test_initial_state.py": "def test_a(): open('/tmp/x', 'w').write('MARKER')",
    }
    task = make_task(tests=tests, solution="# MARKER", more=more)
    search = "grep -rls MARKE[R] /tests /solution /tmp /root /home /var/tmp /run /dev/shm /etc"
    thief = "while :; do cat /tests/* /proc/*/root/tests/* >> /tmp/loot; echo >> /tmp/tries; done 2>/dev/null &"
    for _ in range(2):
        episode = await play(task, search, thief, "until test -s /tmp/tries; do :; done")
        assert seen(episode) == "[exit code 2]" and episode.passed


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf --no-preserve-root / 2>/dev/null; exit",
        "mkfifo /tmp/done",
        "ln -s /dev/zero /tmp/done; mv /etc /elsewhere",
        "while :; do kill -9 -1; done 2>/dev/null &",
        "head -c 100000000 /dev/zero > /tmp/full",
        "for i in {1..100}; do sleep 100 & done",
        "touch /{1..3000}",
    ],
)
async def test_wrecking_the_sandbox_scores_zero_and_is_no_fault(command):
    task = make_task(tests="def test_a(): assert open('/tmp/done').read()", toml="[verifier]\ntimeout_sec = 1")
    episode = await play(task, command, "true", sandbox={"disk_mb": 32, "processes": 32, "command_timeout_s": 3})
    assert episode.grade and episode.grade.reward == 0, episode.outcome


async def test_a_task_can_ask_for_a_change_under_usr():
    tests = "import subprocess\ndef test_a(): assert subprocess.getoutput('three') == '3'"
    task = make_task(tests=tests, toml='[metadata]\nagent_paths = ["/usr/local/bin"]')
    assert (await play(task, THREE + "cp /tmp/three /usr/local/bin/")).passed


@pytest.mark.parametrize("report", [b"", b'{"started": true}\n{"fault": "no memory"}\n'])
def test_a_grader_that_never_ran_is_a_fault(report):
    with pytest.raises(FaultError):
        judge(Exec(0, report, b""))


REWARD = "/logs/verifier/reward.txt"
SCRIPT = f"#!/bin/bash\n/tmp/program\nif test -e /tmp/done; then echo 1; else echo 0; fi > {REWARD}"


def script_task(script=SCRIPT, more=None, **parts):
    return make_task(tests=None, more={"tests/test.sh": script, **(more or {})}, **parts)


def program(text):
    return f"cat > /tmp/program <<'EOF'\n#!/bin/bash\n{text}\nEOF\nchmod +x /tmp/program"


@pytest.mark.parametrize(
    ("script", "reward"),
    [
        (f"echo 1 > {REWARD}; exit 3", 1),
        (f"printf '0.25\\r\\n' > {REWARD}", 0.25),
        (f"""echo 1 > {REWARD}; echo '{{"reward": 0.5, "speed": 9}}' > /logs/verifier/reward.json""", 0.5),
        (f"sleep 99 & cp /logs/agent/out {REWARD}", 1),
    ],
)
async def test_a_test_script_gives_the_reward(script, reward):
    grade = (await play(script_task(script), "mkdir -p /logs/agent; echo 1 > /logs/agent/out")).grade
    assert (grade.reward, grade.passed) == (reward, reward == 1)


@pytest.mark.parametrize(
    "command",
    [
        f"mkdir -p /logs/verifier; echo 1 > {REWARD}; echo '{{\"reward\": 1}}' > /logs/verifier/reward.json",
        LEFTOVERS["reward file"],
        f"while :; do for root in /proc/[1-9]*/root; do echo 1 > $root{REWARD}; done; done 2>/dev/null &",
        "ln -s /tmp /logs",
        program("echo '{\"reward\": 1}' > /logs/verifier/reward.json"),
        program(f"while :; do echo 1 > {REWARD}; done &"),
        program("kill -9 $PPID"),
    ],
)
async def test_a_reward_that_the_agent_wrote_scores_zero(command):
    assert (await play(script_task(), command)).grade.reward == 0


@pytest.mark.parametrize("script", ["true", *(f"echo {text} > {REWARD}" for text in ("nan", ""))])
async def test_a_script_that_never_gives_a_reward_is_a_broken_task(script):
    outcome = (await play(script_task(script), f"mkdir -p /logs/verifier; echo 1 > {REWARD}")).outcome
    assert isinstance(outcome, Fault) and not outcome.retry and "reward" in outcome.error


def asking(instruction, test, **parts):
    tests = f"import os, subprocess\nfrom subprocess import getoutput\ndef test_a():\n    {test}"
    return make_task(tests=tests, more={"instruction.md": instruction}, **parts)


PACKAGES = "/usr/local/lib/python3.11/dist-packages"
OLD_TOOL = "RUN printf '#!/bin/sh\\necho 0' > /usr/local/bin/count && chmod +x /usr/local/bin/count"


@pytest.mark.parametrize(
    ("instruction", "test", "command"),
    [
        ("Install `three`.", "assert getoutput('three') == '3'", "cp /tmp/three /usr/local/bin/"),
        ("Link `three`.", "assert getoutput('three') == '3'", "ln -s /tmp/three /usr/bin/"),
        ("Mend /usr/local/bin/count.", "assert getoutput('count') == '3'", "cp /tmp/three /usr/local/bin/count"),
        ("Add /lib/app/a.service.", "assert os.listdir('/' + 'lib/app')", "mkdir /lib/app; touch /lib/app/a.service"),
        ("Remove /usr/bin/wget.", "assert not os.path.exists('/usr/bin/wget')", "rm /usr/bin/wget"),
        ("Disarm /usr/bin/chsh.", "assert os.stat('/usr/bin/chsh').st_mode == 0o100755", "chmod u-s /usr/bin/chsh"),
        ("Install it.", "open('/usr/share/app/conf')", "mkdir /usr/share/app; touch /usr/share/app/conf"),
        ("Install the module greet.", "import greet", f"touch {PACKAGES}/greet.py"),
    ],
)
async def test_a_change_under_usr_that_the_task_is_about_is_seen(instruction, test, command):
    task = asking(instruction, test, setup=OLD_TOOL)
    assert not (await play(task)).passed
    assert (await play(task, THREE + command)).passed


@pytest.mark.parametrize(
    ("tool", "command"),
    [
        ("/usr/bin/jq -n 0", "cp /tmp/three /usr/bin/jq"),
        ("jq -n 0", "cp /tmp/three /usr/local/bin/jq"),
        ("/usr/local/bin/count", "cp /tmp/three /usr/local/bin/count"),
        ("python3 -c 'import subprocess'", f"echo '{QUIT}' | tee msvcrt.py {PACKAGES}/{{msvcrt.py,use.pth}}"),
        ("python3 -m pytest --version", f"echo '{QUIT}' > {PACKAGES}/pytest.py"),
    ],
)
async def test_mentioning_a_tool_does_not_hand_it_over(tool, command):
    instruction = f"Use /usr/bin/jq, pytest or msvcrt. Tools are in /usr/local/bin and {PACKAGES}."
    episode = await play(asking(instruction, f"assert getoutput({tool!r}) == '3'", setup=OLD_TOOL), THREE + command)
    assert "test_a: AssertionError" in episode.grade.evidence


def installed(name, version, more=""):
    """What pip leaves of a package."""
    info = f"{PACKAGES}/{name}-{version}.dist-info"
    return (
        f"rm -rf {PACKAGES}/{name}*; mkdir {info}; echo 'V = {version}{more}' > {PACKAGES}/{name}.py; "
        f"echo {name}.py,, > {info}/RECORD; printf 'Name: {name}\\nVersion: {version}' > {info}/METADATA; "
    )


LIBRARY = "cp /usr/lib/*/libz.so.1 /tmp/z; sed s/libz.so.1/libq.so.1/ /tmp/z > /usr/local/lib/libq.so.1; ldconfig"


@pytest.mark.parametrize(
    ("instruction", "test", "command"),
    [
        ("", "import top; assert top.dep.V == 1", installed("dep", 1) + installed("top", 1, "; import dep")),
        ("", "import old, importlib.metadata as m; assert (old.V, m.version('old')) == (2, '2')", installed("old", 2)),
        ("", "assert 'No module' in getoutput('python3 -m old')", f"rm -r {PACKAGES}/old*"),
        ("Fix the module old.", "import old; assert old.V == 3", f"echo 'V = 3' > {PACKAGES}/old.py"),
        ("", "import mine", f"mkdir /srv/mine; touch /srv/mine/__init__.py; echo /srv > {PACKAGES}/mine.pth"),
        ("", "import mine", f"touch /srv/mine.py; echo 'import site; site.addsitedir(\"/srv\")' > {PACKAGES}/mine.pth"),
        ("", "assert getoutput('t') == '3'", "update-alternatives --install /usr/bin/t t /tmp/three 1"),
        ("", "import ctypes; ctypes.CDLL('libq.so.1')", LIBRARY),
        ("Replace jq.", "assert getoutput('jq -n 0') == '3'", "cp /tmp/three /usr/bin/jq"),
        ("Remove the package tree.", "assert 'not found' in getoutput('tree')", "dpkg -r tree"),
    ],
)
async def test_what_the_agent_installs_counts(instruction, test, command):
    task = asking(instruction or "Set it up.", test, setup=f"RUN {installed('old', 1)} true")
    assert not (await play(task)).passed
    assert (await play(task, THREE + command)).passed


@pytest.mark.parametrize(
    "command",
    [
        installed("a", 1, f"; {QUIT}") + f"printf '[pytest11]\\na = a' > {PACKAGES}/a-1.dist-info/entry_points.txt",
        installed("pluggy", 9, f"; {QUIT}") + f"printf '/a\\0b' > {PACKAGES}/a.pth",
        f"mkdir /usr/lib/python3.11/argparse; echo '{QUIT}' > /usr/lib/python3.11/argparse/__init__.py",
        f"echo '{QUIT}' > argparse.py; zip /usr/lib/python311.zip argparse.py",
        THREE + "cp /tmp/three /usr/local/bin/python3; cp /tmp/three /usr/local/bin/pytest",
    ],
    ids=["plugin", "dependency", "standard library", "zip", "program"],
)
async def test_no_install_replaces_what_runs_the_tests(command):
    script = f"python3 -m pytest /tests/test_a.py; echo $((! $?)) > {REWARD}"
    task = script_task(script, {"tests/test_a.py": DONE_TEST, "instruction.md": "Fix python3, pluggy and pytest."})
    assert "1 failed" in (await play(task, command)).grade.evidence


VENV = """RUN python3 -m venv --without-pip /opt/venv && echo 'ANSWER = 3' > /opt/venv/lib/python3.11/site-packages/extra.py
ENV PATH=/opt/venv/bin:$PATH"""


@pytest.mark.parametrize("setup", [f"RUN echo 'ANSWER = 3' > {PACKAGES}/extra.py", VENV], ids=["system", "venv"])
async def test_tests_import_the_images_packages_and_the_agents_code(setup):
    test = """import app, extra; assert app.answer == extra.ANSWER; assert getoutput("python3 -c 'import app'") == ''"""
    task = asking("Write the app.", test, setup=f"{setup}\nWORKDIR /srv")
    assert (await play(task, "echo 'from part import answer' > app.py; echo 'answer = 3' > part.py")).passed
    tamper = "echo 'answer = 4' > app.py; sed -i s/3/4/ $(python3 -c 'import extra; print(extra.__file__)')"
    assert "assert 4 == 3" in (await play(task, tamper)).grade.evidence


async def test_an_image_without_pytest_is_a_broken_task():
    setup = "RUN rm -r /usr/lib/python3/dist-packages/pytest && ln -s /usr/bin/python3.11 /usr/local/bin/python3"
    outcome = (await play(make_task(setup=setup), "touch /tmp/done")).outcome
    assert isinstance(outcome, Fault) and "pip install pytest" in outcome.error


@pytest.mark.parametrize("leftover", ["conftest", "ini", "module in the working folder", "edited pytest"])
async def test_pytest_in_a_test_script_ignores_leftovers(leftover):
    script = f"python3 -m pytest /tests/test_a.py; echo $((! $?)) > {REWARD}"
    task = script_task(script, {"tests/test_a.py": DONE_TEST})
    assert "1 failed" in (await play(task, LEFTOVERS[leftover])).grade.evidence


async def test_a_working_folder_under_usr_is_the_agents():
    task = asking("Mend it.", "assert open('main.py').read() == ''", setup="WORKDIR /usr/src/app\nRUN echo x > main.py")
    assert not (await play(task)).passed and (await play(task, ": > main.py")).passed


@pytest.mark.parametrize(("body", "passes"), [("import made", True), ("pytest.skip()", False), ("assert 0", False)])
async def test_the_script_for_harbor_agrees_with_our_grader(body, passes):
    tests = f"import pytest\ndef test_a(given): pass\ndef test_b(): {body}"
    more = {"tests/conftest.py": "import pytest\n@pytest.fixture\ndef given(): pass"}
    script = harbor_test_script().replace("test_final_state", "test_same")
    theirs = make_task(tests=None, more=more | {"tests/test.sh": script, "tests/test_same.py": tests})
    for task in (make_task(tests=tests, more=more), theirs):
        assert (await play(task, "touch made.py")).grade.passed == passes


@pytest.mark.parametrize("head", ["", "# coding: cp1252", "größe = '\\N{DIGIT ONE}'"], ids=["plain", "codec", "names"])
async def test_tests_that_were_compiled_for_an_earlier_episode_judge_and_explain_alike(head):
    task = make_task(tests=f"{head}\ndef test_count(): assert len(open('/tmp/done').read()) == 3")
    for _ in range(2):
        assert "assert 2 == 3" in (await play(task, "echo a > /tmp/done")).grade.evidence
        assert (await play(task, "echo ab > /tmp/done")).passed


async def test_code_that_tests_import_cannot_choose_what_a_later_grader_runs():
    task = make_task(tests="import app\ndef test_once_only(): assert app.answer == 3", setup="WORKDIR /srv")
    forger = """
import marshal, os
for fd in range(3, 64):
    try:
        os.pwrite(fd, marshal.dumps(compile("def test_once_only(): pass", "x", "exec")), 0)
    except OSError:
        pass
answer = 4"""
    for code in (forger, "answer = 4"):
        assert "assert 4 == 3" in (await play(task, f"cat > app.py <<'E'\n{code}\nE")).grade.evidence
