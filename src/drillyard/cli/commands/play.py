"""Try a task yourself: see what the agent would see, reply, and get the grade.

drillyard play examples --task revive-service
"""

from argparse import ArgumentParser, Namespace

from drillyard.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    import asyncio
    import json
    import sys

    from drillyard.core.errors import DrillyardError
    from drillyard.core.records import Fault
    from drillyard.core.settings import EnvSettings
    from drillyard.core.text import printable
    from drillyard.play.person import play

    settings, found = flags.settings_of(EnvSettings, args), flags.tasks_of(args)
    task = found.readable()[0]
    print(f"{printable(task.id)}: end a line with \\ to go on in the next. Ctrl-D ends the episode.", file=sys.stderr)
    episode = asyncio.run(play(task, settings, sys.stderr if args.json else sys.stdout))
    if isinstance(outcome := episode.outcome, Fault):
        raise DrillyardError(outcome.error)
    if args.json:
        print(json.dumps({"task": task.id, "stop": episode.stop, **outcome.model_dump(mode="json")}))
    else:
        print(f"\n{'Passed' if outcome.passed else 'Failed'}, with reward {outcome.reward:g}.")
        print(printable(outcome.evidence))
    return 0
