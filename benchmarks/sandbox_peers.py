"""One episode on drillyard and on its peers, interleaved, all on the built-in image's files. Run it as root.

python benchmarks/sandbox_peers.py [--apptainer PROGRAM] [--docker] [--nitrobox PYTHON]

CPU time is that of this process's cgroup, so give it, and any Docker daemon, one of their own.
"""

import argparse
import asyncio
import json
import os
import secrets
import shlex
import statistics
import sys
import tempfile
import time
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from sandbox_episode import COMMANDS, FILES, TESTS, task

from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.scripted import Oracle
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import run_episode
from drillyard.sandbox.backends import limits
from drillyard.sandbox.backends.engine import Engine
from drillyard.sandbox.backends.launcher import store_job
from drillyard.sandbox.file import File
from drillyard.sandbox.images.base_image import base_image
from drillyard.worlds.terminal.files import write_files

Contender = Callable[[], Awaitable[object]]
GRADE = f"printf %s {shlex.quote(TESTS)} > /srv/test_final.py && python3 -m pytest -q /srv/test_final.py"
NITROBOX = """
import json, sys, nitrobox.sandbox as module
module._apply_image_defaults = lambda config: None  # it would look the folder's name up in a registry
root, scratch = sys.argv[1:]
for line in sys.stdin:
    config = module.SandboxConfig(image=root, env_base_dir=scratch, rootfs_cache_dir=scratch, net_isolate=True)
    with module.Sandbox(config) as sandbox:
        codes = [sandbox.run(command)[1] for command in json.loads(line)]
    print(any(codes), flush=True)
"""


async def call(*argv: object) -> str:
    process = await asyncio.create_subprocess_exec(*map(str, argv), stdout=PIPE, stderr=STDOUT)
    said = (await process.communicate())[0].decode()
    if process.returncode:
        raise RuntimeError(f"{argv}: {said}")
    return said


async def ask(process: Process, line: str, mark: bytes = b"") -> bytes:
    """The rest of the line that follows `mark` in the answer."""
    assert process.stdin and process.stdout
    process.stdin.write(f"{line}\n".encode())
    if mark:
        await process.stdout.readuntil(mark)
    return (await process.stdout.readline()).strip()


async def apptainer(program: str, root: Path) -> None:
    """Endless Terminals' method, without its sleeps: an instance, a lasting shell and a cold pytest. It uses a SIF."""
    name = f"bench{secrets.token_hex(4)}"
    await call(program, "instance", "start", "--containall", "--writable-tmpfs", "--cleanenv", root, name)
    try:
        argv = [program, "shell", "--containall", "--cleanenv", "--pwd", "/", f"instance://{name}"]
        shell = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE, stderr=STDOUT)
        for command in (*COMMANDS, GRADE):
            assert await ask(shell, f"{command}; echo status:$?", b"status:") == b"0", command
        await shell.communicate(b"exit\n")
    finally:
        await call(program, "instance", "stop", name)


async def docker(tag: str) -> None:
    name = (await call("docker", "run", "-d", "--pull", "never", "--network", "none", tag, "sleep", "999")).split()[-1]
    try:
        for command in (*COMMANDS, GRADE):
            await call("docker", "exec", name, "bash", "-c", command)
    finally:
        await call("docker", "rm", "--force", name)


async def nitrobox(worker: Process) -> None:
    assert await ask(worker, json.dumps([*COMMANDS, GRADE])) == b"False"


def cpu_s() -> float:
    own = limits.own_groups(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
    if "cpuacct" in own:
        return int((own["cpuacct"] / "cpuacct.usage").read_text()) / 1e9
    return int((own[""] / "cpu.stat").read_text().split()[1]) / 1e6


async def timed(work: Contender) -> tuple[float, float]:
    cpu, wall = cpu_s(), time.perf_counter()
    await work()
    return time.perf_counter() - wall, cpu_s() - cpu


def show(title: str, samples: dict[str, list[tuple[float, float]]]) -> None:
    medians = {name: [*map(statistics.median, zip(*pairs, strict=True))] for name, pairs in samples.items()}
    our_wall, our_cpu = next(iter(medians.values()))
    print(title)
    for name, (wall, cpu) in medians.items():
        print(
            f"  {name:18} {wall * 1e3:7.1f} ms {wall / our_wall:6.1f}x   CPU {cpu * 1e3:7.1f} ms {cpu / our_cpu:6.1f}x"
        )


async def compare(contenders: dict[str, Contender], rounds: int, folder: Path, root: Path) -> None:
    singles: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for index in range(rounds + 1):  # the first round warms each up
        for name, episode in contenders.items():
            singles[name] += [await timed(episode)][:index]
    show("One episode, median", singles)

    crowds: dict[str, list[tuple[float, float]]] = {}
    for _ in range(2):
        for name, count in (("drillyard", 160), ("apptainer", 16), ("apptainer, folder", 16)):
            if each := contenders.get(name):
                wall, cpu = await timed(partial(for_each, [each] * count, lambda run: run(), jobs=16))
                crowds.setdefault(name, []).append((wall / count, cpu / count))
    show("Each episode, 16 at once", crowds)

    # The difference between a long run and a short one leaves out what the program takes to start.
    evaluate = partial(call, sys.executable, "-m", "drillyard", "eval", folder, "--model", "oracle", "--jobs", 1)
    short, long = [await timed(partial(evaluate, "--num-solutions", count)) for count in (1, 201)]
    (root / "srv/test_empty.py").write_text("def test_nothing(): pass")
    cold = partial(call, "chroot", root, "python3", "-m", "pytest", "-qs", "/srv/test_empty.py")
    through_eval = [((long[0] - short[0]) / 200, (long[1] - short[1]) / 200)]
    show("Through eval", {"drillyard": through_eval, "cold pytest": [await timed(cold) for _ in range(rounds)]})


async def main(args: argparse.Namespace, scratch: Path) -> None:
    image, problem, root = await base_image(), task(), scratch / "root"
    if not root.exists():
        await store_job("pack", layer=image.layers[0], skip=(), stdout=scratch / "root.tar")
        start = File(b"#!/bin/sh\n", 0o755)  # an Apptainer instance needs these
        write_files(root, {".singularity.d/startscript": start, ".singularity.d/actions/start": start})
        await call("tar", "-xpf", scratch / "root.tar", "-C", root)
        (root / "dev/null").touch()
    write_files(scratch / "task", FILES)

    async def ours() -> None:
        assert (await run_episode(problem, Oracle(), runner=await loop_runner())).passed

    contenders: dict[str, Contender] = {"drillyard": ours}
    if args.apptainer:
        os.environ["APPTAINER_CONFIGDIR"] = str(scratch / "apptainer")
        if not (sif := scratch / "root.sif").exists():
            await call(args.apptainer, "build", sif, root)
        contenders["apptainer"] = partial(apptainer, args.apptainer, sif)
        contenders["apptainer, folder"] = partial(apptainer, args.apptainer, root)
    if args.docker:
        contenders["docker"] = partial(docker, await Engine("docker").load(image.layers))
    worker = None
    if args.nitrobox:
        argv = ["unshare", "--mount", args.nitrobox, "-c", NITROBOX, root, scratch / "nitrobox"]
        worker = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE)
        contenders["nitrobox"] = partial(nitrobox, worker)
    try:
        await compare(contenders, args.rounds, scratch / "task", root)
    finally:
        if worker and worker.stdin:
            worker.stdin.close()
            await worker.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apptainer", metavar="PROGRAM")
    parser.add_argument("--docker", action="store_true", help="use the daemon that `docker` reaches")
    parser.add_argument("--nitrobox", metavar="PYTHON", help="a Python that has nitrobox 0.1.0")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="unpack the peers' files here, once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="drillyard-") as folder:
        asyncio.run(main(options, options.keep or Path(folder)))
