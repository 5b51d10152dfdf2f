"""The parts that need no Harbor: the lasting shell over a stateless `exec`, and copying files."""

import pytest
from support import EXAMPLES, cli

from drillyard.core.errors import FaultError
from drillyard.integrations.harbor import transfer
from drillyard.integrations.harbor.relay import relayed_shell
from drillyard.sandbox.backends.shell import Shell

pytestmark = pytest.mark.anyio

COMMANDS = [
    "cd /etc; plain=1; export shared=é; greet() { echo hello $1; }",
    "pwd; echo $plain $shared; greet you >/dev/stdout; echo oops >/dev/stderr; false",
    "echo 'open quote",
    "cat; printf 'a\\0b'; seq 40000",
    f"wc -c <<'END'\n{'x' * 100_000}\nEND",
    "sleep 600 & job=$!; rm -rf /tmp/*",
    "exit 3",
    "pwd; greet $plain; kill -0 $job",
]


def stateless(sandbox):
    async def run(command):
        done = await sandbox.exec(["/bin/bash", "-c", command], timeout_s=300)
        return done.code, f"a notice of the environment's\n{done.output}"

    return run


async def test_a_relayed_shell_answers_as_the_one_in_training_does(sandbox):
    async with Shell(sandbox) as direct, relayed_shell(stateless(sandbox)) as relayed:
        for command in COMMANDS:
            assert (result := await relayed.run(command, timeout_s=200)) == await direct.run(command, timeout_s=200)
    assert (result.code, result.output) == (0, "/etc\nhello 1\n")


async def test_a_timeout_ends_only_that_command_and_jobs_outlive_the_agent(sandbox):
    async with relayed_shell(stateless(sandbox)) as shell:
        job = "(until [ -e /tmp/go ]; do sleep 0.2; done; seq 300000; touch /tmp/printed) & export kept=yes"
        await shell.run(job, timeout_s=200)
        assert (await shell.run("sleep 600", timeout_s=2)).killed == "timeout"
        assert (await shell.run("echo $kept", timeout_s=200)).output.endswith("yes\n")
    waiting = "touch /tmp/go; until [ -e /tmp/printed ]; do sleep 0.2; done"
    assert (await sandbox.exec(["sh", "-c", waiting], timeout_s=120)).code == 0


async def test_an_environment_that_dies_is_a_fault(sandbox):
    runs = [stateless(sandbox)]
    async with relayed_shell(lambda command: runs[0](command)) as shell:
        runs.clear()
        with pytest.raises(FaultError, match="failed to run a command"):
            await shell.run("true", timeout_s=200)


async def test_files_go_in_and_out_whole_and_links_stay_behind(sandbox, tmp_path, monkeypatch):
    (source := tmp_path / "à envoyer/empty").mkdir(parents=True)
    (source.parent / "large").write_bytes(data := bytes(range(256)) * 20_000)
    (source.parent / "link").symlink_to("/etc/passwd")
    await transfer.upload_folder(sandbox, source.parent, "/srv/new folder")
    await transfer.download_folder(sandbox, "/srv/new folder", back := tmp_path / "back")
    assert sorted(path.name for path in back.iterdir()) == ["empty", "large"]
    assert (back / "large").read_bytes() == data
    with pytest.raises(FileNotFoundError):
        await transfer.download_file(sandbox, "/missing", tmp_path / "missing")
    monkeypatch.setattr(transfer, "MAX_BYTES", 1 << 20)
    with pytest.raises(FaultError, match="more than 1 MiB"):
        await transfer.download_file(sandbox, "/srv/new folder/large", tmp_path / "large")


def test_without_harbor_eval_says_how_to_get_it():
    assert "pip install 'harbor" in cli("eval", "--harbor", EXAMPLES, "--model", "nop", code=1).stderr
