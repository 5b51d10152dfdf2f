"""Reads a Dockerfile into a Recipe, with BuildKit's own parser. What we cannot build is refused by name."""

import fnmatch
import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import Any

from drillyard.core.errors import TaskError
from drillyard.sandbox.interface import File, Image
from drillyard.sandbox.recipe import Copy, Recipe, Run

# The agent's user is `[agent] user`, and a sandbox runs what its environment asks for, so these have no effect.
_IGNORED = {"CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME"}
_VARIABLE = re.compile(r"'[^']*'|\\\$|\$(\w+)|\$\{(\w+)(?::?([-+])([^}]*))?\}")


def parse_dockerfile(text: str, context: Mapping[str, File]) -> Recipe:
    """`context` holds the files that COPY may name, by relative path."""
    import dockerfile  # loads the Go runtime, so not before it is needed

    try:
        commands = dockerfile.parse_string(text)
    except dockerfile.GoParseError as error:
        raise TaskError(f"The Dockerfile does not parse: {error}") from None
    reader = _Reader(context)
    for command in commands:
        try:
            reader.read(command)
        except ValueError as error:
            raise TaskError(f"Dockerfile, line {command.start_line}: {error}.") from None
    if reader.base is None:
        raise TaskError("The Dockerfile has no FROM line. Start it with `FROM drillyard/base`.")
    return Recipe(reader.base, tuple(reader.steps), reader.env, reader.workdir)


class _Reader:
    def __init__(self, context: Mapping[str, File]) -> None:
        self.context = context
        self.base: str | None = None
        self.steps: list[Run | Copy] = []
        self.env, self.workdir = dict(Image(()).env), "/"
        self.args: dict[str, str] = {}
        self.shell: tuple[str, ...] = ("/bin/sh", "-c")
        self.user: str | None = None

    def read(self, command: Any) -> None:
        name, origin = command.cmd.upper(), f"Dockerfile, line {command.start_line}"
        if name not in _IGNORED and not command.value:
            raise ValueError(f"{name} needs an argument")
        match name:
            case "FROM" if self.base is None:
                self.base = self._word(command.value[0])
            case "FROM":
                raise ValueError("multi-stage builds are not supported")
            case "ARG":
                for key, given, value in (pair.partition("=") for pair in command.value):
                    self.args |= {key: self._word(value)} if given else {}
            case "ENV":
                pairs = zip(command.value[::2], command.value[1::2], strict=True)
                self.env |= {key: self._word(value) for key, value in pairs}
            case "SHELL":
                self.shell = command.value
            case "USER":
                self.user = self._word(command.value[0])
            case "WORKDIR":
                self.workdir = self._path(command.value[0])
                self.steps.append(Run(origin, ("mkdir", "-p", self.workdir), {}))
            case "RUN":
                self.steps.append(Run(origin, self._argv(command), self.args | self.env, self.workdir, self.user))
            case "COPY":
                self._copy(command, origin)
            case _ if name not in _IGNORED:
                raise ValueError(f"the instruction {name} is not supported")

    def _word(self, text: str) -> str:
        """With variables filled in and quotes removed."""
        known = self.args | self.env

        def fill(match: re.Match[str]) -> str:
            if not (name := match[1] or match[2]):
                return match[0]
            value = known.get(name, "")
            return {"-": value or match[4], "+": value and match[4]}.get(match[3], value)

        return " ".join(shlex.split(_VARIABLE.sub(fill, text)))

    def _path(self, text: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, self._word(text)))

    def _argv(self, command: Any) -> tuple[str, ...]:
        if command.flags:
            raise ValueError(f"RUN {command.flags[0]} is not supported")
        if command.json:
            return tuple(command.value)
        line = command.value[0]
        if command.heredocs and re.fullmatch(r"<<\S+", line):
            return (*self.shell, command.heredocs[0].content)
        return (*self.shell, line + "".join(f"\n{doc.content}{doc.name}" for doc in command.heredocs))

    def _copy(self, command: Any, origin: str) -> None:
        flags = dict(flag.removeprefix("--").partition("=")[::2] for flag in command.flags)
        if unknown := set(flags) - {"chmod", "link"}:
            raise ValueError(f"COPY --{unknown.pop()} is not supported")
        *sources, target = command.value
        into_folder = len(sources) > 1 or target.endswith(("/", "/.")) or target == "."
        target = self._path(target)
        files = {posixpath.join(target, doc.name) if into_folder else target: File(doc.content.encode())
                 for doc in command.heredocs}  # fmt: skip
        for source in (posixpath.normpath(self._word(name).lstrip("/")) for name in sources if name[:2] != "<<"):
            found = {}
            for path, file in self.context.items():
                if source == "." or path.startswith(f"{source}/"):
                    found[posixpath.join(target, posixpath.relpath(path, source))] = file
                elif fnmatch.fnmatchcase(path, source):
                    found[posixpath.join(target, posixpath.basename(path)) if into_folder else target] = file
            if not found:
                raise ValueError(f"COPY finds no {source} in the environment folder")
            files |= found
        if "chmod" in flags:
            files = {path: File(file.data, int(flags["chmod"], 8)) for path, file in files.items()}
        self.steps.append(Copy(origin, files))
