"""Prove each task's reward, or say what is wrong with it.

drillyard check examples
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from drillyard.cli import flags

if TYPE_CHECKING:
    from drillyard.evaluate.checking import CheckReport


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    flags.add_jobs(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    import asyncio

    from drillyard.cli.output import finish
    from drillyard.evaluate.checking import CheckSettings, check

    settings = flags.settings_of(CheckSettings, args)
    report = asyncio.run(check(flags.tasks_of(args), settings))
    return finish(args, report, _show) or any(task.status in ("weak", "broken") for task in report.tasks.values())


def _show(report: "CheckReport") -> None:
    from collections import Counter
    from textwrap import indent

    from drillyard.core.text import printable

    for name, verdict in report.tasks.items():
        if verdict.status != "ok":
            print(printable(f"{verdict.status}: {name}: {verdict.reason}\n{indent(verdict.evidence, '    ')}").rstrip())
    counts = Counter(verdict.status for verdict in report.tasks.values())
    print(", ".join(f"{count} {status}" for status, count in counts.most_common()))
