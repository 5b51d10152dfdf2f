"""Make tasks, each proven by `check` before it is kept.

drillyard generate terminal --num-tasks 100 --out-dir tasks
"""

from argparse import ArgumentParser, Namespace

from drillyard.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("world", metavar="WORLD", help="terminal, vimgolf or phone")
    flags.add_out_dir(parser, "where the tasks go", required=True)
    flags.setting(parser, "num_tasks", "--num-tasks", type=int, metavar="N", help="default 100")
    flags.setting(parser, "families", "--family", action="append", metavar="NAME", help="only this one; may repeat")
    flags.setting(parser, "difficulties", "--difficulty", action="append", metavar="NAME", help="likewise")
    flags.add_seed(parser)
    flags.add_jobs(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    import asyncio

    from drillyard.cli.output import finish
    from drillyard.generate.generation import generate
    from drillyard.generate.maker import GenerateSettings

    report = asyncio.run(generate(args.world, flags.settings_of(GenerateSettings, args), args.out_dir))
    return finish(args, report, lambda r: print(f"{r.generated} tasks in {args.out_dir}; {r.rejected} rejected."))
