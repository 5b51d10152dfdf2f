"""The flags that choose tasks by their pass rate in an earlier run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from drillyard.core.errors import UsageError

if TYPE_CHECKING:
    from drillyard.rollout.task_sets import TaskSet


def add_filter(parser: ArgumentParser) -> None:
    parser.add_argument("--filter-run", type=Path, metavar="RUN", help="keep the tasks that this `eval` solved")
    parser.add_argument("--min-pass-rate", type=float, metavar="R", help="in that run, 0 to 1; default: above 0")
    parser.add_argument("--max-pass-rate", type=float, metavar="R", help="in that run; default 1")


def apply_filter(tasks: "TaskSet", args: Namespace) -> "TaskSet":
    from drillyard.evaluate.filtering import filter_by_pass_rate

    if args.filter_run:
        return filter_by_pass_rate(tasks, args.filter_run, low=args.min_pass_rate, high=args.max_pass_rate)
    if args.min_pass_rate is not None or args.max_pass_rate is not None:
        raise UsageError("A pass rate needs a run to come from. Pass --filter-run with the --out-dir of an `eval`.")
    return tasks
