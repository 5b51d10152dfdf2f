import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROGRAM, cli, wait_until, write_task

from drillyard.sandbox.backends import limits
from drillyard.sandbox.backends.launcher import namespace_advice


def sleepers(mark):
    return subprocess.run(["pgrep", "-fx", f"sleep {mark}"], capture_output=True).stdout.split()


def start_sleeping_run(folder, env, building=False):
    mark = 1000 + secrets.randbelow(10**8)
    sleep = f"setsid sleep {mark} & sleep {mark}"
    write_task(folder, solution=sleep, setup=f"RUN {sleep}" if building else "")
    runner = subprocess.Popen([*PROGRAM, "eval", folder, "--model", "oracle"], stderr=subprocess.PIPE, env=env)
    wait_until(lambda: len(sleepers(mark)) == 2)
    return runner, mark


def cgroups_of(runner):
    return [
        path for home in limits.available().homes.values() for path in Path(home).glob(f"{limits.prefix(runner.pid)}*")
    ]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_takes_its_sandboxes_along_and_no_others(tmp_path, own_cache, how):
    mounts = Path("/proc/self/mountinfo").read_text().count("overlay")
    (victim, its_mark), (bystander, other_mark) = (start_sleeping_run(tmp_path / name, own_cache) for name in "ab")
    try:
        victim.send_signal(how)
        assert b"Traceback" not in victim.communicate(timeout=60)[1]
        wait_until(lambda: not sleepers(its_mark) and not cgroups_of(victim))
        cli("clean", env=own_cache)
        assert cgroups_of(bystander) or not limits.available().homes
        assert len(sleepers(other_mark)) == 2
        assert Path("/proc/self/mountinfo").read_text().count("overlay") == mounts
        assert "Another drillyard process" in cli("clean", "--layers", code=1, env=own_cache).stderr
    finally:
        victim.kill()
        bystander.kill()
        bystander.communicate()


def test_a_killed_build_leaves_no_layer_and_pruning_spares_the_base(tmp_path, own_cache):
    def layers(*flags):
        return cli("clean", "--json", *flags, env=own_cache).json["layers"]

    runner, mark = start_sleeping_run(tmp_path / "killed", own_cache, building=True)
    runner.kill()
    runner.communicate()
    wait_until(lambda: not sleepers(mark))
    [store] = Path(own_cache["DRILLYARD_CACHE"]).glob("images-v*/*")
    (store / "partial/half.written").mkdir()
    task = write_task(tmp_path / "task", setup="RUN touch /tmp/done")
    assert cli("eval", task, "--model", "nop", "--json", env=own_cache).json["passed"] == 1
    assert layers("--unused-days", "1") == 2 and not any((store / "partial").iterdir())
    for lock in (store / "locks").iterdir():
        os.utime(lock, (0, 0))
    assert layers("--unused-days", "1") == 1
    assert layers("--all") == 0


@pytest.mark.parametrize("killed", [False, True])
def test_what_a_sandbox_wrote_to_disk_goes_with_it(own_cache, killed):
    script = """
import asyncio, sys
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.images.base_image import base_image
async def main():
    async with open_sandbox(await base_image(), SandboxSettings(disk_mb=2000)) as sandbox:
        await sandbox.exec(["install", "-Dm0", "-o", "nobody", "/etc/passwd", "/deep/mark"], timeout_s=60)
        input()
    input()
asyncio.run(main())
"""

    def marks():
        return subprocess.run(["find", partial, "-name", "mark"], capture_output=True).stdout

    [partial] = (store / "partial" for store in Path(own_cache["DRILLYARD_CACHE"]).glob("images-v*/*"))
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, bufsize=0, env=own_cache) as runner:
        try:
            wait_until(marks)
            if not killed:
                runner.stdin.write(b"\n")
                wait_until(lambda: not marks())
        finally:
            runner.kill()
    wait_until(lambda: not any(partial.iterdir()))


def test_apparmors_restriction_is_recognised(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    advice = namespace_advice(tmp_path)
    assert "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0" in advice and "userns," in advice


def test_own_cgroups_are_found_under_both_versions():
    mounts = "1 0 0:1 /pod /v1/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 / /v2 rw shared:4 - cgroup2 cgroup2 rw\n"
    found = limits.own_groups("3:cpu,cpuacct:/pod/job\n2:memory:/x\n0::/user.slice/a:b.scope\n", mounts)
    assert found.keys() == {"cpu", "cpuacct", ""}
    assert (found["cpu"], found[""]) == (Path("/v1/cpu,cpuacct/job"), Path("/v2/user.slice/a:b.scope"))


def test_a_task_that_needs_sudo_is_pointed_to_a_back_end_that_has_it(tmp_path):
    task = write_task(tmp_path / "t", solution="sudo touch /tmp/done", toml="[agent]\nuser = 'nobody'")
    done = subprocess.run(["setpriv", "--no-new-privs", *PROGRAM, "check", task], capture_output=True, text=True)
    assert done.returncode == 1 and "needs sudo" in done.stdout and "--sandbox docker" in done.stdout


def test_without_user_namespaces_the_message_says_what_to_do(tmp_path):
    # The limit is lowered inside a namespace of the test's own, so the host's is untouched.
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    command = ["unshare", "-Ur", "sh", "-c", script, "-", "env", f"DRILLYARD_CACHE={tmp_path}/cache", *PROGRAM]
    done = subprocess.run(
        [*command, "eval", write_task(tmp_path / "t"), "--model", "nop"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "sysctl -w user.max_user_namespaces" in done.stderr and "Traceback" not in done.stderr
