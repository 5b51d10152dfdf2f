"""Prove each task's reward, or say what is wrong with it.

drillyard check examples
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from drillyard.cli import flags
from drillyard.core.errors import UsageError

if TYPE_CHECKING:
    from drillyard.evaluate.checking import CheckReport

_SHOWN_LINES = 25


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    flags.setting(parser, "repeats", "--repeats", type=int, metavar="N", help="runs that must agree; default 3")
    parser.add_argument("--adopt", type=Path, metavar="RUN", help="give unproven tasks a solution from this `eval`")
    parser.add_argument("--usable", type=Path, metavar="FILE", help="list the usable tasks there, for --split FILE")
    flags.add_model(parser, "a model that is shown the tests, and hunts for cheats")
    flags.setting(parser, "hunts", "--hunts", type=int, metavar="N", help="its attempts at each task; default 2")
    flags.add_out_dir(parser, "keeps each probe's commands and verdict, for `view`")
    flags.add_jobs(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    import asyncio

    from drillyard.cli.output import finish
    from drillyard.core.progress import log
    from drillyard.evaluate.checking import check, write_usable
    from drillyard.evaluate.hunting import HuntSettings
    from drillyard.rollout.index import is_index

    if args.usable and (args.usable.is_dir() or not is_index(args.usable.name)):
        raise UsageError(f"--usable takes the name of a file to write, such as usable.jsonl, not {args.usable}.")
    settings = flags.settings_of(HuntSettings, args)
    tasks = flags.tasks_of(args)
    if args.adopt:
        from drillyard.evaluate.adopting import check_and_adopt

        source = Path(flags.only_path(args, "--adopt"))
        report = asyncio.run(check_and_adopt(tasks, source, args.adopt, settings, args.out_dir))
    else:
        report = asyncio.run(check(tasks, settings, args.out_dir))
    if args.usable:
        log.info("%d usable tasks. Select them with --split %s", write_usable(report, args.usable), args.usable)
    return finish(args, report, _show) or any(task.status in ("weak", "broken") for task in report.tasks.values())


def _show(report: "CheckReport") -> None:
    from collections import Counter
    from textwrap import indent

    from drillyard.cli.output import show_notes, table
    from drillyard.core.text import printable

    for name, verdict in report.tasks.items():
        if verdict.status != "ok":
            evidence = verdict.evidence
            if verdict.status == "weak" and len(lines := evidence.splitlines()) > _SHOWN_LINES:
                evidence = "\n".join(["[...] --json and --out-dir have all of it", *lines[-_SHOWN_LINES:]])
            print(printable(f"{verdict.status}: {name}: {verdict.reason}\n{indent(evidence, '    ')}").rstrip())
    show_notes(report.notes)
    if report.causes:
        first = {verdict.cause: name for name, verdict in reversed(list(report.tasks.items()))}
        table(("cause", "tasks", "such as"), ((cause, count, first[cause]) for cause, count in report.causes.items()))
    if report.adopted:
        print(f"{len(report.adopted)} tasks adopted an episode as their reference solution")
    if best := report.constant_answer:
        print(f"The best constant answer, {best.answer[:80]!r}, passes {best.passed} tasks ({best.pass_rate:.1%})")
    counts = Counter(verdict.status for verdict in report.tasks.values())
    print(", ".join(f"{count} {status}" for status, count in counts.most_common()))
