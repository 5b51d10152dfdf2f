"""Replay a run's actions on its tasks as they now are, with no model, and grade them again.

drillyard regrade runs/first --out-dir runs/regraded
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from drillyard.cli import flags

if TYPE_CHECKING:
    from drillyard.evaluate.regrading import RegradeReport

_SHOWN = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN", help="the --out-dir of an `eval` or a `train`")
    parser.add_argument("--tasks", action="append", metavar="TASKS", help="where the tasks are now, if they have moved")
    flags.add_out_dir(parser, "the new run", required=True)
    flags.add_reward(parser)
    flags.add_jobs(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.evaluate.evaluation import EvalSettings
    from drillyard.evaluate.regrading import regrade, stored_settings, stored_tasks

    settings = flags.settings_of(EvalSettings, args, stored_settings(args.source))
    tasks = stored_tasks(args.source, args.tasks or ())
    return finish(args, regrade(args.source, tasks, settings, args.out_dir), _show)


def _show(report: "RegradeReport") -> None:
    from drillyard.cli.commands.eval import show_report
    from drillyard.cli.output import table

    if report.changed:
        rows = ((c.slot.task, c.slot.attempt, *(f"{reward:g}" for reward in c.reward)) for c in report.changed[:_SHOWN])
        table(("changed", "attempt", "before", "after"), rows)
    if report.diverged:
        table(
            ("diverged", "attempt", "at turn"),
            ((d.slot.task, d.slot.attempt, d.turn) for d in report.diverged[:_SHOWN]),
        )
    print(f"{len(report.changed)} episodes changed, and {len(report.diverged)} diverged from their record")
    show_report(report)
