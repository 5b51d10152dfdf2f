"""A build context: the files beside a recipe, by relative path. Nothing here looks at the host's disk."""

import fnmatch
import os
import posixpath
import re
import stat
from collections.abc import Mapping

from drillyard.sandbox.file import File

_MAX_LINKS = 40
_GLOB = re.compile(r"\*\*/?|\[\^?[^]]+\]|\\.|.", re.DOTALL)
_AS_REGEX = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def matches(pattern: str, context: Mapping[str, File]) -> dict[str, dict[str, File]]:
    """Each file or folder that a glob names, with its entries by path within it. Its own path is empty.

    A link that the glob itself names is followed, as far as the context reaches.
    """
    pattern = posixpath.normpath(pattern.lstrip("/") or ".")
    if pattern == ".":
        return {".": dict(context)}
    folder, name = posixpath.split(pattern)
    found = _named(posixpath.join(_resolved(folder, context), name), context)
    for path, files in list(found.items()):
        if "" in files and stat.S_ISLNK(files[""].mode):
            real = _resolved(path, context)
            found[path] = _named(real, context).get(real, {}) if real else dict(context)
    return {path: files for path, files in found.items() if files}


def is_file(found: Mapping[str, File]) -> bool:
    """Whether one of the results of `matches` is a lone file."""
    return "" in found and not stat.S_ISDIR(found[""].mode)


def _named(pattern: str, context: Mapping[str, File]) -> dict[str, dict[str, File]]:
    wanted = pattern.split("/")
    globs = [part.replace("[^", "[!") for part in wanted]
    found: dict[str, dict[str, File]] = {}
    for path, file in context.items():
        parts = path.split("/")
        head, rest = parts[: len(wanted)], parts[len(wanted) :]
        if head == wanted or (len(head) == len(wanted) and all(map(fnmatch.fnmatchcase, head, globs))):
            found.setdefault("/".join(head), {})["/".join(rest)] = file
    return found


def _resolved(path: str, context: Mapping[str, File]) -> str:
    """With links followed as if the context were the root."""
    done: list[str] = []
    pending, links = path.split("/"), 0
    while pending:
        if (part := pending.pop(0)) == "..":
            del done[-1:]
        elif (file := context.get("/".join([*done, part]))) and stat.S_ISLNK(file.mode):
            if (links := links + 1) > _MAX_LINKS:
                raise ValueError(f"{path} is a loop of links")
            pending[:0] = (target := os.fsdecode(file.data)).split("/")
            done = [] if target.startswith("/") else done
        elif part not in ("", "."):
            done.append(part)
    return "/".join(done)


def unignored(context: Mapping[str, File]) -> Mapping[str, File]:
    """Less what .dockerignore names. The last line that matches a path, or a folder above it, decides."""
    rules = []
    for line in context.get(".dockerignore", File(b"")).data.decode("utf-8-sig", "replace").splitlines():
        if (pattern := line.strip().removeprefix("!").strip().strip("/")) and not line.startswith("#"):
            rules.append((_regex(posixpath.normpath(pattern)), line.strip().startswith("!")))
    rules.reverse()
    return {
        path: file for path, file in context.items() if next((keep for rule, keep in rules if rule.match(path)), True)
    }


def _regex(pattern: str) -> re.Pattern[str]:
    parts = (
        _AS_REGEX.get(part) or (part if part[0] == "[" and part[1:] else re.escape(part[-1]))
        for part in _GLOB.findall(re.sub(r"(\*\*/)+", "**/", pattern))
    )
    try:
        return re.compile("".join(parts) + r"(?:/|\Z)", re.DOTALL)
    except re.error:
        raise ValueError(f".dockerignore has the malformed pattern {pattern[:80]!r}") from None
