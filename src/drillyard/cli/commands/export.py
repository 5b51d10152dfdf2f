"""Write tasks for other tools, split into training and validation.

drillyard export tasks --format parquet --out-dir data --train-ratio 0.9
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from drillyard.cli import filtering, flags

if TYPE_CHECKING:
    from drillyard.export.exporting import ExportReport


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser, eval_count="put N tasks into validation, in place of a ratio")
    flags.setting(parser, "format", "--format", metavar="NAME", help="parquet, index or the world's, such as harbor")
    flags.add_out_dir(parser, "where the files go", required=True)
    flags.setting(parser, "train_ratio", "--train-ratio", "--train_ratio", type=float, metavar="R", help="default 0.9")
    flags.setting(parser, "hold_out", "--hold-out", action="append", metavar="FAMILY", help="for validation only")
    parser.add_argument("--validation-tasks", type=Path, metavar="TASKS", help="validate on these tasks")
    parser.add_argument("--validation-split", metavar="NAME", help="validate on this split")
    flags.setting(parser, "drop_duplicates", "--drop-duplicates", action="store_true", help="if the splits overlap")
    flags.setting(parser, "build_sif", "--build-sif", action="store_true", help="add container.sif; needs apptainer")
    filtering.add_filter(parser)
    flags.add_reward(parser)
    flags.add_seed(parser)
    flags.add_jobs(parser, ray=False)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.export.exporting import ExportSettings, export
    from drillyard.rollout.task_sets import load_tasks

    if args.eval_count is not None:
        vars(args)[":validation_count"], args.eval_count = args.eval_count, None
    settings = flags.settings_of(ExportSettings, args)
    tasks, validation = filtering.apply_filter(flags.tasks_of(args), args), None
    if args.validation_tasks or args.validation_split:
        validation = load_tasks(
            args.validation_tasks or flags.only_path(args, "--validation-split"),
            env=args.env,
            split=args.validation_split,
        )
    job = export(tasks, settings, args.out_dir, validation=validation, run=args.filter_run)
    return finish(args, job, _show)


def _show(report: "ExportReport") -> None:
    from drillyard.core.text import printable

    for name, reason in report.skipped.items():
        print(printable(f"skipped: {name}: {reason}"))
    print(f"{report.exported} tasks: {report.train} train, {report.validation} validation")
