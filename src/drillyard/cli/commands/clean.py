"""Show the image cache's size, remove what interrupted builds left behind, and prune.

drillyard clean --unused-days 30
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--layers", action="store_true", help="also remove task layers; they are rebuilt when needed")
    parser.add_argument("--all", action="store_true", help="also remove base images")
    parser.add_argument("--unused-days", type=float, metavar="N", help="remove layers that no run has used for N days")
    parser.add_argument("--sandbox", default="bubblewrap", metavar="NAME", help="prune docker's or podman's copies too")


def run(args: Namespace) -> int:
    import asyncio

    from drillyard.cli.output import finish
    from drillyard.upkeep.clean import clean

    layers = args.layers or args.all or args.unused_days is not None
    report = asyncio.run(clean(layers=layers, bases=args.all, unused_days=args.unused_days or 0, sandbox=args.sandbox))
    summary = f"Freed {report.freed_mb} MB. {report.cache} holds {report.layers} layers in {report.size_mb} MB."
    return finish(args, report, lambda _: print(summary))
