"""Offer tasks over HTTP, to any trainer or to drillyard on another machine.

drillyard serve data/agentbench-os --split os-train --port 5000 --eval-split os-eval --eval-port 5001
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from drillyard.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    flags.setting(parser, "port", "--port", type=int, metavar="P", help="default 5000; 0 picks one")
    flags.setting(parser, "host", "--host", metavar="H", help="default 127.0.0.1; any other needs a token")
    parser.add_argument("--token", metavar="T", help="what clients must send; DRILLYARD_TOKEN keeps it out of `ps`")
    parser.add_argument("--eval-tasks", metavar="TASKS", help="also serve these, for evaluation")
    parser.add_argument("--eval-split", metavar="NAME", help="also serve this split or index file, for evaluation")
    flags.setting(parser, "eval_port", "--eval-port", type=int, metavar="P", help="serve them on a port of their own")
    flags.setting(parser, "max_episodes", "--max-episodes", type=int, metavar="N", help="live at once; default 256")
    flags.setting(parser, "idle_timeout_s", "--idle-timeout", type=float, metavar="SECONDS", help="default 300")
    flags.add_reward(parser)
    flags.add_workers(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    import asyncio

    from drillyard.rollout.index import is_index
    from drillyard.rollout.runners.server.wire import token_of
    from drillyard.rollout.task_sets import load_tasks
    from drillyard.serve.server import Addresses, Split, serve
    from drillyard.serve.settings import ServeSettings

    def name(split: str | None) -> str | None:
        return Path(split).stem if split and is_index(split) else split

    def announce(at: Addresses) -> None:
        evaluation = f"\nevaluation: {at.eval_url}" if at.eval_url not in (None, at.url) else ""
        print(at.model_dump_json() if args.json else at.url + evaluation, flush=True)

    settings = flags.settings_of(ServeSettings, args)
    main, evaluation = Split(name(args.split), flags.tasks_of(args)), None
    if args.eval_tasks or args.eval_split:
        tasks = load_tasks(
            args.eval_tasks or flags.only_path(args, "--eval-split"), env=args.env, split=args.eval_split
        )
        evaluation = Split(name(args.eval_split), tasks)
    asyncio.run(serve(main, evaluation, settings, token_of(args.token), announce))
    return 0
