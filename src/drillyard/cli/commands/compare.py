"""Pair two evaluations by task: the difference, its interval, and the tasks gained and lost.

drillyard compare runs/before runs/after
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from drillyard.evaluate.comparing import Comparison

_SHOWN = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="RUN_A", help="a run of `eval`, a folder of seeds, or RUN:STEP of `train`")
    parser.add_argument("b", metavar="RUN_B", help="the same; the difference is B minus A")
    parser.add_argument("--task", metavar="ID", help="also show an episode of this task from each, side by side")
    parser.add_argument("--out", type=Path, metavar="FILE", help="also write the comparison as one HTML page")


def run(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.evaluate.comparing import compare
    from drillyard.evaluate.results import read_side

    comparison = compare(read_side(args.a), read_side(args.b))
    if args.out or args.task:
        from drillyard.view.study import Study

        study, sides = Study.of_sides(args.a, args.b)
    if args.out:
        from drillyard.view.report import write_comparison

        write_comparison(study, sides, args.out)
    columns = None
    if args.task:
        from drillyard.view.pairs import side_by_side

        study.read_all()
        columns = side_by_side(study, sides, args.task)
    finish(args, comparison, _show)
    if columns and not args.json:
        from rich.console import Console

        Console(highlight=False).print(columns)
    return 0


def _show(comparison: "Comparison") -> None:
    from drillyard.cli.output import table
    from drillyard.core.text import printable

    for label, groups in comparison.by.items():
        if len(groups) > 1:
            rows = (
                (name, g.tasks, f"{g.a:.1%}", f"{g.b:.1%}", f"{100 * g.difference:+.1f}", g.gained, g.lost)
                for name, g in groups.items()
            )
            table((label, "tasks", "A", "B", "points", "gained", "lost"), rows)
            print()
    for title, names in (("gained", comparison.gained), ("lost", comparison.lost)):
        if names:
            table((title, "A", "B"), ((name, *(f"{r:.0%}" for r in comparison.rates[name])) for name in names[:_SHOWN]))
            print(f"and {len(names) - _SHOWN:,} more; --json lists all\n" if len(names) > _SHOWN else "")
    if comparison.settings:
        table(
            ("setting", "A", "B"), ((key, *(f"{v!s:.60}" for v in pair)) for key, pair in comparison.settings.items())
        )
        print()
    for warning in comparison.warnings:
        print(printable(f"warning: {warning}"))
    for letter, side in (("A", comparison.a), ("B", comparison.b)):
        spread = f" (mean of {len(side.seeds)} seeds, standard deviation {side.deviation or 0:.1%})" * bool(side.seeds)
        print(printable(f"{letter}: {side.pass_rate:.1%}{spread}  {side.name}"))
    low, high = (100 * end for end in comparison.interval)
    print(
        f"B minus A over {comparison.tasks:,} tasks: {100 * comparison.difference:+.1f} points "
        f"(95% interval {low:+.1f} to {high:+.1f}); "
        f"{len(comparison.gained):,} gained, {len(comparison.lost):,} lost. {comparison.conclusion}."
    )
