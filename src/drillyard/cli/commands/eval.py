"""Run a model on tasks and report pass@k.

drillyard eval examples --model oracle --num-solutions 4 --out-dir runs/first
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from drillyard.cli import flags
from drillyard.core.errors import UsageError

if TYPE_CHECKING:
    from drillyard.evaluate.report import Report


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasks(parser)
    flags.add_model(parser, "a Hugging Face id or folder, a run of `train`, a served model, `oracle` or `nop`")
    flags.setting(parser, "num_solutions", "--num-solutions", type=int, metavar="K", help="attempts a task; default 1")
    flags.add_out_dir(parser, "keeps every episode; the same command again resumes")
    flags.setting(parser, "token_budget", "--token-budget", type=int, metavar="N", help="start no episode beyond it")
    flags.add_agent(parser)
    flags.add_reward(parser)
    flags.add_seed(parser)
    flags.add_seeds(parser)
    flags.add_jobs(parser)
    flags.add_env_settings(parser)
    parser.add_argument("--harbor", metavar="DATASET", help="run under Harbor: a folder, or as in terminal-bench@2.0")
    flags.setting(parser, "harbor.env", "--harbor-env", metavar="NAME", help="such as docker; default our sandbox")


def run(args: Namespace) -> int:
    from functools import partial

    from drillyard.cli.output import finish, show_seeds
    from drillyard.evaluate.evaluation import EvalSettings, evaluate
    from drillyard.evaluate.seeds import over_seeds

    if args.harbor is not None:
        return finish(args, _on_harbor(args), show_report)
    if hasattr(args, ":harbor.env"):
        raise UsageError("--harbor-env needs --harbor DATASET.")
    settings = flags.settings_of(EvalSettings, args)
    job = over_seeds(partial(evaluate, flags.tasks_of(args)), settings, args.out_dir)
    return finish(args, job, show_seeds if settings.seeds else show_report)


async def _on_harbor(args: Namespace) -> "Report":
    from drillyard.integrations.harbor.evaluation import HarborEvalSettings, evaluate_on_harbor

    if args.paths or args.tasks_dir or args.env or args.task or args.label or ":seeds" in args or not args.harbor:
        raise UsageError("Name the tasks once, after --harbor, without TASKS, --env, --task, --label or --seeds.")
    if args.eval_count is not None and args.eval_count < 1:
        raise UsageError("--eval-count must be at least 1.")
    settings = flags.settings_of(HarborEvalSettings, args)
    return await evaluate_on_harbor(args.harbor, settings, args.out_dir, split=args.split, count=args.eval_count)


def show_report(report: "Report") -> None:
    from drillyard.cli.output import show_notes, table
    from drillyard.core.text import printable

    for label, rates in report.by.items():
        if len(rates) > 1:
            table((label, "tasks", "pass@1"), ((name, r.tasks, f"{r.pass_rate:.1%}") for name, r in rates.items()))
            print()
    if shares := [(kind.replace("_", " "), f"{share:.0%}") for kind, share in report.failures.items() if share]:
        table(("failure", "share of failed episodes"), shares)
        print()
    if faulty := [(name, task.faults, task.error[:200]) for name, task in report.tasks.items() if task.error]:
        table(("task", "faults", "cause"), faulty[:20])
        print()
    show_notes(report.notes)
    print(f"{report.episodes} episodes: {report.passed} passed, {report.faults} faults")
    if report.suspicious:
        signs = ", ".join(f"{sign.replace('_', ' ')} {count}" for sign, count in report.suspicions.items())
        print(printable(f"{report.suspicious} suspicious episodes, {report.suspicious_passed} of them passed: {signs}"))
    if report.prompt_tokens or report.completion_tokens:
        print(f"tokens: {report.prompt_tokens:,} in prompts, {report.completion_tokens:,} in replies")
    if report.rewards and report.mean_reward is not None:
        parts = "".join(f", {name} {value:.4g}" for name, value in report.rewards.items())
        print(printable(f"mean reward: {report.mean_reward:.4g}{parts}"))
    for name, mean in report.measures.items():
        print(printable(f"mean {name.replace('_', ' ')}: {mean:.4g}"))
    for k, rate in report.pass_at_k.items():
        low, high = report.intervals[k]
        print(f"pass@{k}: {rate:.1%} (95% interval {low:.1%} to {high:.1%})")
