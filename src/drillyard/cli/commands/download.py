"""Fetch a public data set from its publisher.

drillyard download vimgolf --out-dir data
"""

from argparse import ArgumentParser, Namespace
from typing import NamedTuple

from drillyard.cli import flags


class DataSet(NamedTuple):
    env: str
    urls: tuple[str, ...]
    """Zip archives with the same content, tried in order."""
    only: str = ""
    """Unpack just the files whose path contains this."""


_AGENTBENCH = "https://github.com/THUDM/AgentBench/archive/refs/heads"
DATA_SETS = {
    "vimgolf": DataSet(
        env="vimgolf-single-turn",
        urls=(
            "https://huggingface.co/datasets/James4Ever0/vimgolf_challenges_and_solutions/resolve/main/challenges.zip",
            "https://github.com/James4Ever0/vimgolf-gym/releases/download/dataset-release/challenges.zip",
        ),
        only=".json",
    ),
    "agentbench-os": DataSet("agentbench-os", (f"{_AGENTBENCH}/main.zip",), "data/os_interaction/"),
    "agentbench-os-v0.2": DataSet("agentbench-os", (f"{_AGENTBENCH}/v0.2.zip",), "data/os_interaction/"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=DATA_SETS, metavar="NAME", help=" or ".join(DATA_SETS))
    flags.add_out_dir(parser, "the data set goes into DIR/NAME, unless it is there already", required=True)
    parser.add_argument("--url", metavar="URL", help="a mirror of the publisher's archive")


def run(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.core.download import fetch_and_unpack
    from drillyard.core.records import Frozen
    from drillyard.rollout.task_sets import load_tasks

    class Report(Frozen):
        path: str
        downloaded: bool
        tasks: int

    data_set, folder = DATA_SETS[args.name], args.out_dir / args.name
    downloaded = fetch_and_unpack([args.url] if args.url else data_set.urls, folder, only=data_set.only)
    report = Report(path=str(folder), downloaded=downloaded, tasks=len(load_tasks(folder, env=data_set.env).tasks))
    when = "now" if downloaded else "already"
    return finish(args, report, lambda r: print(f"{r.tasks} tasks are {when} in {r.path}."))
