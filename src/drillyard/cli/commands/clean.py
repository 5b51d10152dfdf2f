"""Remove what interrupted builds left behind, and prune the image cache.

drillyard clean --layers
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--layers", action="store_true", help="also remove task layers; they are rebuilt when needed")
    parser.add_argument("--all", action="store_true", help="also remove base images")


def run(args: Namespace) -> int:
    import asyncio

    from drillyard.cli.output import finish
    from drillyard.upkeep.clean import clean

    report = asyncio.run(clean(layers=args.layers or args.all, bases=args.all))
    summary = f"Freed {report.freed_mb} MB. {report.cache} holds {report.layers} layers in {report.size_mb} MB."
    return finish(args, report, lambda _: print(summary))
