"""The real adb program, against the simulated phone behind a loopback stand-in."""

import json
import os
import shlex
import signal
import sys
from random import Random

import pytest
from adbd import device
from phones import STANDINS, play, process, settings, standin_env, world_task
from support import PROGRAM, check_task, cli, seen, wait_until

from drillyard.worlds.android.actions import reply_of
from drillyard.worlds.android.pool import Shard
from drillyard.worlds.android.ports import is_free
from drillyard.worlds.android.sdk import diagnose_android
from drillyard.worlds.android.spec import AdbSpec, task_of

pytestmark = pytest.mark.slow
WIFI = AdbSpec(
    goal="Turn on Wi-Fi.",
    setup=["settings put global wifi_on 0"],
    checks=[{"command": "settings get global wifi_on", "prints": "1"}],
    unchanged=["settings get global bluetooth_on"],
    teardown=["settings put global wifi_on 0"],
    solution=[{"do": "open", "on": "Settings"}, {"do": "tap", "on": "Network"}, {"do": "tap", "on": "Wi-Fi"}],
)
TASK = task_of("wifi", WIFI, {})
SOLVE = ("open Settings", "click 0", "click 0", "done")


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """adb keeps its key there, and would search the SDK under it."""
    for name in ("HOME", "ANDROID_HOME", "ANDROID_AVD_HOME"):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.fixture
def phone():
    with device() as standin:
        standin.on = {"shards": [standin.address], "settle_s": 0}
        yield standin


async def test_a_task_is_proven_and_a_side_effect_noticed(phone):
    assert (await check_task(TASK, settings(**phone.on))).status == "ok"
    episode = await play(TASK, *SOLVE[:-1], "click 1", "done", observation="both", **phone.on)
    assert "Side effect" in episode.grade.evidence and episode.grade.info["device"] == "adb"
    assert episode.turns[-2].step.observation[0].content[1].png.startswith(b"\x89PNG")
    assert phone.handset.calls[-1] == ["settings", "put", "global", "wifi_on", "0"]


async def test_agent_text_reaches_the_device_as_text(phone):
    text = 'a\'; canary "$(canary)" `canary` | canary & * ~ {a,b} 100%s \\ #)'
    replies = [
        reply_of("open_app", app_name="notes; canary"),
        "open Notes",
        "click 0",
        "type 0 old",
        f"replace 0 {text}",
        "type 1 é",
        "click 3",
    ]
    episode = await play(TASK, *replies, **phone.on)
    assert "no such app" in seen(episode, 0) and "ASCII" in seen(episode, 5)
    assert f"notes/{text}" in phone.handset.phone.data
    assert "canary" not in [call[0] for call in phone.handset.calls]


async def test_a_device_that_dies_while_it_is_checked_gives_no_reward(phone):
    phone.dies_at = "settings get global wifi_on"
    episode = await play(TASK, *SOLVE, **phone.on)
    assert episode.grade is None and "failed in `score`" in episode.outcome.error


def first_ports():
    """For two shards. They lie below the range from which the system hands out ports."""
    while True:
        base = Random().randrange(20_000, 30_000, 20)
        if all(map(is_free, range(base, base + 20))):
            return {"console_port": base, "grpc_port": base + 5, "http_port": base + 10, "adb_server_port": base + 15}


def start_command(folder, ports, script=None):
    emulator = folder / "emulator"
    emulator.write_text(
        f'#!/bin/sh\n{script or "exec " + shlex.join([sys.executable, str(STANDINS / "adbd.py")])} "$@"\n'
    )
    emulator.chmod(0o755)
    (folder / "Pixel.ini").touch()
    sets = [f"--set={name}={port}" for name, port in ports.items()]
    return ["emulators", "start", "--emulator", str(emulator), "--out-dir", str(folder), "--json", *sets]


@pytest.mark.parametrize("with_android_world", [False, True])
async def test_emulators_start_and_only_the_sick_one_is_restarted(tmp_path, with_android_world):
    ports, task = first_ports(), world_task() if with_android_world else TASK
    command = [*PROGRAM, *start_command(tmp_path, ports), "--avd", "Pixel", "--count", "2"]
    command += ["--android-world", sys.executable] * with_android_world

    def starts(shard):
        lines = (tmp_path / f"emulator-{ports['console_port'] + 2 * shard}.log").read_text().splitlines()
        return [line.split() for line in lines if line.startswith("emulator ")]

    with process(command, env=standin_env(), stdout=-1) as keeper:
        try:
            report = json.loads(keeper.stdout.readline())
            assert report["failed"] == {} and "-read-only" in starts(0)[0]
            if with_android_world:
                Shard(report["shards"][0]).set_aside("It hung.")
            else:
                os.kill(int(starts(0)[0][1]), signal.SIGKILL)
            wait_until(lambda: len(starts(0)) == 2)
            for shard in (1, 0):
                assert (await play(task, *SOLVE, shards=report["shards"], bind=shard, settle_s=0)).passed
            assert (len(starts(0)), len(starts(1))) == (2, 1)
        finally:
            keeper.terminate()
            assert keeper.wait(120) == 0
    assert all(map(is_free, [ports["console_port"] + 1, ports["http_port"], ports["adb_server_port"]]))


def test_what_is_missing_is_named(tmp_path):
    command = start_command(tmp_path, first_ports(), "exit 3")
    assert "Did you mean 'Pixel'" in cli(*command, "--avd", "Pixl", code=2).stderr
    assert "No emulator started. The emulator exited with 3" in cli(*command, "--avd", "Pixel", code=1).stderr
    found = diagnose_android()
    assert list(found) == ["kvm", "adb", "avd"] and "Android Debug Bridge" in found["adb"][1]
