"""The same tasks on drillyard and on Harbor with Docker: their rewards, and the time of a second episode.

python benchmarks/harbor_peer.py TASKS --harbor PROGRAM [--ours TASKS] [--download URL=FILE] [--stand-ins]

Each side runs the reference solution, which builds the task, and then does nothing, which is the timed episode. Both
have the host's network and keep their images. `--ours` gives drillyard the same tasks in another layout, such as the
Terminal-Bench 1 folders from which `harbor tasks migrate` made TASKS.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path

from sandbox_peers import call

from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings, SandboxSettings
from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.scripted import Oracle, Script
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.sandbox import downloads, network
from drillyard.sandbox.backends.engine import Engine
from drillyard.sandbox.file import File
from drillyard.sandbox.images.build import build_image
from drillyard.worlds.terminal.files import write_files

Result = tuple[float | None, float]
"""The reward, or None if there was none, and the seconds."""
LENT = "/etc/lent"


async def lend_base(name: str, settings: SandboxSettings, scratch: Path) -> None:
    """Gives Docker our stand-in under the base's own name, with this host's certificates and package index."""
    image = await build_image(f"FROM {name}", {}, settings)
    files, env = network.settings_for(LENT)
    lines = [f"FROM {await Engine('docker').load(image.layers)}", f"COPY lent {LENT}", f"WORKDIR {image.workdir}"]
    lines += [f"ENV {key}={json.dumps(value)}" for key, value in {**image.env, **env}.items()]
    context = {f"lent/{Path(path).name}": file for path, file in files.items()}
    write_files(scratch / "base", context | {"Dockerfile": File("\n".join(lines).encode())})
    await call("docker", "build", "--tag", name, scratch / "base")


async def on_harbor(program: str, folder: Path, agent: str, lent: downloads.Lent, scratch: Path) -> Result:
    write_files(scratch / "lent", {Path(path).name: file for path, file in lent.files.items()})
    main = {"network_mode": "host", "build": {"network": "host"}, "volumes": [f"{scratch}/lent:{LENT}-proxy:ro"]}
    (scratch / "compose.yaml").write_text(json.dumps({"services": {"main": main}}))
    jobs = tempfile.mkdtemp(dir=scratch)
    variables = [word for key, value in lent.env.items() for word in ("--ve", f"{key}={value}")]
    options = ["--no-delete", "--extra-docker-compose", scratch / "compose.yaml", "--yes", "--quiet", *variables]
    await call(program, "run", "-p", folder, "-a", agent, "-o", jobs, *options)
    [result] = (json.loads(path.read_text()) for path in Path(jobs).glob("*/*/result.json"))
    start, end = (datetime.fromisoformat(result[key]) for key in ("started_at", "finished_at"))
    if error := result["exception_info"]:
        print(f"  Harbor: {error['exception_type']}: {error['exception_message'][-300:]}")
    return ((result["verifier_result"] or {}).get("rewards") or {}).get("reward"), (end - start).total_seconds()


async def on_drillyard(task: Task, policy: Script, settings: SandboxSettings) -> Result:
    start = time.perf_counter()
    episode = await run_episode(task, policy, settings=EnvSettings(sandbox=settings), runner=await loop_runner())
    return episode.grade and episode.grade.reward, time.perf_counter() - start


async def main(args: argparse.Namespace, scratch: Path) -> None:
    os.environ |= {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    files = {url: os.path.abspath(path) for url, _, path in (pair.rpartition("=") for pair in args.download)}
    settings = SandboxSettings(base_image="builtin" if args.stand_ins else None, downloads=files, network=True)
    folders = sorted(path for path in args.tasks.iterdir() if (path / "task.toml").exists())
    recipes = "\n".join(path.read_text() for folder in folders for path in folder.glob("environment/Dockerfile"))
    for name in set(re.findall(r"(?m)^FROM\s+(?:--\S+\s+)?(\S+[:/]\S+)", recipes)) if args.stand_ins else ():
        await lend_base(name, settings, scratch)
    same, ratios = 0, []
    async with downloads.serving(settings, folder=f"{LENT}-proxy") as lent:
        for folder in folders:
            [task] = load_tasks((args.ours or args.tasks) / folder.name).tasks
            ours = [await on_drillyard(task, policy, settings) for policy in (Oracle(), Script())]
            theirs = [await on_harbor(args.harbor, folder, agent, lent, scratch) for agent in ("oracle", "nop")]
            rewards = [[reward for reward, _ in side] for side in (ours, theirs)]
            same += rewards[0] == rewards[1] and None not in rewards[0]
            ratios.append(theirs[1][1] / ours[1][1])
            times = f"{ours[1][1]:.2f} s against {theirs[1][1]:.1f} s"
            print(f"{task.id}: rewards {rewards[0]} and {rewards[1]}; {times}, {ratios[-1]:.1f}x", flush=True)
    print(f"The same rewards on {same} of {len(folders)} tasks")
    print(f"A second episode: median {statistics.median(ratios):.1f}x, from {min(ratios):.1f}x to {max(ratios):.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="a folder of Harbor tasks that each have one container")
    parser.add_argument("--harbor", metavar="PROGRAM", required=True)
    parser.add_argument("--ours", type=Path, metavar="TASKS")
    parser.add_argument("--download", action="append", default=[], metavar="URL=FILE")
    parser.add_argument("--stand-ins", action="store_true", help="both sides use the stand-ins of --base-image builtin")
    with tempfile.TemporaryDirectory(prefix="drillyard-") as top:
        asyncio.run(main(parser.parse_args(), Path(top)))
