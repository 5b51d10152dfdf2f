"""Reads an Apptainer definition into a Recipe. What we cannot build is refused by name."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping

from drillyard.core.errors import TaskError
from drillyard.sandbox.file import Copy, File
from drillyard.sandbox.image import DEFAULT_PATH, Image
from drillyard.sandbox.images.context import is_file, matches
from drillyard.sandbox.images.recipe import Recipe, Run

ENV_FOLDER = "/.singularity.d/env"
"""Scripts here are run once an image is built, and what they export becomes its environment."""

_MAX_ARGUMENT_BYTES = 120 << 10  # Linux allows 128 KiB
_STAGED = "/.files"
_USED = ("arguments", "environment", "files", "post", "startscript")
_IGNORED = ("help", "labels", "runscript", "test")  # an episode neither calls `apptainer run` nor shows these
_SECTION = re.compile(rf"(?mi)^[ \t]*%({'|'.join(_USED + _IGNORED)}|setup|pre|app[a-z]+)(?:[ \t]+(.*))?$")
_HEADER = re.compile(r"(?m)^[ \t]*(\w+)[ \t]*:[ \t]*([^#\s]*)")
_ARGUMENT = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_PREFIXES = {"docker": "", "localimage": "", "library": "library://", "oras": "oras://", "shub": "shub://"}


def parse_definition(text: str, context: Mapping[str, File], below: Image) -> Recipe:
    """`context` holds the files that %files may name, by relative path."""
    given = "\n".join(body for name, _, body, _ in _sections(text) if name == "arguments")
    arguments = dict(re.findall(r"(?m)^\s*(\w+)=[\"']?(.*?)[\"']?\s*$", given))
    text = _ARGUMENT.sub(lambda match: arguments.get(match[1], match[0]), text)
    base = _base(text)
    late = f"{ENV_FOLDER}/91-environment.sh"
    variables = {**below.env, "APPTAINER_ENVIRONMENT": late, "SINGULARITY_ENVIRONMENT": late}
    copies: list[Copy | Run] = []
    runs: list[Run] = []
    exports = ""
    start: tuple[str, ...] = ()
    for name, words, body, origin in _sections(text):
        try:
            if name == "files" and not words:
                copies += _copies(body, context, origin)
            elif name == "post":
                shell = words[1:] if words[:1] == ["-c"] else ["/bin/sh", "-e"]
                if len(body.encode()) > _MAX_ARGUMENT_BYTES:
                    copies.append(Copy(origin, {(path := f"/.post-{len(runs)}"): File(body.encode())}))
                    body = f"trap 'rm {path}' EXIT; . {path}"
                runs.append(Run(origin, (*shell, "-c", body), variables))
            elif name == "environment":
                exports += body
            elif name == "startscript":
                start = ("/bin/sh", "-c", body)
            elif name == "files":
                raise ValueError("multi-stage builds are not supported")
            elif name != "arguments" and name not in _IGNORED and body.strip():
                raise ValueError(f"%{name} is not supported. Move its commands to %post")
        except ValueError as error:
            raise TaskError(f"{origin}: {error}.") from None
    script = Copy("container.def", {f"{ENV_FOLDER}/90-task.sh": File(exports.encode())})
    return Recipe(base, (*copies, script, *runs), below.env, "/", start, exports=True)


def _sections(text: str) -> Iterator[tuple[str, list[str], str, str]]:
    """Name, the words after it, body and origin."""
    found = list(_SECTION.finditer(text))
    for match, following in zip(found, [*found[1:], None], strict=False):
        body = text[match.end() : following.start() if following else None]
        line = text.count("\n", 0, match.start()) + 1
        yield match[1].lower(), (match[2] or "").partition("#")[0].split(), body, f"container.def, line {line}"


def _base(text: str) -> str:
    if len(re.findall(r"(?mi)^bootstrap:", text)) > 1:
        raise TaskError("container.def: multi-stage builds are not supported. Build it and pass --base-image its SIF.")
    header = {match[1].lower(): str(match[2]) for match in _HEADER.finditer(_SECTION.split(text, maxsplit=1)[0])}
    if not header.get("bootstrap") or not header.get("from"):
        raise TaskError("container.def names no base. Start it with `Bootstrap: docker` and `From: drillyard/base`.")
    kind = header["bootstrap"].lower()
    if kind == "localimage" and not header["from"].startswith(("/", ".")):
        return f"./{header['from']}"
    registry = f"{header['registry']}/" if kind == "docker" and header.get("registry") else ""
    return _PREFIXES.get(kind, f"{kind}://") + registry + header["from"].removeprefix("docker://")


def _copies(body: str, context: Mapping[str, File], origin: str) -> Iterator[Copy | Run]:
    """As `cp -r` would: a source lands inside a target that is a folder, and else takes the target's name."""
    for words in filter(None, (shlex.split(line, comments=True) for line in body.splitlines())):
        if not (found := matches(words[0], context)):
            raise ValueError(f"%files finds no {words[0]} in the environment folder")
        for source, files in found.items():
            name = "." if words[0].endswith("/.") else posixpath.basename(source)
            target = posixpath.join("/", words[1] if len(words) > 1 else source)
            if len(words) > 1 and (target.endswith("/") or len(found) > 1):
                yield Copy(origin, _under(f"{target}/{name}", files))
            elif is_file(files) or name == ".":
                yield Copy(origin, _under(target, files), name=name if is_file(files) else None)
            else:  # only the image can say whether the target exists
                yield Copy(origin, _under(staged := f"{_STAGED}/{name}", files))
                parent, staged, target = map(shlex.quote, (posixpath.dirname(target), staged, target))
                script = f"mkdir -p {parent}; cp -fR {staged} {target}; rm -r {_STAGED}"
                yield Run(origin, ("/bin/sh", "-e", "-c", script), {"PATH": DEFAULT_PATH})


def _under(top: str, files: Mapping[str, File]) -> dict[str, File]:
    return {"/" + posixpath.normpath(f"{top}/{path}").lstrip("/"): files[path] for path in sorted(files)}
