"""Flags that several commands share. A flag that is a setting has that setting's key, after `:`, as its dest."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from drillyard.core.errors import UsageError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from drillyard.rollout.task_sets import TaskSet

M = TypeVar("M", bound="BaseModel")


def setting(parser: ArgumentParser, key: str, *flags: str, **options: Any) -> None:
    parser.add_argument(*flags, dest=f":{key}", default=SUPPRESS, **options)


def _path_or_urls(text: str) -> Path | str:
    return text if text.startswith(("http://", "https://")) else Path(text)


def add_tasks(parser: ArgumentParser, *, eval_count: str = "use only the first N tasks") -> None:
    what = "each a task, a folder of tasks, a data set, a parquet export, or servers' URLs joined by commas"
    parser.add_argument("paths", nargs="*", type=_path_or_urls, metavar="TASKS", help=what)
    parser.add_argument("--tasks-dir", "--task-dir", type=_path_or_urls, metavar="DIR", help="the same as TASKS")
    parser.add_argument("--env", metavar="NAME", help="the environment, where several can run these tasks")
    parser.add_argument("--split", "--index", metavar="NAME", help="use only this split, or what an index file lists")
    parser.add_argument("--task", action="append", default=[], metavar="ID", help="only this id or pattern; may repeat")
    parser.add_argument("--label", action="append", default=[], metavar="KEY=VALUE", help="only tasks with this label")
    parser.add_argument("--eval-count", type=int, metavar="N", help=eval_count)


def add_out_dir(parser: ArgumentParser, help: str, **options: Any) -> None:
    parser.add_argument("--out-dir", "--output-dir", "--output_dir", type=Path, metavar="DIR", help=help, **options)


def add_env_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings in TOML; flags override them")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="any setting, as in the file")
    parser.add_argument("--system-prompt", type=Path, metavar="FILE", help="its text is the system message")
    setting(parser, "limits.max_turns", "--max-turns", type=int, metavar="N", help="replies in an episode")
    setting(parser, "sandbox.command_timeout_s", "--command-timeout", type=float, metavar="SECONDS", help="for each")
    setting(parser, "sandbox.backend", "--sandbox", metavar="NAME", help="the back end; default bubblewrap")
    setting(parser, "sandbox.base_image", "--base-image", metavar="IMAGE", help="`builtin` replaces each task's base")
    parser.add_argument(
        "--download", action="append", default=[], metavar="URL=FILE", help="what a build or verifier gets for URL"
    )
    parser.add_argument("--network", action="store_true", help="give tasks that ask for it the internet")
    setting(parser, "sandbox.verifier_network", "--verifier-network", action="store_true", help="only their verifiers")
    setting(parser, "sandbox.allow_env", "--allow-env", action="append", metavar="NAME", help="let tasks read $NAME")


def add_reward(parser: ArgumentParser) -> None:
    what = "shapes each reward; or length, turns, format or tests; may repeat"
    setting(parser, "reward", "--reward", action="append", metavar="FILE:FUNCTION", help=what)


def _seeds(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def add_seeds(parser: ArgumentParser) -> None:
    setting(parser, "seeds", "--seeds", type=_seeds, metavar="0,1,2", help="a run for each, in DIR/seed-N")


def add_workers(parser: ArgumentParser) -> None:
    setting(parser, "workers", "--workers", type=int, metavar="N", help="processes for episodes; default by the cores")


def add_jobs(parser: ArgumentParser, *, ray: bool = True) -> None:
    setting(parser, "jobs", "--jobs", "--parallel", type=int, metavar="N", help="how many at once")
    add_workers(parser)
    if ray:
        setting(parser, "ray", "--ray", metavar="ADDRESS", help="run the environments on this Ray cluster")


def add_seed(parser: ArgumentParser) -> None:
    setting(parser, "seed", "--seed", "--random_seed", type=int, metavar="S", help="default 0")


def add_model(parser: ArgumentParser, help: str) -> None:
    setting(parser, "model", "--model", metavar="M", help=help)
    setting(parser, "base_url", "--base-url", metavar="URL", help="an OpenAI-compatible server that offers the model")
    setting(parser, "temperature", "--temperature", type=float, metavar="T", help="default 1")
    setting(parser, "limits.max_tokens", "--max-tokens", type=int, metavar="N", help="in one reply; default 2048")


def add_agent(parser: ArgumentParser) -> None:
    setting(parser, "protocol", "--protocol", choices=("text", "tools"), help="how a reply acts; default text")
    setting(parser, "agent_command", "--agent-command", metavar="CMD", help="your own agent, run in the sandbox")
    setting(parser, "agent_setup", "--agent-setup", metavar="CMD", help="installs that agent, once")
    parser.add_argument("--agent-file", action="append", type=Path, metavar="FILE", help="copied to /agent; may repeat")


def settings_of(model: type[M], args: Namespace, defaults: dict[str, Any] | None = None) -> M:
    from drillyard.core.files import parse_toml, read_text
    from drillyard.core.settings import resolve

    overrides: dict[str, Any] = {}
    for pair in getattr(args, "set", ()):
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, such as limits.max_turns=4, not {pair!r}.")
        try:
            overrides[key.strip()] = parse_toml(f"value = {value}")["value"]
        except ValueError:
            overrides[key.strip()] = value  # a string without its quotes
    overrides |= {key[1:]: value for key, value in vars(args).items() if key.startswith(":")}
    if getattr(args, "network", False):
        overrides = {"sandbox.own_ports": True, **overrides, "sandbox.network": True}
    if file := getattr(args, "system_prompt", None):
        overrides["system_prompt"] = read_text(file, max_bytes=1 << 20)
    if files := getattr(args, "agent_file", None):
        overrides["agent_files"] = {file.name: read_text(file, max_bytes=1 << 20) for file in files}
        if len(overrides["agent_files"]) < len(files):
            raise UsageError("Two files of --agent-file have the same name. Rename one.")
    if downloads := getattr(args, "download", ()):
        overrides["sandbox.downloads"] = dict(map(_download, downloads))
    return resolve(model, getattr(args, "config", None), overrides, defaults)


def _download(pair: str) -> tuple[str, str]:
    url, _, file = pair.rpartition("=")  # a URL's query may hold that sign too
    if not url.startswith(("http://", "https://")):
        raise UsageError(f"--download takes URL=FILE, such as https://example.org/data.csv=data.csv, not {pair!r}.")
    if not Path(file).expanduser().is_file():
        raise UsageError(f"--download names {file}, which is not a file. Check the path.")
    return url, str(Path(file).expanduser().resolve())


def paths_of(args: Namespace) -> list[Path | str]:
    if bool(args.paths) == bool(args.tasks_dir):
        raise UsageError(f"Give the path of the tasks once, as in `drillyard {args.command} examples`.")
    return list(args.paths or [args.tasks_dir])


def only_path(args: Namespace, needed_by: str) -> Path | str:
    first, *others = paths_of(args)
    if others:
        raise UsageError(f"{needed_by} works on one path of tasks. Run it for each.")
    return first


def tasks_of(args: Namespace) -> "TaskSet":
    from dataclasses import replace

    from drillyard.rollout.task_sets import TaskSource, load_sources

    if args.eval_count is not None and args.eval_count < 1:
        raise UsageError("--eval-count must be at least 1.")
    sources = [TaskSource(path=str(path), env=args.env, split=args.split) for path in paths_of(args)]
    found = load_sources(sources).where(args.task, args.label)
    return replace(found, tasks=found.tasks[: args.eval_count])
