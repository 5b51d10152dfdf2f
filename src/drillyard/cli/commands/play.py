"""Try a task yourself: see what the agent would see, reply, and get the grade.

drillyard play examples --task revive-service
"""

from argparse import ArgumentParser, Namespace

from drillyard.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    parser.add_argument("--task", metavar="ID", help="which one; default the first")
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    import asyncio
    import json
    import sys

    from drillyard.core.errors import DrillyardError, UsageError, suggest
    from drillyard.core.records import Fault
    from drillyard.core.settings import EnvSettings
    from drillyard.core.text import printable
    from drillyard.play.person import play

    settings, found = flags.settings_of(EnvSettings, args), flags.tasks_of(args)
    tasks, broken = {task.id: task for task in found.tasks}, {task.id: task.reason for task in found.unreadable}
    name = args.task or next(iter(tasks or broken))
    if name in broken:
        raise DrillyardError(broken[name])
    if name not in tasks:
        raise UsageError(f"There is no task {name!r}. {suggest(name, tasks)[:300]}")
    print(f"{printable(name)}: end a line with \\ to go on in the next. Ctrl-D ends the episode.", file=sys.stderr)
    episode = asyncio.run(play(tasks[name], settings, sys.stderr if args.json else sys.stdout))
    if isinstance(outcome := episode.outcome, Fault):
        raise DrillyardError(outcome.error)
    if args.json:
        print(json.dumps({"task": name, "stop": episode.stop, **outcome.model_dump(mode="json")}))
    else:
        print(f"\n{'Passed' if outcome.passed else 'Failed'}, with reward {outcome.reward:g}.")
        print(printable(outcome.evidence))
    return 0
