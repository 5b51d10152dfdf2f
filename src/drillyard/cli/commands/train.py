"""Train a model on tasks with reinforcement learning.

drillyard train tasks --model HuggingFaceTB/SmolLM2-135M-Instruct --steps 20 --out-dir runs/train
"""

from argparse import ArgumentParser, Namespace

from drillyard.cli import filtering, flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    flags.add_model(parser, "a Hugging Face id or folder")
    flags.add_out_dir(parser, "the run folder; the same command again resumes", required=True)
    flags.setting(parser, "steps", "--steps", type=int, metavar="N", help="a larger number continues a finished run")
    switch = {"action": "store_true"}
    flags.setting(parser, "algorithm", "--algorithm", choices=("grpo", "ppo"), help="default grpo")
    flags.setting(parser, "per_turn", "--per-turn", **switch, help="a sample and a return for each turn")
    flags.setting(parser, "lora_rank", "--lora-rank", type=int, metavar="R", help="train a LoRA adapter")
    flags.setting(parser, "warm_start.steps", "--warm-start", type=int, metavar="N", help="supervised steps first")
    flags.setting(parser, "guide", "--guide", **switch, help="where all attempts fail, learn from the reference")
    flags.setting(parser, "curriculum", "--curriculum", **switch, help="favour what teaches; draw fresh tasks")
    flags.setting(parser, "mix", "--mix", action="append", metavar="TASKS", help="more tasks, of any world; may repeat")
    flags.setting(parser, "eval_tasks.path", "--eval-tasks", metavar="TASKS", help="held out, and scored as it trains")
    flags.setting(parser, "eval_tasks.split", "--eval-split", metavar="NAME", help="the held-out split")
    flags.setting(parser, "loggers", "--logger", action="append", choices=("tensorboard", "wandb"), help="may repeat")
    filtering.add_filter(parser)
    flags.add_seed(parser)
    flags.add_jobs(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    import asyncio

    from drillyard.cli.output import finish
    from drillyard.policies.choose import require_torch
    from drillyard.train.settings import TrainSettings

    given = vars(args)
    if ":eval_tasks.split" in given and (args.tasks or args.tasks_dir):
        given.setdefault(":eval_tasks.path", str(args.tasks or args.tasks_dir))
    if ":eval_tasks.path" in given and args.env:
        given[":eval_tasks.env"] = args.env
    settings, tasks = flags.settings_of(TrainSettings, args), filtering.apply_filter(flags.tasks_of(args), args)
    require_torch()
    from drillyard.train.training import train

    report = asyncio.run(train(tasks, settings, args.out_dir))
    return finish(args, report, lambda r: print(f"{r.steps} steps. The model is in {r.model}"))
