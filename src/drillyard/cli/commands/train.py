"""Train a model on tasks with reinforcement learning.

drillyard train tasks --model HuggingFaceTB/SmolLM2-135M-Instruct --steps 20 --out-dir runs/train
drillyard train tasks --trainer skyrl --preset endless-qwen2.5-7b --gpus 8 --dry-run
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from drillyard.cli import filtering, flags
from drillyard.core.errors import UsageError

if TYPE_CHECKING:
    from drillyard.integrations.engines import DryRun
    from drillyard.train.training import TrainReport


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    flags.add_model(parser, "a Hugging Face id or folder")
    flags.add_out_dir(parser, "the run folder; the same command again resumes")
    trainers = ("local", "skyrl", "areal", "verl")
    parser.add_argument("--trainer", choices=trainers, help="default local, or the preset's")
    parser.add_argument("--dry-run", action="store_true", help="print the resolved configuration and command, and stop")
    flags.setting(parser, "preset", "--preset", metavar="NAME", help="a recipe for an engine; see docs/integrations.md")
    flags.setting(parser, "gpus", "--gpus", type=int, metavar="N", help="for an engine: on each node")
    flags.setting(parser, "inference", "--inference", choices=("vllm", "sglang"), help="for an engine: its server")
    ratio = "for an engine: the share of tasks to train on"
    flags.setting(parser, "train_ratio", "--train-ratio", "--train_ratio", type=float, metavar="R", help=ratio)
    flags.setting(parser, "steps", "--steps", type=int, metavar="N", help="a larger number continues a finished run")
    switch = {"action": "store_true"}
    flags.setting(parser, "algorithm", "--algorithm", choices=("grpo", "ppo"), help="default grpo")
    flags.setting(parser, "per_turn", "--per-turn", **switch, help="a sample and a return for each turn")
    flags.setting(parser, "lora_rank", "--lora-rank", type=int, metavar="R", help="train a LoRA adapter")
    flags.setting(parser, "warm_start.steps", "--warm-start", type=int, metavar="N", help="supervised steps first")
    flags.setting(parser, "warm_start.run", "--warm-start-from", metavar="PATH", help="a run, or rows of `export`")
    flags.setting(parser, "guide", "--guide", **switch, help="where all attempts fail, learn from the reference")
    flags.setting(parser, "curriculum", "--curriculum", **switch, help="favour what teaches; draw fresh tasks")
    flags.setting(parser, "mix", "--mix", action="append", metavar="TASKS", help="more tasks, of any world; may repeat")
    flags.setting(parser, "eval_tasks.path", "--eval-tasks", metavar="TASKS", help="held out, and scored as it trains")
    flags.setting(parser, "eval_tasks.split", "--eval-split", metavar="NAME", help="the held-out split")
    flags.setting(parser, "loggers", "--logger", action="append", choices=("tensorboard", "wandb"), help="may repeat")
    filtering.add_filter(parser)
    parser.add_argument("--weight", action="append", default=[], metavar="SET=W", help="a set's share of the tasks")
    flags.setting(parser, "keep_checkpoints", "--keep-checkpoints", type=int, metavar="N", help="besides the best")
    flags.add_agent(parser)
    flags.add_reward(parser)
    flags.add_seed(parser)
    flags.add_seeds(parser)
    flags.add_jobs(parser)
    flags.add_env_settings(parser)


def run(args: Namespace) -> int:
    from functools import partial

    from drillyard.cli.output import finish, show_seeds
    from drillyard.evaluate.seeds import over_seeds
    from drillyard.policies.choose import require_torch
    from drillyard.train.settings import TrainSettings

    if not (args.out_dir or args.dry_run):
        raise UsageError("Training needs a run folder. Pass --out-dir, or --dry-run to see the configuration.")
    if args.weight:
        vars(args)[":weights"] = {name: weight for name, _, weight in (pair.rpartition("=") for pair in args.weight)}
    if args.trainer != "local" and (args.trainer or ":preset" in args):
        return _on_engine(args)
    settings = flags.settings_of(TrainSettings, args, _held_out_defaults(args))
    tasks = filtering.apply_filter(flags.tasks_of(args), args)
    if args.dry_run:
        from drillyard.integrations.engines import DryRun

        config = settings.model_dump(mode="json")
        return finish(args, DryRun(trainer="local", config=config, validated=True, command=()), _show)
    require_torch()
    from drillyard.train.training import train

    job = over_seeds(partial(train, tasks), settings, args.out_dir)
    return finish(args, job, show_seeds if settings.seeds else _show_trained)


def _show_trained(report: "TrainReport") -> None:
    rates = {"base": report.base_pass_rate, "warm start": report.warm_start_pass_rate, "trained": report.eval_pass_rate}
    if shown := [f"{label} {rate:.1%}" for label, rate in rates.items() if rate is not None]:
        print(f"Held-out pass rate: {', '.join(shown)}")
    print(f"{report.steps} steps. The model is in {report.model}")
    if report.best_step not in (None, report.steps):
        print(f"Step {report.best_step} did best on the held-out tasks. --model {Path(report.model).parent} loads it.")


def _held_out_defaults(args: Namespace) -> dict[str, str]:
    """Unless the settings say otherwise, held-out tasks come from the same place and world as the training tasks."""
    if ":eval_tasks.split" not in args and ":eval_tasks.path" not in args:
        return {}
    same = {
        "eval_tasks.path": ":eval_tasks.path" not in args and flags.only_path(args, "--eval-split"),
        "eval_tasks.env": args.env,
    }
    return {key: str(value) for key, value in same.items() if value}


def _on_engine(args: Namespace) -> int:
    from drillyard.cli.output import finish
    from drillyard.integrations.engine_settings import EngineSettings
    from drillyard.integrations.engines import Launch

    vars(args).update({f":{key}": getattr(args, key) for key in ("trainer", "env") if getattr(args, key)})
    settings = flags.settings_of(EngineSettings, args, _held_out_defaults(args))
    args.env = settings.env
    launch = Launch(filtering.apply_filter(flags.tasks_of(args), args), settings, args.out_dir or Path("runs/train"))
    if args.dry_run:
        return finish(args, launch.dry_run(), _show)
    return finish(args, launch.train(), lambda r: print(f"{r.steps} steps. The model is in {r.model}"))


def _show(dry_run: "DryRun") -> None:
    import json
    import shlex

    print(json.dumps(dry_run.config, indent=2))
    if dry_run.command:
        print(shlex.join(dry_run.command))
