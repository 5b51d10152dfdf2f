"""Start commands, health checks, private networks and the disk of a large sandbox."""

import asyncio
import time

import pytest

from drillyard.core.errors import TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import compose, network
from drillyard.sandbox.backends import bubblewrap, services
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.file import File
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.image import Healthcheck

SETTINGS = SandboxSettings()


async def sh(sandbox, script, **options):
    return await sandbox.exec(["sh", "-c", script], timeout_s=60, **options)


async def plan_of(text, files=None, settings=SETTINGS):
    return await compose.build(compose.parse(text, {}), files or {}, settings, main="main", timeout_s=60)


@pytest.mark.parametrize(
    "script",
    [
        "exec python3 -m http.server 80",
        "python3 -m http.server 80 & exec sleep infinity",
        "setsid python3 -m http.server 80 &",
        "sleep 0.3; python3 -m http.server 80",
        "python3 -m http.server 80 & while :; do sleep 0.1; done",
    ],
)
async def test_a_server_is_up_when_its_start_returns(sandbox, script):
    await services.start(sandbox, ["sh", "-c", script], user="nobody")
    assert (await sh(sandbox, "curl -fs localhost")).code == 0


async def test_a_step_that_begins_while_the_processes_are_read_is_waited_for(sandbox):
    # Each look runs `cat` on the arguments of `tail`. In the fifth, this `cat` ends the pause before that is read.
    cat = """#!/bin/sh
    if grep -q tail "$1"; then echo >> /looks; [ $(wc -l < /looks) != 5 ] || { pkill -x sleep; /bin/sleep 0.05; }; fi
    exec /bin/cat "$@"
    """
    await sandbox.exec(
        ["sh", "-c", 'printf %s "$0" > /usr/local/bin/cat; chmod +x /usr/local/bin/cat', cat], timeout_s=60
    )
    script = "seq 10 | xargs -n 1 true; tail -f /etc/passwd & sleep 10; python3 -m http.server 80"
    await services.start(sandbox, ["sh", "-c", script])
    assert (await sh(sandbox, "curl -fs localhost")).code == 0


async def test_a_service_that_prints_a_lot_is_not_held_up(sandbox):
    started = await services.start(sandbox, ["sh", "-c", "seq 300000; echo last"])
    assert await started.ended(60)


async def test_a_restart_policy_outlasts_a_first_crash(sandbox):
    argv = ["sh", "-c", "! mkdir /once && touch /twice"]
    assert await (await services.start(sandbox, argv, restart="on-failure")).ended(60)
    assert (await sh(sandbox, "test -e /twice")).code == 0


async def test_a_health_check_is_tried_more_often_than_its_interval(sandbox):
    check = Healthcheck(("sh", "-c", "echo >> /tries; test $(wc -l < /tries) = 5"), interval_s=3600, retries=1)
    await asyncio.wait_for(services.wait_healthy(sandbox, check), 60)


async def test_a_health_check_gives_up_no_sooner_than_docker(sandbox):
    argv = ("sh", "-c", "echo not yet; false")
    check = Healthcheck(argv, interval_s=0.1, start_period_s=0.2, start_interval_s=0.2, retries=3)
    began = time.monotonic()
    with pytest.raises(TaskError, match=r"exit code 1:\nnot yet"):
        await services.wait_healthy(sandbox, check)
    assert time.monotonic() - began >= 0.6


async def test_each_network_reaches_only_its_own_members():
    text = """
x-web: &web {image: drillyard/base, command: python3 -m http.server 80}
services:
  main: {image: drillyard/base, networks: [front]}
  near:
    <<: *web
    networks: {front: {aliases: [www]}, back: }
  far:
    <<: *web
    networks: {back: {ipv4_address: 172.29.7.9}}
networks:
  back: {ipam: {config: [{subnet: 172.29.7.0/24}]}}
"""
    plan = await plan_of(text)
    async with compose.up(plan, SETTINGS) as one, compose.up(plan, SETTINGS) as other:
        await sh(other["near"], "touch /other")
        assert (await sh(one["main"], "curl -fs www && ! curl -fs www/other")).code == 0
        assert (await sh(one["main"], "curl -fs www", guard=Guard())).code == 0
        assert (await sh(one["near"], "curl -fs far && curl -fs 172.29.7.9")).code == 0
        assert (await sh(one["main"], "curl -fs far")).code == 6
        assert (await sh(one["main"], "curl -fs 172.29.7.9")).code == 7


async def test_with_the_network_each_sandbox_keeps_its_ports_and_reaches_the_hosts_proxy(monkeypatch):
    if reason := bubblewrap.Bubblewrap.lacks().get("own network"):
        pytest.skip(reason)

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nfrom the proxy")
        writer.close()

    settings = SandboxSettings(network=True)
    plan = await plan_of("services: {main: {image: drillyard/base, command: python3 -m http.server 80}}")
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as proxy:
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        files, _ = network.lent()
        monkeypatch.setattr(network, "lent", lambda: (files, {"http_proxy": url}))
        async with compose.up(plan, settings) as one, compose.up(plan, settings) as other:
            await sh(other["main"], "echo other > /name")
            assert (await sh(other["main"], "curl -s --noproxy '*' localhost/name")).output == "other\n"
            assert (await sh(one["main"], "curl -s http://files.test/a")).output == "from the proxy"


async def test_services_have_a_way_out_only_if_the_network_is_allowed(tmp_path, monkeypatch):
    lacks = {**bubblewrap.Bubblewrap.lacks(), "own network": "slirp4netns is missing."}
    monkeypatch.setattr(bubblewrap, "_lacks", lambda: lacks)
    (tmp_path / "file").write_text("hello")
    text = "services: {main: {image: drillyard/base}, web: {image: drillyard/base, command: python3 -m http.server 80}}"
    for allowed in (True, False):
        settings = SandboxSettings(network=allowed, downloads={"http://files.test/a": str(tmp_path / "file")})
        async with compose.up(await plan_of(text, settings=settings), settings) as sandboxes:
            done = await sh(sandboxes["main"], "curl -fso /dev/null web && echo near; curl -s http://files.test/a")
            assert done.output.split() == ["near", "hello"][: 1 + allowed]


async def test_a_folder_of_the_task_that_two_services_mount_is_one_copy():
    text = """
services:
  main: {build: app, volumes: ["./data:/data:ro"], env_file: [a.env, {path: b.env, required: false}]}
  writer: {image: drillyard/base, command: "sh -c 'echo more >> /out/file'", volumes: ["./data:/out"]}
"""
    files = {
        "app/Dockerfile": File(b"FROM drillyard/base\nCOPY name /name\n"),
        "app/name": File(b"app\n"),
        "a.env": File(b"\xef\xbb\xbf# A comment\r\nWORD='two words'\r\n"),
        "data/file": File(b"some\n"),
    }
    async with compose.up(await plan_of(text, files), SETTINGS) as sandboxes:
        assert (
            await sh(sandboxes["main"], "cat /name /data/file; echo $WORD")
        ).output == "app\nsome\nmore\ntwo words\n"


async def test_a_service_that_never_becomes_healthy_is_named():
    text = """
services:
  main: {image: drillyard/base}
  db: {image: drillyard/base, healthcheck: {test: [CMD, "false"], interval: 10ms, retries: 2}}
"""
    plan = await plan_of(text)
    async with compose.up(plan, SETTINGS, wait_healthy=False) as sandboxes:
        assert set(sandboxes) == {"main", "db"}
    with pytest.raises(TaskError, match="Service 'db': The health check `false`"):
        async with compose.up(plan, SETTINGS):
            pass


@pytest.mark.slow
async def test_packages_that_a_command_installs_first_are_there_without_a_network():
    script = "pip install --no-cache-dir mdurl==0.1.2 && python3 -c 'import mdurl' && touch /done"
    plan = await plan_of(f'services: {{main: {{image: drillyard/base, command: [sh, -c, "{script}"]}}}}')
    async with compose.up(plan, SETTINGS) as sandboxes:
        assert (await sh(sandboxes["main"], "test -e /done")).code == 0


async def test_programs_can_read_about_the_processors(sandbox):
    for guard in (None, Guard()):
        assert (await sh(sandbox, "lscpu && test $(ls /sys) = devices && ! touch /sys/file", guard=guard)).code == 0


@pytest.fixture
def on_disk(monkeypatch):
    if reason := bubblewrap.Bubblewrap.lacks().get("disk storage"):
        pytest.skip(reason)
    monkeypatch.setattr(bubblewrap, "MAX_IN_MEMORY_MB", 1)


async def test_a_large_sandbox_can_write_more_than_its_memory(image, on_disk):
    async with open_sandbox(image, SandboxSettings(disk_mb=200, memory_mb=48)) as sandbox:
        assert (await sh(sandbox, "head -c 100M /dev/zero > /large && rm -r /etc/skel")).code == 0
        async with sandbox.snapshot() as copy, open_sandbox(copy, SETTINGS) as fork:
            assert (await sh(fork, "test -e /etc/skel || stat -c %s /large")).output == f"{100 << 20}\n"


@pytest.mark.parametrize("script", ["exec >/large", "exec >/large; rm /large"])
async def test_a_sandbox_past_its_disk_is_stopped_and_can_still_be_graded(image, on_disk, script):
    async with open_sandbox(image, SandboxSettings(disk_mb=20)) as sandbox:
        await sh(sandbox, "echo kept > /early")
        # It writes in rounds, since what other programs remove meanwhile can hide a single write.
        done = await sh(sandbox, f"{script}; for n in $(seq 50); do head -c 15M /dev/zero; sleep 0.3; done")
        assert (done.code, done.timed_out) == (137, False)
        async with asyncio.timeout(30):
            while int((await sh(sandbox, "stat -c %s /large || echo 0")).stdout) > 20 << 20:
                await asyncio.sleep(0.05)
        assert (await sh(sandbox, "cat /early", guard=Guard())).output == "kept\n"
