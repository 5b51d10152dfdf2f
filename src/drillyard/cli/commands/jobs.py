"""Queue runs on a Ray cluster, and follow them.

drillyard jobs submit --gpus 1 --runs-dir /data/runs -- train tasks --model Qwen/Qwen3-1.7B
"""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from drillyard.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    submit = actions.add_parser("submit", help="queue a command; it starts when a node has the GPUs and CPUs free")
    submit.add_argument("--gpus", type=float, default=0, metavar="N", help="default 0")
    submit.add_argument("--cpus", type=float, default=0, metavar="N", help="default 0")
    submit.add_argument("--runs-dir", default="~/drillyard-runs", metavar="DIR", help="on the node; holds DIR/<job>")
    submit.add_argument("--upload", type=Path, metavar="DIR", help="sent along, to be the job's working folder")
    submit.add_argument("words", nargs="+", metavar="COMMAND", help="after --: a drillyard command, less --out-dir")
    listing = actions.add_parser("list", help="every job of drillyard's, with its state and run folder")
    logs = actions.add_parser("logs", help="what a job has printed so far")
    cancel = actions.add_parser("cancel", help="stop a job, or take it out of the queue")
    for action in (logs, cancel):
        action.add_argument("job", metavar="JOB")
    for action in (submit, listing, logs, cancel):
        action.add_argument("--ray", default="http://127.0.0.1:8265", metavar="URL", help="the cluster's dashboard")
        action.add_argument("--json", action="store_true", default=SUPPRESS, help="print the result as one JSON object")


def run(args: Namespace) -> int:
    import json

    from drillyard.cli.main import build_parser
    from drillyard.cli.output import table
    from drillyard.core.text import printable
    from drillyard.integrations.ray_jobs import RUNNABLE, Jobs

    if args.action == "submit":
        if args.words[0] not in RUNNABLE:
            raise UsageError(f"A job runs one of {', '.join(RUNNABLE)}, not {args.words[0]!r}.")
        # Mistakes show now, and not after a night in the queue.
        if build_parser().parse_args([args.words[0], "--out-dir", "-", *args.words[1:]]).out_dir != Path("-"):
            raise UsageError("Each job gets a run folder of its own. Pass --runs-dir in place of --out-dir.")
    with Jobs(args.ray) as jobs:
        if args.action == "logs":
            text = jobs.logs(args.job)
            print(json.dumps({"logs": text}) if args.json else printable(text))
            return 0
        if args.action == "submit":
            args.job = jobs.submit(args.words, args.runs_dir, gpus=args.gpus, cpus=args.cpus, upload=args.upload)
        elif args.action == "cancel":
            jobs.cancel(args.job)
        found = [job for job in jobs.all() if args.action == "list" or job["job"] == args.job]
    if args.json:
        print(json.dumps({"jobs": found} if args.action == "list" else found[0]))
    else:
        table(columns := ("job", "state", "gpus", "run", "command"), ([job[key] for key in columns] for job in found))
    return 0
