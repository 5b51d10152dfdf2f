"""What every back end must do."""

import asyncio
import os
import socket

import pytest

from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends import BACKENDS, open_sandbox
from drillyard.sandbox.interface import MAX_OUTPUT_BYTES, File


@pytest.fixture(params=BACKENDS)
def start(request, image):
    return lambda **settings: open_sandbox(image, SandboxSettings(backend=request.param, **settings))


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


async def test_several_users_and_their_permissions(start):
    async with start() as sandbox:
        assert (await sh(sandbox, "useradd -m guest && su guest -c 'touch ~/mine'")).code == 0
        done = await sh(sandbox, "stat -c %U ~/mine; touch /etc/theirs", user="guest")
        assert (done.code, done.stdout) == (1, b"guest\n")


async def test_a_full_disk_stays_in_its_sandbox(start):
    async with start(disk_mb=8) as full, start(disk_mb=8) as other:
        assert b"No space left" in (await sh(full, "head -c 20000000 /dev/zero > /big")).stderr
        assert (await sh(other, "head -c 1000000 /dev/zero > /small")).code == 0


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
