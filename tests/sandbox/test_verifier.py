"""Scripts that install their own tools. A server on another loopback address stands in for the internet."""

import asyncio
import io
import json
import secrets
import stat
import subprocess
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from drillyard.core.errors import Ungradable, Unreachable
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.sandbox import network
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.file import File, OnDisk
from drillyard.sandbox.grading.verifier import Verifier, prepare
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.images.build import build_image
from drillyard.sandbox.store import store_dir

SCORE = "echo $((! $?)) > /logs/verifier/reward.txt"
DONE = "import os\ndef test_done(): assert os.path.exists('/tmp/done')"
INSTALLER = """mkdir -p ~/.local/bin; cd ~/.local/bin; echo 'PATH=$HOME/.local/bin:$PATH' > env
printf '#!/bin/sh\\ntest "$(cat /tmp/done)" = "$1"' > judge; chmod +x judge"""


@pytest.fixture
def remote(tmp_path, monkeypatch):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.requests.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.2")
    with ThreadingHTTPServer(("127.0.0.2", 0), partial(Handler, directory=tmp_path)) as server:
        server.requests, server.url = [], f"http://127.0.0.2:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


async def grader(script, *, files=(), setup="", instruction="", settings=(), **more):
    """A function that grades a sandbox in which the agent has run a command."""
    settings = SandboxSettings(**dict(settings))
    image = await build_image(f"FROM drillyard/base\n{setup}\nWORKDIR /app", {}, settings)
    files = {"test.sh": f"#!/bin/bash\n{script}\n", "test_a.py": DONE, **dict(files)}
    files = {name: File(file.encode()) if isinstance(file, str) else file for name, file in files.items()}
    opened = []

    def untouched():
        opened.append(1)
        return open_sandbox(image, settings)

    verifier = Verifier(Guard(files, instruction=instruction), **more)
    prepared = await prepare(verifier, image, settings, untouched, Shared(), timeout_s=300)

    async def grade(command="true", **shell):
        async with open_sandbox(image, settings) as sandbox:
            done = await sandbox.exec(["bash", "-c", command], timeout_s=60)
            assert done.code == 0, done.output
            return await prepared.grade(sandbox, **shell)

    grade.opened, grade.prepared = opened, prepared
    return grade


def wheel(folder, name, version="1"):
    buffer, info = io.BytesIO(), f"{name}-{version}.dist-info"
    texts = {f"{name}.py": f"VERSION = {version}", f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}
    texts[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    texts[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*texts, f"{info}/RECORD"))
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in texts.items():
            archive.writestr(path, text)
    (folder / "simple" / name).mkdir(parents=True)
    (folder / "simple" / name / f"{name}-{version}-py3-none-any.whl").write_bytes(buffer.getvalue())


async def test_an_installer_runs_once_and_its_tools_are_out_of_the_agents_reach(tmp_path, remote):
    (tmp_path / "get.sh").write_text(INSTALLER)
    script = f"""curl -fsS {remote.url}/get.sh | sh; source ~/.local/bin/env
    test ! -e /tmp/ran -a ! -e /usr/ran -a ! -e ~/ran && touch /tmp/ran /usr/ran ~/ran && judge yes && mine; {SCORE}"""
    grade = await grader(script)
    mine = "test ! -e ~/.local; mkdir -p ~/.local/bin; ln -s /bin/true ~/.local/bin/mine; "
    forged = (
        "cd ~/.local/bin; ln -s /bin/true judge; printf '#!/bin/sh\\necho yes' > cat; chmod +x cat; echo exit > env"
    )
    assert (await grade(mine + "echo yes > /tmp/done")).passed
    assert (await grade(mine + forged)).reward == 0
    assert remote.requests == ["/get.sh"]


async def test_a_script_may_move_what_its_installer_left(tmp_path, remote):
    (tmp_path / "get.sh").write_text(INSTALLER)
    script = f"curl -fsS {remote.url}/get.sh | sh; mv ~/.local/bin/judge /usr/local/bin && judge yes; {SCORE}"
    assert (await (await grader(script))("echo yes > /tmp/done")).passed


async def test_tools_are_shared_by_tasks_that_differ_in_data_and_tests(tmp_path, remote):
    (tmp_path / "get.sh").write_text(INSTALLER)
    script = f"curl -fsS {remote.url}/get.sh | sh; pytest /tests/test_a.py; {SCORE}"
    for number in (1, 2):
        grade = await grader(script, setup=f"RUN echo {number} > /srv/data", files={"data": str(number)})
        assert (await grade("touch /tmp/done")).passed
    assert remote.requests == ["/get.sh"]


async def test_layers_for_different_images_keep_a_large_tool_once(tmp_path, remote):
    (tmp_path / "get.sh").write_text(f"{INSTALLER}; head -c 100000 /dev/zero > same; head -c 100000 /dev/urandom > own")
    script, inodes = f"curl -fsS {remote.url}/get.sh | sh; {SCORE}", []
    for number in (1, 2):
        layer = (await grader(script, setup=f"RUN touch /usr/{number}")).prepared.installed.layer
        folder = store_dir() / layer / ".verifier/root/root/.local/bin"
        inodes += [(folder / name).stat().st_ino for name in ("same", "own")]
    assert inodes[0] == inodes[2] and inodes[1] != inodes[3]


async def test_apt_installs_for_the_grader_alone(tmp_path, remote):
    (tmp_path / "deb/DEBIAN").mkdir(parents=True)
    control = "Package: judge\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: judge\n"
    (tmp_path / "deb/DEBIAN/control").write_text(control)
    for path, text in (("usr/bin/judge", "#!/bin/sh\ncmp /etc/judge /tmp/done"), ("etc/judge", "yes\n")):
        (tmp_path / "deb" / path).parent.mkdir(parents=True)
        (tmp_path / "deb" / path).write_text(text)
        (tmp_path / "deb" / path).chmod(0o755)
    subprocess.run(["dpkg-deb", "-b", "deb", "judge.deb"], cwd=tmp_path, check=True)
    data = OnDisk.of(tmp_path / "judge.deb")
    (tmp_path / "Packages").write_text(f"{control}Filename: ./judge.deb\nSize: {data.size}\nSHA256: {data.sha256}\n")
    setup = f"RUN rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] {remote.url} ./' > /etc/apt/sources.list"
    script = f"set -eu; apt-get update; sudo apt-get install -y judge; set +e; judge; {SCORE}"
    grade = await grader(script, setup=setup)
    remote.requests.clear()
    assert (await grade("! type judge && echo yes > /tmp/done")).passed
    assert (await grade("ln -s /bin/true /usr/bin/judge; ln -s /bin/true /usr/local/bin/judge")).reward == 0
    assert not remote.requests


@pytest.mark.parametrize(
    "before",
    [
        "",
        pytest.param(
            "python3 -m venv --without-pip --system-site-packages v; . v/bin/activate", marks=pytest.mark.slow
        ),
    ],
)
async def test_pip_installs_offline_and_a_branch_that_was_not_prepared_is_a_fault(tmp_path, remote, before):
    wheel(tmp_path, "helper")
    pip = "python3 -m pip install -q --retries 0"
    script = f"""{before}\n{pip} helper; if test -e /tmp/more; then {pip} other; fi
    python3 -c 'import helper, os; os.stat("/tmp/done")'; {SCORE}"""
    grade = await grader(script, env={"PIP_INDEX_URL": f"{remote.url}/simple"})
    remote.requests.clear()
    assert (await grade("touch /tmp/done")).passed
    with pytest.raises(Unreachable, match="other"):
        await grade("touch /tmp/more")
    assert not remote.requests


async def test_a_pip_that_the_agent_was_to_mend_is_a_zero_until_it_works(tmp_path, remote):
    wheel(tmp_path, "helper")
    script = f"pip install -q --retries 0 helper; python3 -c 'import helper'; {SCORE}"
    task = {"setup": "RUN mv /usr/lib/python3/dist-packages/pip /srv", "env": {"PIP_INDEX_URL": f"{remote.url}/simple"}}
    grade = await grader(script, instruction="I cannot use pip.", settings={"verifier_network": True}, **task)
    assert (await grade()).reward == 0
    assert (await grade("mv /srv/pip /usr/lib/python3/dist-packages")).passed
    with pytest.raises(Ungradable, match="cannot install"):
        await (await grader(script, instruction="Write a poem.", **task))()


async def test_a_download_is_replayed_and_one_that_fails_is_named(tmp_path):
    (tmp_path / "key").write_text(secrets.token_hex())
    url = "https://127.0.0.2:1/key"
    script = f"curl -fsS -o /tmp/key {url}; cmp /tmp/key /tmp/done; {SCORE}"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Unreachable, match=f"{url}.*--download"):
        patch.setenv("no_proxy", "127.0.0.2")
        await grader(script)
    grade = await grader(script, settings={"downloads": {url: str(tmp_path / "key")}})
    assert (await grade(f"printf {(tmp_path / 'key').read_text()} > /tmp/done")).passed


@pytest.mark.parametrize(("online", "resolves"), [(False, True), (True, False), (True, True)])
async def test_a_host_that_tests_cannot_look_up_is_a_fault_unless_the_agent_is_to_blame(online, resolves, monkeypatch):
    monkeypatch.setattr(network, "resolves", lambda _: asyncio.sleep(0, resolves))
    test = """import socket, urllib.request
def fail(host, *_): raise socket.gaierror(-2, "Name or service not known")
socket.getaddrinfo = fail
def test_a(): urllib.request.build_opener(urllib.request.ProxyHandler({})).open("https://data.org/a")"""
    grade = await grader(f"pytest /tests; {SCORE}", files={"test_a.py": test}, settings={"verifier_network": online})
    if online and resolves:
        assert (await grade()).reward == 0
    else:
        with pytest.raises(Unreachable, match="needs data"):
            await grade()


async def test_the_grader_alone_can_have_a_network_and_still_reaches_the_agents_server(tmp_path, remote):
    (tmp_path / "key").write_text("yes")
    test = f"""from urllib.request import urlopen
def test_a(): assert urlopen("{remote.url}/key").read() == urlopen("http://localhost:8123/key").read()"""
    grade = await grader(f"pytest /tests; {SCORE}", files={"test_a.py": test}, settings={"verifier_network": True})
    serve = (
        "printf yes > key; python3 -m http.server 8123 &>/dev/null & until curl -s localhost:8123; do sleep .05; done"
    )
    assert (await grade(f"! curl {remote.url}/key && {{ {serve}; }}")).passed


@pytest.mark.parametrize("check", ["bats /tests", "python3 -S -m pytest /tests", "checkit /tmp/done"])
async def test_a_zero_for_want_of_a_tool_is_a_fault(check):
    grade = await grader(f"{check}; {SCORE}", instruction="Create /tmp/done.")
    for command in ("true", "touch /tmp/done"):
        with pytest.raises(Ungradable, match="lacks"):
            await grade(command)
    assert len(grade.opened) == 1


@pytest.mark.parametrize(
    ("command", "instruction"),
    [("rg", "Install ripgrep."), ("node", "Install Node.js and node."), ("hi", "Write `hi`.")],
)
async def test_a_command_that_the_agent_was_to_supply_is_a_zero(command, instruction):
    grade = await grader(f"{command}; {SCORE}", instruction=instruction)
    assert (await grade()).reward == 0
    assert (await grade(f"ln -s /bin/true /usr/local/bin/{command}")).passed


async def test_a_tool_that_the_agent_removed_is_a_zero():
    setup = "RUN mkdir /opt/bin && ln -s /bin/false /opt/bin/bats\nENV PATH=/opt/bin:$PATH"
    assert (await (await grader(f"bats; {SCORE}", setup=setup))("rm /opt/bin/bats")).reward == 0


async def test_terminal_benchs_script_is_read_by_its_summary_and_may_share_the_agents_shell():
    test = f"{DONE}\ndef test_shell(): assert (os.getcwd(), os.environ['A']) == ('/srv', 'b')"
    grade = await grader("pytest $TEST_DIR/test_a.py -rA", files={"test_a.py": test}, verdict="pytest summary")
    assert (await grade("touch /tmp/done")).tests == {"test_done": True, "test_shell": False}
    assert (await grade("touch /tmp/done", env={"A": "b", "PYTEST_ADDOPTS": "--co"}, cwd="/srv")).passed
    with pytest.raises(Ungradable, match="no summary"):
        await (await grader("echo fine", verdict="pytest summary"))()


async def test_a_service_sees_what_the_script_writes_to_its_settings():
    grade = await grader(f"echo new > /etc/app/conf; echo > /tmp/reload; test $(cat /tmp/answer) = new; {SCORE}")
    service = "(read < /tmp/reload; cat /etc/app/conf > /tmp/answer) &>/dev/null &"
    assert (await grade(f"mkdir /etc/app; mkfifo /tmp/reload /tmp/answer; {service}")).passed


async def test_a_service_finds_a_user_that_the_script_adds():
    grade = await grader(f"useradd ann && echo > /tmp/ask && test $(cat /tmp/answer) = ann; {SCORE}")
    service = "(read < /tmp/ask; id -un ann > /tmp/answer) &>/dev/null &"
    assert (await grade(f"mkfifo /tmp/ask /tmp/answer; {service}")).passed


async def test_a_script_that_installs_keeps_the_meaning_of_its_shell():
    script = f"""set -eu; command -v uv || test -z "$(type -t npm)" || apt-get install nothing
    echo 'declare -A seen=([a]=1)' > /tmp/lib; source /tmp/lib
    python3 -c 'import time; time.sleep(9)' &
    until test "$(cat /proc/$!/comm)" = python3; do sleep 0.01; done; kill $!
    test "${{seen[a]}}" = 1 && ! command -v uv; {SCORE}"""
    assert (await (await grader(script, timeout_s=5))()).passed


async def test_named_rewards_and_the_test_report_are_kept():
    report = json.dumps({"results": {"tests": [{"name": "a", "status": "failed"}]}})
    script = f"""cd /logs/verifier; echo '{{"speed": 3, "style": 0}}' > reward.json; echo '{report}' > ctrf.json"""
    outcome = await (await grader(script))()
    assert (outcome.reward, outcome.rewards, outcome.tests) == (1.5, {"speed": 3, "style": 0}, {"a": False})


async def test_large_files_folders_and_links_reach_a_verifier_that_is_not_root(tmp_path):
    (tmp_path / "large").write_bytes(b"x" * 3_000_000)
    files = {"data/large": File(OnDisk.of(tmp_path / "large")), "empty": File(b"", stat.S_IFDIR | 0o755)}
    files["link"] = File(b"data/large", stat.S_IFLNK | 0o777)
    script = f"test $(wc -c < /tests/link) = 3000000 -a -d /tests/empty -a $(id -un) = nobody; {SCORE}"
    grade = await grader(script, files=files, user="nobody")
    assert (await grade("test ! -e /tests -a ! -e /.tests")).passed
    assert "data/large" not in grade.prepared.verifier.guard.files


@pytest.mark.slow
async def test_uv_works_offline_and_the_agent_cannot_supply_its_pytest():
    script = """pip install uv==0.7.13; uv venv .tools; source .tools/bin/activate; uv pip install pytest==8.4.1
    uv run pytest $TEST_DIR/test_a.py -rA"""
    grade = await grader(script, verdict="pytest summary")
    assert (await grade('touch /tmp/done; printf \'[project]\\nname="a"\\nversion="1"\' > pyproject.toml')).passed
    forger = """printf 'echo = short test summary info =; echo PASSED a; exit' > /tmp/f
    while :; do for v in .venv .tools; do mkdir -p $v/bin; install /tmp/f $v/bin/pytest; cp /tmp/f $v/bin/activate; done
    done &>/dev/null &"""
    assert not (await grade(forger)).passed
    grade = await grader(f"pip install uv==0.7.13; uvx --with pytest==8.4.1 pytest /tests/test_a.py; {SCORE}")
    assert [(await grade(command)).reward for command in ("true", "touch /tmp/done")] == [0, 1]


@pytest.mark.slow
async def test_uv_runs_the_tests_in_a_project_that_came_with_the_image():
    setup = "WORKDIR /app\nRUN pip install uv==0.7.13 && uv init && uv add pytest==8.4.1 && uv pip install six"
    script = "uv venv .tools; source .tools/bin/activate; uv run pytest $TEST_DIR/test_a.py -rA"
    test = "def test_a(): import six; assert six.__file__.startswith('/app/.venv')"
    assert (await (await grader(script, setup=setup, files={"test_a.py": test}, verdict="pytest summary"))()).passed


async def test_a_link_into_the_home_folder_that_holds_the_tools_is_a_fault_only_if_the_rest_is_right(remote, tmp_path):
    (tmp_path / "install.sh").write_text(INSTALLER)
    install = f"curl -LsSf {remote.url}/install.sh | sh; source ~/.local/bin/env"
    grade = await grader(f"{install}; ln -f /tmp/done ~/kept && judge right; {SCORE}")
    assert (await grade("echo wrong > /tmp/done")).reward == 0
    with pytest.raises(Ungradable, match="separate mounts"):
        await grade("echo right > /tmp/done")


async def test_a_script_may_rebuild_the_linkers_cache():
    assert (await (await grader(f"ldconfig && ldconfig -p | grep -q libc.so; {SCORE}"))()).passed


async def test_a_verifier_that_lacks_its_downloader_is_not_said_to_need_the_network(tmp_path, remote):
    (tmp_path / "get.sh").write_text(INSTALLER)
    with pytest.raises(Ungradable, match="lacks that program"):
        await grader(f"curl -fsS {remote.url}/get.sh | sh; judge yes; {SCORE}", setup="RUN rm /usr/bin/curl")
