"""The `drillyard` program. Exit 0: the job ran. 1: it could not, or found what it checks for. 2: wrong usage."""

import argparse
import importlib
import os
import pkgutil
import sys
import textwrap
from collections.abc import Sequence
from contextlib import nullcontext

from drillyard.cli import commands
from drillyard.core.errors import DrillyardError, UsageError

COMMANDS = sorted(module.name for module in pkgutil.iter_modules(commands.__path__))


def build_parser() -> argparse.ArgumentParser:
    import drillyard

    parser = argparse.ArgumentParser(prog="drillyard", description=(drillyard.__doc__ or "").partition("\n")[0])
    parser.add_argument("--version", action="version", version=f"drillyard {drillyard.__version__}")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        summary, _, example = (module.__doc__ or "").partition("\n\n")
        command = choices.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"example:\n{textwrap.indent(example, '  ')}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    if "_ARGCOMPLETE" in os.environ:  # a shell is asking for completions
        import argcomplete

        argcomplete.autocomplete(parser)
    args = parser.parse_args(argv)
    from drillyard.cli.output import complain, reserving_stdout, showing_progress

    try:
        with reserving_stdout() if argv is None else nullcontext(), showing_progress():  # None: the process is ours
            return int(args.run(args))
    except DrillyardError as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        complain("Interrupted. The same command resumes a run that has an --out-dir.")
        return 130
    except BrokenPipeError:
        sys.stderr.close()  # the reader has left, as `head` does
        return 1
    except OSError as error:  # a full disk, a folder that cannot be written
        complain(f"{error}. Mend that and run the same command again.")
        return 1
