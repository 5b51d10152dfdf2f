"""Start Android emulators and keep them running, or write AndroidWorld's tasks for them.

drillyard emulators start --avd AndroidWorldAvd --count 8 --android-world ~/android_world/.venv/bin/python
drillyard emulators tasks --android-world ~/android_world/.venv/bin/python --out-dir tasks
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from drillyard.cli import flags
from drillyard.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("verb", choices=("start", "tasks"), help="`start` runs until it is interrupted")
    flags.setting(parser, "android_world", "--android-world", metavar="PYTHON", help="the Python that has it")
    flags.add_out_dir(parser, "where the tasks go, or the emulators' logs (default runs/emulators)")
    flags.setting(parser, "avd", "--avd", metavar="NAME", help="the virtual device that every emulator starts from")
    flags.setting(parser, "count", "--count", type=int, metavar="N", help="how many emulators; default 1")
    flags.setting(parser, "setup", "--setup", action="store_true", help="install android_world's apps in the AVD")
    flags.setting(parser, "emulator", "--emulator", metavar="PATH", help="default: on PATH or under ANDROID_HOME")
    flags.setting(parser, "adb", "--adb", metavar="PATH", help="likewise")
    flags.setting(parser, "per_type", "--per-type", type=int, metavar="N", help="tasks of each type; default 5")
    flags.add_seed(parser)
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings in TOML; flags override them")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as http_port=9000")


def run(args: Namespace) -> int:
    return _start(args) if args.verb == "start" else _write_tasks(args)


def _start(args: Namespace) -> int:
    import asyncio
    import json
    import signal
    import sys
    from contextlib import suppress

    from drillyard.cli.output import finish
    from drillyard.worlds.android.emulators import EmulatorReport, EmulatorSettings, keep_running

    def ready(report: EmulatorReport) -> None:
        finish(args, report, lambda r: print(f"Ready. Pass --set 'options.android.shards={json.dumps(r.shards)}'"))
        sys.stdout.flush()

    async def until_stopped(settings: EmulatorSettings) -> None:
        keeping = asyncio.create_task(keep_running(settings, args.out_dir or Path("runs/emulators"), ready))
        if sys.platform != "win32":
            for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(stop, lambda: keeping.cancelling() or keeping.cancel())
        with suppress(asyncio.CancelledError):
            await keeping

    asyncio.run(until_stopped(flags.settings_of(EmulatorSettings, args)))
    return 0


def _write_tasks(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.worlds.android.suite import SuiteSettings, write_suite

    if not args.out_dir:
        raise UsageError("Say where the tasks go with --out-dir.")
    job = write_suite(flags.settings_of(SuiteSettings, args), args.out_dir)
    return finish(args, job, lambda r: print(f"{r.tasks} tasks of {r.types} types in {args.out_dir}."))
