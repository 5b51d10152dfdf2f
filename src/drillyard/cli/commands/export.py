"""Write tasks for other tools, or a run's passing episodes for supervised training.

drillyard export tasks --format parquet --out-dir data --train-ratio 0.9
drillyard export runs/teacher --format sft --out-dir data
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from drillyard.cli import filtering, flags
from drillyard.core.errors import UsageError

if TYPE_CHECKING:
    from drillyard.export.exporting import ExportReport
    from drillyard.export.sft import SftReport


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser, eval_count="put N tasks into validation, in place of a ratio")
    flags.setting(parser, "format", "--format", metavar="NAME", help="parquet, index, sft, harbor or endless")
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

    if getattr(args, ":format", None) == "sft":
        return _export_run(args)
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


def _export_run(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.export.sft import export_sft

    add_arguments(plain := ArgumentParser())
    defaults = vars(plain.parse_args(["--out-dir", "."]))
    others = {key for key, value in vars(args).items() if key[0] == ":" or value != defaults.get(key, value)}
    if others - {":format", "paths", "tasks_dir", "out_dir"}:
        raise UsageError("--format sft takes only a run and --out-dir. Leave the other flags out.")
    report = export_sft(Path(flags.only_path(args, "--format sft")), args.out_dir)
    return finish(args, report, _show_episodes)


def _show_episodes(report: "SftReport") -> None:
    for reason, count in report.skipped.items():
        print(f"skipped: {count} episodes: {reason}")
    print(f"{report.exported} episodes: {report.rows} rows in {report.file}")


def _show(report: "ExportReport") -> None:
    from drillyard.core.text import printable

    for name, reason in report.skipped.items():
        print(printable(f"skipped: {name}: {reason}"))
    print(f"{report.exported} tasks: {report.train} train, {report.validation} validation")
