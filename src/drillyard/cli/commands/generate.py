"""Make tasks, each proven by `check` before it is kept.

drillyard generate terminal --num-tasks 100 --out-dir tasks
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from drillyard.cli import flags

if TYPE_CHECKING:
    from drillyard.generate.generation import GenerateReport


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("world", metavar="WORLD", help="as in the example; an unknown name lists the others")
    flags.add_out_dir(parser, "where the tasks go", required=True)
    flags.setting(parser, "num_tasks", "--num-tasks", type=int, metavar="N", help="default 100")
    flags.setting(parser, "families", "--family", action="append", metavar="NAME", help="a name or pattern; may repeat")
    flags.setting(
        parser, "difficulties", "--difficulty", action="append", metavar="NAME", help="only this one; likewise"
    )
    flags.setting(parser, "format", "--format", metavar="NAME", help="an export format; default the world's own")
    flags.setting(parser, "build_sif", "--build-sif", action="store_true", help="add container.sif; needs apptainer")
    flags.setting(parser, "max_attempts", "--max-attempts", type=int, metavar="N", help="give up after this many")
    flags.setting(parser, "from_repo", "--from-repo", metavar="PATH", help="put faults into this code base")
    flags.setting(parser, "test_command", "--test-command", metavar="CMD", help="runs its tests, in a sandbox")
    flags.setting(parser, "setup_command", "--setup-command", metavar="CMD", help="runs when an image is built")
    flags.setting(parser, "model", "--model", metavar="M", help="have this served model write the tasks")
    flags.setting(parser, "base_url", "--base-url", metavar="URL", help="its OpenAI-compatible server")
    flags.setting(parser, "temperature", "--temperature", type=float, metavar="T", help="default 1")
    flags.setting(parser, "reply_tokens", "--max-tokens", type=int, metavar="N", help="in one reply; default 8192")
    flags.setting(parser, "token_budget", "--token-budget", type=int, metavar="N", help="stop after this many tokens")
    flags.setting(parser, "topics", "--topics", metavar="FILE", help="categories, scenarios and difficulties in TOML")
    flags.setting(parser, "avoid", "--avoid", action="append", metavar="TASKS", help="a benchmark not to overlap")
    flags.add_seed(parser)
    flags.add_jobs(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.core.generation import GenerateSettings
    from drillyard.generate.generation import generate

    job = generate(args.world, flags.settings_of(GenerateSettings, args), args.out_dir)
    return finish(args, job, lambda report: _show(report, args))


def _show(report: "GenerateReport", args: Namespace) -> None:
    from drillyard.cli.output import table
    from drillyard.core.text import printable

    if report.stages:
        header = ("stage", "entered", "passed", "replies", "prompt tokens", "completion tokens")
        table(header, ((name, *stage.model_dump().values()) for name, stage in report.stages.items()))
    print(f"{report.generated} tasks in {args.out_dir}; {report.rejected} rejected.")
    if report.stopped and not report.error:
        print(printable(report.stopped))
