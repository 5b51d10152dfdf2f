"""Asks servers which tasks they offer."""

import re

import httpx
from pydantic import ValidationError

from drillyard.core.errors import DrillyardError, UsageError, cause_of, suggest
from drillyard.core.progress import log
from drillyard.core.records import Task
from drillyard.rollout.runners.server.client import NAME, client_options, refusal
from drillyard.rollout.runners.server.wire import Listed, Listing


def fetch_tasks(source: str, env: str | None, split: str | None) -> list[Task]:
    """What any of the servers offers. One that is down now is tried for every task later."""
    tasks: dict[str, Listed] = {}
    servers: dict[str, list[str]] = {}
    splits: set[str] = set()
    urls, down = _urls(source), {}
    for url in urls:
        try:
            listing = _listing(url)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            down[url] = f"No task server answers at {url} ({cause_of(error)})."
            continue
        splits |= set(listing.splits)
        wanted = {
            id for name, ids in listing.splits.items() if name.casefold() == (split or "").casefold() for id in ids
        }
        for task in listing.tasks:
            if (split and task.id not in wanted) or env not in (None, NAME, task.env):
                continue
            if tasks.setdefault(task.id, task).digest != task.digest:
                raise DrillyardError(f"{url} and {servers[task.id][0]} differ on {task.id}. Give both the same data.")
            servers.setdefault(task.id, []).append(url)
    if len(down) == len(urls):
        raise DrillyardError(f"{' '.join(down.values())} Start `drillyard serve`, or correct the address.")
    for complaint in down.values():
        log.warning("%s Going on with the others.", complaint)
    if split and split.casefold() not in map(str.casefold, splits):
        hint = suggest(split, splits) if splits else "Leave out --split, or pass an index file."
        raise UsageError(f"No server at {source} offers the split {split!r}. {hint}")
    if not tasks:
        raise UsageError(f"No server at {source} offers tasks of {env!r}. Leave out --env.")
    return [
        Task(
            id=task.id,
            env=NAME,
            spec={"env": task.env, "digest": task.digest, "max_turns": task.max_turns},
            labels=task.labels,
            servers=(*servers[task.id], *down),
        )
        for task in tasks.values()
    ]


def _urls(source: str) -> list[str]:
    urls = []
    for part in filter(None, map(str.strip, source.split(","))):
        if not (match := re.fullmatch(r"(https?)://?([^/\s@?#]+(?:/[^\s?#]*?)??)(?:/api)?/*", part)):
            raise UsageError(f"{part!r} is not a server's URL. Write it like http://127.0.0.1:5000.")
        urls.append(f"{match[1]}://{match[2]}")  # a `Path` has made one slash of the two
    return list(dict.fromkeys(urls))


def _listing(url: str) -> Listing:
    response = httpx.get(f"{url}/api/tasks", **client_options(60))
    if response.is_server_error:
        response.raise_for_status()
    try:
        return Listing.model_validate_json(response.content)
    except ValidationError:
        said = f"{response.status_code}: {refusal(response)[0]}"
        raise DrillyardError(
            f"{url} lists no tasks ({said}). Pass the address that `drillyard serve` prints."
        ) from None
