import secrets
import signal
import subprocess
from pathlib import Path

import pytest
from support import PROGRAM, cli, wait_until, write_task


def sleepers(mark):
    return subprocess.run(["pgrep", "-fx", f"sleep {mark}"], capture_output=True).stdout.split()


def start_sleeping_run(folder):
    mark = 1000 + secrets.randbelow(10**8)
    write_task(folder, solution=f"setsid sleep {mark} & sleep {mark}")
    runner = subprocess.Popen([*PROGRAM, "eval", folder, "--model", "oracle"], stderr=subprocess.PIPE)
    wait_until(lambda: len(sleepers(mark)) == 2)
    return runner, mark


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_takes_its_sandboxes_along_and_no_others(tmp_path, how):
    mounts = Path("/proc/self/mountinfo").read_text().count("overlay")
    (victim, its_mark), (bystander, other_mark) = (start_sleeping_run(tmp_path / name) for name in "ab")
    try:
        victim.send_signal(how)
        assert b"Traceback" not in victim.communicate(timeout=60)[1]
        wait_until(lambda: not sleepers(its_mark))
        cli("clean")
        assert len(sleepers(other_mark)) == 2
        assert Path("/proc/self/mountinfo").read_text().count("overlay") == mounts
        assert "Another drillyard process" in cli("clean", "--layers", code=1).stderr
    finally:
        victim.kill()
        bystander.kill()
        bystander.communicate()


def test_without_user_namespaces_the_message_says_what_to_do(tmp_path):
    # The limit is lowered inside a namespace of the test's own, so the host's is untouched.
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    command = ["unshare", "-Ur", "sh", "-c", script, "-", "env", f"DRILLYARD_CACHE={tmp_path}/cache", *PROGRAM]
    done = subprocess.run(
        [*command, "eval", write_task(tmp_path / "t"), "--model", "nop"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "sysctl -w user.max_user_namespaces" in done.stderr and "Traceback" not in done.stderr
