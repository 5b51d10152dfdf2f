"""Generate tasks, train a small model on them, and show that it learned.

drillyard quickstart --out-dir runs/quickstart
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from drillyard.cli import flags

if TYPE_CHECKING:
    from drillyard.quickstart import QuickstartReport


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_out_dir(parser, "default runs/quickstart", default=Path("runs/quickstart"))
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default 0")
    parser.add_argument("--shuffle-rewards", action="store_true", help="a control, in which nothing should be learned")


def run(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.policies.choose import require_torch

    require_torch()
    from drillyard.quickstart import quickstart

    return finish(args, quickstart(args.out_dir, seed=args.seed, shuffle_rewards=args.shuffle_rewards), _show)


def _show(report: "QuickstartReport") -> None:
    from drillyard.cli.output import table

    rates = {**report.families, f"all {report.held_out_tasks} held-out tasks": (report.before, report.after)}
    table(("family", "before", "after"), ((name, f"{old:.0%}", f"{new:.0%}") for name, (old, new) in rates.items()))
    print(f"\nThe trained model is in {report.model}")
