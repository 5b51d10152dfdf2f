"""Train a model on tasks with reinforcement learning.

drillyard train tasks --model HuggingFaceTB/SmolLM2-135M-Instruct --steps 20 --out-dir runs/train
"""

from argparse import ArgumentParser, Namespace

from drillyard.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    flags.add_model(parser, "a Hugging Face id or folder")
    flags.add_out_dir(parser, "the run folder; the same command again resumes", required=True)
    flags.setting(parser, "steps", "--steps", type=int, metavar="N", help="a larger number continues a finished run")
    flags.add_seed(parser)
    flags.add_jobs(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    import asyncio

    from drillyard.cli.output import finish
    from drillyard.policies.choose import require_torch
    from drillyard.train.settings import TrainSettings

    settings, tasks = flags.settings_of(TrainSettings, args), flags.tasks_of(args)
    require_torch()
    from drillyard.train.training import train

    report = asyncio.run(train(tasks, settings, args.out_dir))
    return finish(args, report, lambda r: print(f"{r.steps} steps. The model is in {r.model}"))
