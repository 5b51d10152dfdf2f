"""Say what works on this machine, and how to mend what does not.

drillyard doctor
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from drillyard.upkeep.doctor import Diagnosis


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--build", action="store_true", help="build the base image now if it is missing")
    parser.add_argument("--sandbox", default="bubblewrap", metavar="NAME", help="the back end to try")


def run(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.upkeep.doctor import diagnose

    return finish(args, diagnose(build=args.build, sandbox=args.sandbox), _show)


def _show(report: "Diagnosis") -> None:
    from drillyard.cli.output import table

    table(("", "check", "detail"), ((found.status, name, found.detail) for name, found in report.checks.items()))
