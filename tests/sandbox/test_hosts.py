"""Hosts that lack something. Old kernels and cgroup v2 are real only in tests/vm."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from serve.serving import program
from support import PROGRAM, ROOT, chat_server, make_task, play, wait_until, write_task

from drillyard.core.errors import DrillyardError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import file_systems
from drillyard.sandbox.backends import limits, self_test
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.backends.launcher import store_job
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.image import Image

# As a container runtime's profile does, this filter refuses new namespaces.
CONFINED = (
    sys.executable,
    "-c",
    "import os, sys; from drillyard.sandbox.inside import linux, seccomp; linux.prctl(38, 1); "
    "linux.install_filter(seccomp.FILTER); os.execv(sys.argv[1], sys.argv[1:])",
    *PROGRAM,
)
# As user.max_user_namespaces=0 does, this one refuses only user namespaces, and to root as well.
NO_USER_NAMESPACES = (
    sys.executable,
    "-c",
    "import os, sys; from drillyard.sandbox.inside import linux, seccomp as s; "
    "s._NEW_NAMESPACES, s._DENIED, s._DENIED_EVERYWHERE = linux.NEWUSER, {}, (); "
    "linux.install_filter(s._program(*s._ARCHITECTURES[s._MACHINE])); os.execv(sys.argv[1], sys.argv[1:])",
    *PROGRAM,
)


def confined(*args, program=CONFINED, **options):
    return subprocess.run([*program, *map(str, args)], capture_output=True, text=True, timeout=900, **options)


async def test_writes_go_to_disk_where_memory_cannot_hold_them(monkeypatch):
    monkeypatch.setattr(file_systems, "memory_holds_writes", lambda: False)
    tests = "import os\ndef test_it(): assert os.statvfs('/').f_blocks < 1 << 19 < os.statvfs('/usr').f_blocks"
    assert (await play(make_task(tests=tests))).passed


async def test_an_image_of_many_layers_can_be_graded(image):
    async def deepen(image, more):
        async with open_sandbox(image, SandboxSettings()) as sandbox:
            if not more:
                return (await sandbox.exec(["cat", "/usr/count"], timeout_s=60, guard=Guard())).stdout
            await sandbox.exec(["sh", "-c", "printf x >> /usr/count"], timeout_s=60)
            async with sandbox.snapshot() as deeper:
                return await deepen(deeper, more - 1)

    assert await deepen(Image(image.layers), 9) == b"x" * 9


async def test_a_host_that_fails_the_self_test_stops_the_job_and_scores_nothing(monkeypatch, image):
    monkeypatch.setattr(self_test, "_host", lambda: "another boot")
    monkeypatch.setattr(self_test, "require_store", lambda: asyncio.sleep(0))
    monkeypatch.setattr(self_test, "_AS_AGENT", "echo Input/output error >&2; false")
    with pytest.raises(DrillyardError, match=r"does not work on this host.*Input/output error") as caught:
        await play(make_task(), "touch /tmp/done")
    assert type(caught.value) is DrillyardError


def test_a_cache_that_cannot_hold_layers_is_refused_with_advice(tmp_path):

    script = 'mount -t ramfs none "$DRILLYARD_CACHE" && mount -o remount,ro "$DRILLYARD_CACHE" && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", script, "-", *PROGRAM, "doctor", "--json"]
    done = subprocess.run(command, env=os.environ | {"DRILLYARD_CACHE": str(tmp_path)}, capture_output=True, text=True)
    checks = json.loads(done.stdout)["checks"]
    assert checks["sandbox"]["status"] == "fail" and "is on ramfs. Set DRILLYARD_CACHE" in checks["sandbox"]["detail"]
    assert checks["seccomp"]["status"] == checks["disk limit"]["status"] == "note"


def test_a_pause_of_drillyard_is_not_charged_to_the_agent(tmp_path):
    def answer(request):
        return (
            "<command>sleep 1; touch /tmp/done</command>" if len(request["messages"]) < 3 else "<action>done</action>"
        )

    with chat_server(answer) as server:
        command = [*PROGRAM, "eval", write_task(tmp_path / "task"), "--model", "scripted", "--base-url", server.url]
        command += ["--num-solutions", "8", "--set", "limits.episode_timeout_s=4", "--command-timeout", "4", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            wait_until(lambda: len(server.requests) >= 8)
            time.sleep(0.3)
            process.send_signal(signal.SIGSTOP)
            time.sleep(4.5)
            process.send_signal(signal.SIGCONT)
            report = json.loads(process.stdout.read())
    assert (report["passed"], report["stops"]) == (8, {"done": 8})


def test_groups_that_a_killed_job_with_the_same_pid_left_are_not_in_the_way(tmp_path):
    if not (home := limits.available().homes.get("pids")):
        pytest.skip("this host gives us no cgroup")
    left = f"{home}/{limits.prefix(0).removesuffix('0-')}$$-0-0"
    command = ["sh", "-c", f'mkdir "{left}" && exec "$@"', "-", *PROGRAM, "eval", write_task(tmp_path / "task")]
    done = subprocess.run([*command, "--model", "oracle"], capture_output=True, text=True, timeout=300)
    limits.remove_abandoned()
    assert done.returncode == 0 and "fault" not in done.stderr


def test_without_user_namespaces_the_default_back_end_says_what_works(tmp_path):
    done = confined("eval", write_task(tmp_path / "task"), "--model", "oracle")
    assert done.returncode == 1 and "--sandbox docker" in done.stderr and "drillyard serve" in done.stderr
    assert "pass@" not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["docker", "apptainer"])
def test_without_user_namespaces_a_task_is_built_and_graded(backend, request, image, tmp_path):
    request.getfixturevalue("engines" if backend == "docker" else backend)
    closed = "! test -w /proc/sys/kernel/hostname && ! test -w /proc/sysrq-trigger && ! grep -q . /proc/keys"
    private = f"test $(stat -c %d:%i /dev/null) != {os.stat('/dev/null').st_dev}:{os.stat('/dev/null').st_ino}"
    asyncio.run(store_job("pack", layer=image.layers[0], skip=(), stdout=tmp_path / "debian.tar"))
    setup = "RUN useradd user && rm -r /var/log && install -d -o user /var/log && ! mknod /disk b 8 0\nCOPY note /note"
    tests = "import os\ndef test_it(): assert os.stat('/var/log').st_uid == 1000 and os.listdir('/var/log') == ['note']"
    solution = f"{closed} && {private} && cp /note /var/log"
    write_task(tmp_path / "task", setup=setup, tests=tests, solution=solution, more={"environment/note": "x"})
    env = os.environ | {"DRILLYARD_CACHE": str(tmp_path / "cache"), "DRILLYARD_DEBIAN": str(tmp_path / "debian.tar")}
    for model, passed in (("oracle", 1), ("nop", 0)):
        command = ["eval", tmp_path / "task", "--model", model, "--sandbox", backend, "--json"]
        done = confined(*command, program=CONFINED if backend == "docker" else NO_USER_NAMESPACES, env=env)
        assert done.returncode == 0, done.stderr
        assert (json.loads(done.stdout)["passed"], json.loads(done.stdout)["faults"]) == (passed, 0)


@pytest.mark.slow
def test_a_trainer_that_can_run_no_sandbox_learns_through_a_task_server(tmp_path):
    import torch
    from tokenizers import Tokenizer, models
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    words = ["?", "$", *(f"<command>touch /tmp/{name}</command>" for name in (*"abcde", "done"))]
    vocabulary = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, unk_token="?"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=vocabulary, eos_token="$")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}${% endfor %}"
    tokenizer.save_pretrained(tmp_path / "model")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path / "model")
    env = os.environ | {"DRILLYARD_TOKEN": "secret"}
    with program(write_task(tmp_path / "task"), "--max-turns", 1, env=env) as server:
        command = ["train", server.at["url"], "--model", tmp_path / "model", "--max-tokens", 1, "--steps", 10]
        command += ["--set", "learning_rate=0.02", "--set", "tasks_per_step=2", "--out-dir", tmp_path / "run"]
        assert "DRILLYARD_TOKEN" in confined(*command).stderr
        assert (done := confined(*command, env=env)).returncode == 0, done.stderr
    rates = [json.loads(line)["pass_rate"] for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert rates[0] < 0.5 and rates[-1] > 0.8


@pytest.mark.slow
def test_linux_6_1_with_cgroup_v2_scores_right_and_keeps_limits():
    listed = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True, text=True).stdout
    kernel = listed.split("Depends:")[1].split()[0]
    done = subprocess.run([ROOT / "scripts/vm", kernel, "brief"], capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout[-5000:] + done.stderr
