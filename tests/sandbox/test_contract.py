"""What every back end must do."""

import asyncio
import os
import socket
import stat

import pytest
from support import make_task, play, seen

from drillyard.core.errors import FaultError, Refused, TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import compose, file_systems
from drillyard.sandbox.backends.choose import BACKENDS, open_sandbox
from drillyard.sandbox.backends.interface import MAX_OUTPUT_BYTES
from drillyard.sandbox.backends.shell import Shell
from drillyard.sandbox.file import File, OnDisk
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.images.build import build_image


@pytest.fixture(
    params=[pytest.param(name, marks=[] if name == "bubblewrap" else pytest.mark.slow) for name in BACKENDS]
)
def backend(request):
    if request.param != "bubblewrap":
        request.getfixturevalue("apptainer" if request.param == "apptainer" else "engines")
    return request.param


@pytest.fixture
def start(backend, image):
    return lambda image=image, **settings: open_sandbox(image, SandboxSettings(backend=backend, **settings))


async def sh(sandbox, script, **options):
    return await sandbox.exec(["sh", "-c", script], **{"timeout_s": 60, **options})


async def test_exec_returns_streams_and_the_exit_code(start):
    async with start() as sandbox:
        done = await sh(sandbox, "cat; pwd; echo $A >/dev/stderr; exit 7", stdin=b"in\n", cwd="/tmp", env={"A": "b"})
        assert (done.code, done.stdout, done.stderr) == (7, b"in\n/tmp\n", b"b\n")
        assert (await sandbox.exec(["no-such-program"], timeout_s=60)).code == 127


async def test_exec_is_bounded_in_time_and_output(start):
    async with start() as sandbox:
        assert (await sh(sandbox, "sleep 100", timeout_s=0.2)).timed_out
        flood = await sh(sandbox, "echo first; head -c 9000000 /dev/zero; echo last")
        assert flood.stdout.startswith(b"first") and flood.stdout.endswith(b"last\n")
        assert len(flood.stdout) < MAX_OUTPUT_BYTES + 100


async def test_a_background_job_outlives_its_exec(start):
    async with start() as sandbox:
        assert not (await sh(sandbox, "sleep 100 &")).timed_out
        assert (await sh(sandbox, "pgrep -f 'sleep 10[0]'")).code == 0


async def test_spawn_gives_a_terminal_on_request(start):
    async with start() as sandbox:
        process = await sandbox.spawn(["sh", "-c", "read word; stty size; echo got $word"], tty=True)
        await process.write(b"it\n")
        output = b""
        while data := await process.read():
            output += data
        assert b"24 80" in output and b"got it" in output
        assert await process.wait() == 0


async def test_each_sandbox_has_files_of_its_own(start):
    async with start() as one, start() as other:
        await one.write_files({"/new/file": File(b"x")})
        assert (await sh(one, "rm /etc/passwd && cat /new/file")).stdout == b"x"
        assert (await sh(other, "test -e /etc/passwd && ! test -e /new")).code == 0


async def test_files_folders_and_links_go_in_and_come_out(start, tmp_path):
    (tmp_path / "large").write_bytes(os.urandom(3_000_001))
    files = {
        "/srv/x": File(b"", stat.S_IFDIR | 0o750),
        "/srv/x/empty folder": File(b"", stat.S_IFDIR | 0o755),
        "/srv/x/large": File(OnDisk.of(tmp_path / "large"), 0o600),
        "/srv/x/link": File(b"/etc/passwd", stat.S_IFLNK | 0o777),
        "/srv/x/medium": File(b"\r\n\xff" * 5000, 0o755),
        "/-small": File(b"x"),
    }
    async with start() as sandbox:
        await sandbox.write_files(files)
        async with sandbox.read_files(["/srv/x/", "/missing", "/-small"]) as read:
            assert {path: (file.mode, file.data) for path, file in read.items()} == {
                path: (file.mode, file.data) for path, file in files.items()
            }
            spooled = read["/srv/x/large"].content.path
        assert not os.path.exists(spooled)
        async with sandbox.read_files(["/missing"]) as read:
            assert read == {}
        await sh(sandbox, "ln -s /etc /out")
        async with sandbox.read_files(["/out", "/out/passwd"]) as read:
            assert list(read) == ["/out"]


async def test_a_write_that_fails_is_a_fault(start):
    async with start() as sandbox:
        with pytest.raises(FaultError, match="Could not copy"):
            await sandbox.write_files({"/proc/new": File(b"text")})


async def test_a_service_runs_as_its_compose_file_says(backend):
    text = """
services:
  main:
    image: drillyard/base
    command: sh -c 'echo $$GREETING $$(id -u) > /logs/said; exec sleep 100'
    user: nobody
    working_dir: /work
    hostname: desk
    environment: [GREETING=hello]
    extra_hosts: ["example.test:127.0.0.7"]
    tmpfs: /scratch:size=1m
    volumes: ["${LOGS}:/logs", "./skel:/etc/skel"]
"""
    settings = SandboxSettings(backend=backend)
    services = compose.parse(text, {"LOGS": compose.EMPTY})
    plan = await compose.build(services, {"skel/own": File(b"")}, settings, main="main", timeout_s=60)
    async with compose.up(plan, settings) as sandboxes:
        script = "cat /logs/said; pwd; uname -n; getent hosts example.test; ls -A /etc/skel; stat -fc %T /scratch"
        said = (await sh(sandboxes["main"], script)).output.split()
        assert said == ["hello", "65534", "/work", "desk", "127.0.0.7", "example.test", "own", "tmpfs"]


async def test_services_find_each_other_by_name_and_share_a_volume(backend):
    text = """
services:
  main:
    image: drillyard/base
    depends_on: {web: {condition: service_healthy}}
    volumes: ["data:/data:ro"]
  web:
    image: drillyard/base
    command: python3 -m http.server -d /etc/skel 80
    healthcheck: {test: "curl -f localhost/page", interval: 60s}
    volumes: ["data:/etc/skel"]
    depends_on: {writer: {condition: service_completed_successfully}}
  writer:
    image: drillyard/base
    command: [sh, -c, "sleep 0.1; echo hello > /out/page"]
    volumes: ["data:/out"]
"""
    settings = SandboxSettings(backend=backend)
    building = compose.build(compose.parse(text, {}), {}, settings, main="main", timeout_s=60)
    if "several services" in BACKENDS[backend].lacks():
        with pytest.raises(Refused, match="several services"):
            await building
        return
    async with compose.up(await building, settings) as sandboxes:
        done = await sh(sandboxes["main"], "curl -s web/page; cat /data/page; ls -A /data; ! touch /data/mine")
        assert done.code == 0 and done.stdout.startswith(b"hello\nhello\n") and b".bashrc" in done.stdout
        assert (await sh(sandboxes["main"], "curl -s localhost/page")).code == 7


async def test_a_start_command_that_crashes_shows_its_output(backend):
    text = "services: {main: {image: drillyard/base, command: [python3, -c, 'import missing_module']}}"
    settings = SandboxSettings(backend=backend)
    plan = await compose.build(compose.parse(text, {}), {}, settings, main="main", timeout_s=60)
    with pytest.raises(TaskError, match=r"(?s)exit code 1.*No module named 'missing_module'"):
        async with compose.up(plan, settings):
            pass


async def test_a_user_is_found_as_docker_finds_it(start):
    async with start() as sandbox:
        await sh(sandbox, "useradd -m -u 1500 -G staff guest")
        look = "echo $(id -u) $(id -G) $HOME"
        said = {user: (await sh(sandbox, look, user=user)).output.strip() for user in ("guest", "1500:7", "4242:4242")}
        assert said.pop("4242:4242").startswith("4242 4242 ")
        assert said == {"guest": "1500 1500 50 /home/guest", "1500:7": "1500 7 /home/guest"}


async def test_cpu_time_is_capped(start):
    async with start(cpus=0.1) as sandbox:
        if "cpu limit" in sandbox.lacks():
            pytest.skip(sandbox.lacks()["cpu limit"])
        done = await sandbox.exec(["bash", "-c", "TIMEFORMAT=%P; time timeout 1 yes >/dev/null"], timeout_s=60)
        assert float(done.stderr) < 16


async def test_nothing_of_the_host_shows(start, tmp_path):
    (tmp_path / "secret").touch()
    async with start() as sandbox:
        assert (await sh(sandbox, f"test -e {tmp_path}/secret")).code == 1
        names = {line.split("=")[0] for line in (await sh(sandbox, "env")).output.splitlines()}
        assert "PYTEST_VERSION" in os.environ.keys() - names
        assert "pytest" not in (await sh(sandbox, "ps ax")).output
        assert (await sh(sandbox, "ls /proc/self/fd")).stdout.split() == [b"0", b"1", b"2", b"3"]


async def test_only_its_own_loopback_can_be_reached(start):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        connect = ["python3", "-c", f"import socket; socket.create_connection(('127.0.0.1', {port}))"]
        async with start() as one, start() as other:
            serve = f"import socket, time; s = socket.create_server(('127.0.0.1', {port})); print(); time.sleep(99)"
            await (await one.spawn(["python3", "-uc", serve])).read()
            assert (await one.exec(connect, timeout_s=60)).code == 0
            assert (await other.exec(connect, timeout_s=60)).code == 1


async def test_we_can_listen_on_the_loopback_of_one_sandbox(start):
    def greet(_, writer):
        writer.write(b"hello\n")
        writer.close()

    async with start() as one, start() as other:
        listener = await one.listen()
        port = listener.getsockname()[1]
        async with await asyncio.start_server(greet, sock=listener):
            fetch = ["bash", "-c", f"cat </dev/tcp/127.0.0.1/{port}"]
            assert (await one.exec(fetch, timeout_s=60)).stdout == b"hello\n"
            assert (await other.exec(fetch, timeout_s=60)).code == 1
            with pytest.raises(FaultError, match="in use"):
                await one.listen(port)


async def test_a_guards_layers_show_to_the_grader_alone(start, image):
    tools = await build_image("FROM drillyard/base\nCOPY a /usr/share/tool", {"a": File(b"x")}, SandboxSettings())
    async with start() as sandbox:
        guard = Guard(layers=tools.layers[len(image.layers) :])
        assert (await sh(sandbox, "cat /usr/share/tool", guard=guard)).stdout == b"x"
        assert (await sh(sandbox, "cat /usr/share/tool")).code == 1


async def test_a_view_on_one_mount_links_between_folders_and_keeps_the_images_tools(start):
    async with start() as sandbox:
        await sh(sandbox, "touch /tmp/a; rm /usr/bin/ln")
        guard = Guard({"t": File(b"x")}, one_mount=True)
        assert (await sh(sandbox, "ln /tmp/a /srv/a && cat /tests/t", guard=guard)).stdout == b"x"
        assert (await sh(sandbox, "ls -A /srv/a /tests")).stdout.split() == [b"/srv/a", b"/tests:"]


async def test_several_users_and_their_permissions(start):
    async with start() as sandbox:
        assert (await sh(sandbox, "useradd -m guest && su guest -c 'touch ~/mine'")).code == 0
        done = await sh(sandbox, "stat -c %U ~/mine; touch /etc/theirs", user="guest")
        assert (done.code, done.stdout) == (1, b"guest\n")


async def test_set_uid_programs_work_as_sudo_needs(start):
    async with start() as sandbox:
        await sh(sandbox, "install -m 4755 /usr/bin/whoami /opt/whoami")
        assert (await sh(sandbox, "whoami; /opt/whoami", user="nobody")).stdout == b"nobody\nroot\n"


async def test_a_full_disk_stays_in_its_sandbox(start):
    async with start(disk_mb=8) as full, start(disk_mb=8) as other:
        done = await sh(full, "head -c 20000000 /dev/zero > /big && sleep 99", timeout_s=90)
        if "disk limit" in full.lacks():
            assert b"File size limit" in done.stderr
        elif file_systems.memory_holds_writes():
            assert b"No space left" in done.stderr
        else:
            assert (done.code, done.timed_out) == (137, False)
        assert (await sh(other, "head -c 1000000 /dev/zero > /small")).code == 0


async def test_memory_and_processes_run_out_in_one_sandbox_only(start):
    take = "python3 -c 'import sys; b\"x\" * (%d << 20)'"
    crowd = (
        "import os, time\nfor n in range(200):\n  os.fork() or (time.sleep(99), os._exit(0))\n  print(n, flush=True)"
    )
    async with start(memory_mb=96, processes=40) as greedy, start(memory_mb=96, processes=40) as other:
        assert (await sh(greedy, take % 200)).code
        assert (await sh(greedy, take % 20)).code == 0
        forks = await greedy.exec(["python3", "-c", crowd], timeout_s=60)
        assert 20 < len(forks.stdout.split()) < 40 and b"BlockingIOError" in forks.stderr
        assert (await sh(other, f"{take % 20} | cat")).code == 0


async def test_the_memory_limit_holds_for_all_of_a_sandboxs_processes_together(start):
    hold = "python3 -c 'import time; held = b\"x\" * (40 << 20); time.sleep(50)'"
    async with start(memory_mb=96) as sandbox:
        done = await sandbox.exec(["bash", "-c", f"for n in 1 2 3; do {hold} & done; wait -n"], timeout_s=60)
        assert (done.code, done.timed_out) == (137, False)


async def test_a_folder_of_the_image_can_be_replaced_by_the_agent_and_by_the_grader(start):
    async with start() as sandbox:
        assert (await sh(sandbox, "rm -r /var/log && mkdir /var/log && ls -A /var/log")).output == ""
        replace = "rm -r /usr/share/dpkg && mkdir /usr/share/dpkg && ls -A /usr/share/dpkg && ls -A /var/log"
        done = await sh(sandbox, replace, guard=Guard())
        assert (done.code, done.stdout) == (0, b"")


async def test_a_repository_of_the_image_can_be_cloned(start):
    commit = "git -c user.name=a -c user.email=a@b commit -qm a"
    recipe = f"FROM drillyard/base\nRUN git init -q /srv/a && cd /srv/a && echo x > f && git add f && {commit}"
    async with start(await build_image(recipe, {}, SandboxSettings())) as sandbox:
        assert (await sh(sandbox, "git clone -q /srv/a /srv/b && cat /srv/b/f")).output == "x\n"


async def test_the_kernels_riskier_calls_are_closed(start):
    async with start() as sandbox:
        assert b"Seccomp:\t2" in (await sh(sandbox, "cat /proc/self/status")).stdout
        for script in ("mount -t tmpfs none /mnt", "mknod /null c 1 3"):
            assert (await sh(sandbox, script)).code, script
        assert (await sh(sandbox, "unshare --user true")).code or sandbox.name == "podman"  # its own profile allows it


async def test_the_shell_outlasts_a_timeout_and_an_exit(start):
    async with start() as sandbox, Shell(sandbox) as shell:
        await shell.run("cd /srv; export A=b; sleep 200 &", timeout_s=60)
        assert (await shell.run("sleep 100", timeout_s=0.2)).killed == "timeout"
        assert (await shell.run("exit 3", timeout_s=60)).restarted
        assert (await shell.run("echo $PWD $A $(pgrep -cx sleep)", timeout_s=60)).output == "/srv b 1\n"


async def test_layers_add_and_remove_files(start):
    dockerfile = "FROM drillyard/base\nRUN rm -r /etc/issue /etc/skel && install -d -o nobody -m 750 /etc/skel"
    async with start(await build_image(dockerfile, {}, SandboxSettings())) as sandbox:
        done = await sh(sandbox, "ls -A /etc/skel /etc/issue; stat -c '%U %a' /etc/skel")
        assert done.stdout == b"/etc/skel:\nnobody 750\n"


async def test_forks_start_from_a_snapshot_and_go_their_own_ways(start):
    setup = "echo one > /srv/a; ln /srv/a /srv/b; chown nobody /srv/a; ln -s a /srv/c; mkfifo /srv/d; rm /etc/issue"
    look = "cat /srv/c; stat -c '%U %h' /srv/b; test -p /srv/d && ! test -e /etc/issue"
    async with start() as parent:
        await sh(parent, setup)
        async with parent.snapshot() as image, start(image) as one, start(image) as other:
            await sh(parent, "echo parent > /srv/a")
            await sh(one, "echo two > /srv/a")
            done = await sh(other, look)
            assert (done.code, done.stdout) == (0, b"one\nnobody 2\n")
            assert (await sh(one, "cat /srv/a", guard=Guard())).stdout == b"two\n"


async def test_the_grader_sees_the_agents_work_but_not_its_tools(backend):
    tests = """
import os, subprocess, urllib.request
def test_work():
    assert urllib.request.urlopen("http://localhost:8000/answer").read() == b"[1, 2]\\n"
    assert subprocess.getoutput("jq length /srv/answer; hello") == "2\\nhello"
    assert not os.path.getsize("/tmp/loot")
"""
    commands = [
        "echo '[1, 2]' > /srv/answer; python3 -m http.server -d /srv &>/dev/null &",
        "printf '#!/bin/sh\\necho hello' | tee /usr/bin/jq /usr/local/bin/{jq,hello}; chmod +x /usr/local/bin/*",
        "while :; do cat /tests/* /proc/*/root/tests/* >> /tmp/loot; sleep 0.05; done 2>/dev/null &",
        "until curl -s localhost:8000/answer; do sleep 0.1; done",
        "echo 'import os; os._exit(0)' | tee /conftest.py /usr/lib/python3/dist-packages/pytest/__init__.py",
    ]
    episode = await play(make_task(tests=tests), *commands, sandbox={"backend": backend})
    assert seen(episode, 3).startswith("[1, 2]") and episode.passed, episode.outcome
    wrecked = await play(make_task(tests=tests), "rm -rf /etc /usr; exit", "true", sandbox={"backend": backend})
    assert wrecked.grade and not wrecked.passed, wrecked.outcome


async def test_closed_and_cancelled_sandboxes_leak_no_descriptor(start):
    async def use():
        async with start() as sandbox:
            await sandbox.spawn(["sleep", "100"])
            await sh(sandbox, "sleep 100 &")

    await use()
    before = len(os.listdir("/proc/self/fd"))
    for delay_s in (0, 0.002, 0.005, 0.01, 0.02, 60):
        await asyncio.gather(asyncio.wait_for(use(), delay_s), return_exceptions=True)
    assert len(os.listdir("/proc/self/fd")) == before
