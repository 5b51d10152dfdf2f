"""Reads a Dockerfile into a Recipe, with BuildKit's own parser. What we cannot build is refused by name."""

import copy
import csv
import posixpath
import re
import shlex
import stat
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from drillyard.core.errors import Refused, TaskError, suggest
from drillyard.sandbox.file import Copy, File
from drillyard.sandbox.host import ARCHITECTURE
from drillyard.sandbox.image import Healthcheck, Image
from drillyard.sandbox.images import url_sources
from drillyard.sandbox.images.context import is_file, matches, unignored
from drillyard.sandbox.images.expansion import expand_text, expand_word
from drillyard.sandbox.images.recipe import SCRATCH, CopyFrom, MakeFolder, Mount, Recipe, Run, Step

MAX_STAGES = 100
# A sandbox publishes no ports and keeps no volumes, so these have no effect.
_IGNORED = {"EXPOSE", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME"}
_NEED_ARGUMENTS = {"ADD", "ARG", "COPY", "ENV", "FROM", "HEALTHCHECK", "RUN", "SHELL", "USER", "WORKDIR"}
_ELSEWHERE = "Build it with Docker or buildah, push it to a registry, and name it in FROM"
_PLATFORM = {"PLATFORM": f"linux/{ARCHITECTURE}", "OS": "linux", "ARCH": ARCHITECTURE, "VARIANT": ""}
_PREDEFINED = {side + name: value for side in ("BUILD", "TARGET") for name, value in _PLATFORM.items()}
_OTHER_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
_COPY_FLAGS = {"COPY": {"from"}, "ADD": {"checksum", "keep-git-dir"}}
_MOUNT_ALIASES = {"dst": "target", "destination": "target", "src": "source"}
_HEREDOC = re.compile(r"""'[^']*'|"[^"]*"|(?<!\S)(?P<operator>\d*<<-?)\s*(?P<word>(['"]?)(?P<name>[\w.-]+)\3)""")
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)")
_UNIT_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


class _Unsupported(ValueError):
    """Docker would build it, and we do not."""


def _error(command: Any, cause: ValueError) -> TaskError:
    kind = Refused if isinstance(cause, _Unsupported) else TaskError
    return kind(f"Dockerfile, line {command.start_line}: {cause}.")


def parse_dockerfile(
    text: str,
    context: Mapping[str, File],
    below: Image | None = None,
    args: Mapping[str, str] = {},
    target: str | None = None,
) -> Recipe:
    """The recipe of the last stage, or of `target`.

    `context` holds the files that COPY may name, by relative path. `below` is what each FROM of an image stands for, so
    a stage is read rightly when `below` is its own base.
    """
    import dockerfile  # loads the Go runtime, so not before it is needed

    try:
        commands = dockerfile.parse_string(_tight_heredocs(text.removeprefix("\ufeff").replace("\r\n", "\n")))
        reader = _Reader(unignored(context), below or Image(()), args)
    except (dockerfile.GoParseError, ValueError) as error:
        raise TaskError(f"The Dockerfile does not parse: {error}") from None
    if not any(command.cmd.upper() == "FROM" for command in commands):
        raise TaskError("The Dockerfile has no FROM line. Start it with `FROM drillyard/base`.")
    for command in commands:
        try:
            reader.read(command)
        except ValueError as error:
            raise _error(command, error) from None
    return reader.recipe(target)


def _tight_heredocs(text: str) -> str:
    """Docker has learnt to read `<< EOF`, but the parser that we use knows only `<<EOF`. Bodies are left alone."""
    lines = text.split("\n")
    last_seen = {line.lstrip("\t"): index for index, line in enumerate(lines)}
    awaited: list[str] = []
    continued = False

    def tighten(match: re.Match[str]) -> str:
        if not match["name"] or last_seen.get(match["name"], 0) <= index:  # quoted text, or a shift in arithmetic
            return match[0]
        awaited.append(match["name"])
        return match["operator"] + match["word"]

    for index, line in enumerate(lines):
        if awaited and not continued:
            awaited[:1] = [] if line.lstrip("\t") == awaited[0] else awaited[:1]
        elif line.strip() and not line.lstrip().startswith("#"):
            lines[index] = _HEREDOC.sub(tighten, line)
            continued = line.rstrip().endswith("\\")
    return "\n".join(lines)


class _Reader:
    """Sorts a Dockerfile's instructions into stages."""

    def __init__(self, context: Mapping[str, File], below: Image, given: Mapping[str, str]) -> None:
        self.context, self.below, self.given = context, below, given
        self.args = dict(_PREDEFINED)
        """Those declared before the first FROM. A stage sees one only if it declares it again."""
        self.stages: list[_Stage] = []
        self.sources: dict[str, Recipe] = {}
        """What steps take files from, other than the Dockerfile's own stages."""

    def read(self, command: Any) -> None:
        name = command.cmd.upper()
        if name in _NEED_ARGUMENTS and not command.value:
            raise ValueError(f"{name} needs an argument")
        if name == "FROM":
            self._begin(command)
        elif self.stages:
            stage = self.stages[-1]
            try:
                stage.read(command)
            except ValueError as error:  # as in Docker, it matters only if the stage is needed
                stage.error = stage.error or _error(command, error)
        elif name == "ARG":
            for key, has_value, value in (pair.partition("=") for pair in command.value):
                if key in self.given or has_value:
                    self.args[key] = self.given[key] if key in self.given else expand_word(value, self.args)
        else:
            raise ValueError(f"{name[:40]} comes before FROM, where only ARG may")

    def _begin(self, command: Any) -> None:
        base, *rest = command.value
        if rest and (len(rest) != 2 or rest[0].upper() != "AS"):
            raise ValueError("FROM takes an image, and then perhaps AS and a name")
        if not (base := expand_word(base, self.args)):
            raise ValueError("FROM names no image. Give its ARG a default")
        if len(self.stages) == MAX_STAGES:
            raise ValueError(f"there are more than {MAX_STAGES} stages")
        parent = self.find(base.lower())
        stage = parent.continued() if parent else _Stage(self, base)
        stage.name = rest[1].lower() if rest else ""
        for flag in command.flags:
            name, _, platform = expand_word(flag, self.args).partition("=")
            if name != "--platform":
                raise ValueError(f"FROM cannot take {name}")
            wanted = platform.lower().removeprefix("linux").strip("/").partition("/")[0] or ARCHITECTURE
            if _OTHER_NAMES.get(wanted, wanted) != ARCHITECTURE:
                reason = f"FROM asks for {platform}, and this host is linux/{ARCHITECTURE}. Run the task on such a host"
                stage.error = _error(command, _Unsupported(reason))
        self.stages.append(stage)

    def find(self, name: str) -> "_Stage | None":
        return next((stage for stage in reversed(self.stages) if stage.name == name), None)

    def recipe(self, target: str | None) -> Recipe:
        if not (last := self.find(target.lower()) if target else self.stages[-1]):
            names = [stage.name for stage in self.stages if stage.name]
            raise TaskError(f"The Dockerfile has no stage named {target!r}. {suggest(target or '', names)}")
        needed: dict[str, Recipe] = {}

        def visit(stage: _Stage, waiting: tuple[_Stage, ...]) -> Recipe:
            if stage.error:
                raise stage.error
            if stage in waiting:
                raise TaskError(f"The Dockerfile's stage {stage.name or self.stages.index(stage)} needs its own files.")
            for name in stage.needs:
                if name not in needed:
                    numbered = {str(number): other for number, other in enumerate(self.stages)}
                    if other := numbered.get(name) or self.find(name.lower()):
                        needed[name] = visit(other, (*waiting, stage))
                    else:
                        needed[name] = self.sources.get(name) or Recipe(name, exact=True)
            return stage.recipe()

        return replace(visit(last, ()), stages=needed)


class _Stage:
    def __init__(self, reader: _Reader, base: str) -> None:
        self.reader, self.base, below = reader, base, reader.below
        self.name = ""
        self.error: TaskError | None = None
        self.onbuild: TaskError | None = None
        """What a stage that continues this one is refused with."""
        self.steps: list[Step] = []
        self.needs: list[str] = []
        self.inherited: tuple[int, ...] = ()
        self.env, self.workdir = dict(below.env), below.workdir
        self.args: dict[str, str] = {}
        self.shell: tuple[str, ...] = ("/bin/sh", "-c")
        self.user, self.healthcheck = below.user, below.healthcheck
        self.entrypoint, self.command, self.has_own_command = below.entrypoint, below.command, False

    def continued(self) -> "_Stage":
        """A stage whose FROM names this one."""
        child = copy.copy(self)
        child.steps, child.needs, child.env, child.args = [*self.steps], [*self.needs], {**self.env}, {**self.args}
        child.inherited, child.has_own_command = (*self.inherited, len(self.steps)), False
        child.error = self.error or self.onbuild
        return child

    def recipe(self) -> Recipe:
        return Recipe(
            self.base,
            tuple(self.steps),
            self.env,
            self.workdir,
            user=self.user,
            entrypoint=self.entrypoint,
            command=self.command,
            healthcheck=self.healthcheck,
            inherited=self.inherited,
        )

    def read(self, command: Any) -> None:
        name, origin = command.cmd.upper(), f"Dockerfile, line {command.start_line}"
        match name:
            case "ARG":
                for key, has_value, value in (pair.partition("=") for pair in command.value):
                    if key in self.reader.given:
                        self.args[key] = self.reader.given[key]
                    elif has_value or key in self.reader.args:
                        self.args[key] = self._word(value) if has_value else self.reader.args[key]
            case "ENV":
                pairs = zip(command.value[::2], command.value[1::2], strict=True)
                self.env |= {self._word(key): self._word(value) for key, value in pairs}
            case "SHELL":
                self.shell = command.value
            case "USER":
                self.user = self._word(command.value[0])
            case "WORKDIR":
                self.workdir = self._path(command.value[0])
                self.steps.append(MakeFolder(origin, ("mkdir", "-p", self.workdir), {}, owner=self.user))
            case "ENTRYPOINT":
                self.entrypoint, self.command = self._program(command), self.command if self.has_own_command else ()
            case "CMD":
                self.command, self.has_own_command = self._program(command), True
            case "HEALTHCHECK":
                self.healthcheck = self._healthcheck(command)
            case "RUN":
                mounts = tuple(mount for flag in command.flags if (mount := self._mount(flag, origin)))
                env = self.args | self.env
                self.steps.append(Run(origin, self._argv(command), env, self.workdir, self.user, mounts))
            case "ONBUILD":
                self.onbuild = _error(command, _Unsupported(f"ONBUILD is not supported. {_ELSEWHERE}"))
            case "COPY" | "ADD":
                self._copy(command, name, origin)
            case _ if name not in _IGNORED:
                raise ValueError(f"{name[:40]} is not an instruction. Check the heredoc or line continuation above")

    def _program(self, command: Any) -> tuple[str, ...]:
        return tuple(command.value) if command.json or not command.value else (*self.shell, command.value[0])

    def _healthcheck(self, command: Any) -> Healthcheck | None:
        kind, *words = command.value
        if kind.upper() == "NONE":
            return None
        if kind.upper() != "CMD" or not words:
            raise ValueError("HEALTHCHECK takes NONE, or CMD and a command")
        options: dict[str, Any] = {}
        for name, _, value in (flag.removeprefix("--").partition("=") for flag in command.flags):
            if name == "retries" and value.isdecimal():
                options[name] = int(value)
            elif name in ("interval", "timeout", "start-period", "start-interval") and _DURATION.sub("", value) in (
                "",
                "0",
            ):
                options[f"{name.replace('-', '_')}_s"] = sum(
                    float(n) * _UNIT_S[unit] for n, unit in _DURATION.findall(value)
                )
            else:
                raise ValueError(f"HEALTHCHECK cannot take --{name}={value}")
        argv = tuple(words) if command.json else (*self.shell, *words)
        return Healthcheck(argv, **{name: value for name, value in options.items() if value})

    def _word(self, text: str) -> str:
        return expand_word(text, self.args | self.env)

    def _path(self, text: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.workdir, self._word(text))).lstrip("/")

    def _need(self, name: str) -> str:
        if not name:
            raise ValueError("`from` names neither a stage nor an image")
        self.needs.append(name)
        return name

    def _source(self, recipe: Recipe) -> str:
        """A stage that the Dockerfile implies, under a name that it cannot use itself."""
        self.reader.sources[name := f"source {len(self.reader.sources)}"] = recipe
        return self._need(name)

    def _mount(self, flag: str, origin: str) -> Mount | None:
        if flag in ("--network=default", "--network=host", "--security=sandbox"):
            return None
        if not flag.startswith("--mount="):
            raise _Unsupported(f"RUN {flag} is not supported. {_ELSEWHERE}")
        pairs = (field.partition("=") for field in next(csv.reader([flag.removeprefix("--mount=")])))
        options = {_MOUNT_ALIASES.get(key.lower(), key.lower()): value for key, _, value in pairs}
        words = {key: self._word(value) for key, value in options.items()}
        kind, source = words.get("type", "bind").lower(), words.get("source", "/")
        if kind in ("secret", "ssh"):
            if words.get("required", "false").lower() != "false":
                raise _Unsupported(f"RUN {flag} needs a secret, and a build is given none. {_ELSEWHERE}")
            return None
        if kind not in ("bind", "cache", "tmpfs"):
            raise ValueError(f"RUN --mount has no type {kind!r}")
        if (target := self._path(options["target"]) if words.get("target") else "/") == "/":
            raise ValueError("RUN --mount needs a target other than /")
        if "from" in words:
            return Mount(target, self._need(words["from"]), source)
        if kind == "tmpfs":
            return Mount(target, mode=0o1777)
        if kind == "cache":
            owner = int(words.get("uid", "0")), int(words.get("gid", "0"))
            return Mount(target, cache=words.get("id") or target, owner=owner, mode=int(words.get("mode", "755"), 8))
        if len(found := list(matches(source, self.reader.context).values())) != 1:
            raise ValueError(f"RUN --mount finds no {source} in the build context")
        files = {posixpath.normpath(f"/source/{path}"): file for path, file in found[0].items()}
        step = Copy(origin, {"/source": File(b"", stat.S_IFDIR | 0o755)} | files)
        return Mount(target, self._source(Recipe(SCRATCH, (step,))), "/source")

    def _argv(self, command: Any) -> tuple[str, ...]:
        if command.json:
            return tuple(command.value)
        line = command.value[0]
        if command.heredocs and re.fullmatch(r"<<\S+", line):
            script = _heredoc(command, command.heredocs[0])
            if script.startswith("#!"):
                return "/bin/sh", "-c", 'f=/dev/shm/heredoc$$; printf %s "$0" >$f && chmod +x $f && exec $f', script
            return (*self.shell, script)
        return (*self.shell, line + "".join(f"\n{doc.content}{doc.name}" for doc in command.heredocs))

    def _copy(self, command: Any, verb: str, origin: str) -> None:
        flags = {key: self._word(value) for key, _, value in (flag[2:].partition("=") for flag in command.flags)}
        if unknown := set(flags) - {"chmod", "chown", "link", *_COPY_FLAGS[verb]}:
            raise _Unsupported(f"{verb} --{min(unknown)} is not supported. {_ELSEWHERE}")
        if not re.fullmatch(r"0?[0-7]{1,4}", flags.get("chmod", "0")):
            raise _Unsupported(f"{verb} --chmod takes an octal number, not {flags['chmod']!r}")
        *words, target = (shlex.quote(word) if command.json and " " in word else word for word in command.value)
        if not words:
            raise ValueError(f"{verb} needs a source and a target")
        sources = tuple(self._word(word) for word in words if word[:2] != "<<")
        into_folder = len(words) > 1 or posixpath.basename(self._word(target)) in ("", ".", "..")
        mode = int(flags["chmod"], 8) if "chmod" in flags else None
        owner = re.sub(r"^\d+$", r"\g<0>:\g<0>", flags.get("chown", "")) or None
        step = CopyFrom(origin, "", sources, self._path(target), into_folder, owner, mode)
        for doc in command.heredocs:
            self._copy_found(step, doc.name, {"": File(self._document(command, doc).encode())})
        if "from" in flags:
            self.steps.append(replace(step, stage=self._need(flags["from"])))
            return
        for source in sources:
            if url_sources.is_url(source):
                if verb == "COPY":
                    raise ValueError("COPY cannot take a URL. Use ADD")
                recipe, path = url_sources.recipe_for(source, flags, origin)
                self.steps.append(replace(step, stage=self._source(recipe), sources=(path,)))
                continue
            if not (found := matches(source, self.reader.context)) and not re.search(r"[*?[]", source):
                raise ValueError(f"{verb} finds no {source} in the build context")
            for name, files in found.items():
                if verb == "ADD" and is_file(files) and _is_archive(files[""]):
                    stage = self._source(Recipe(SCRATCH, archive=files[""]))
                    self.steps.append(replace(step, stage=stage, sources=("/",)))
                else:
                    self._copy_found(replace(step, into_folder=into_folder or len(found) > 1), name, files)

    def _copy_found(self, step: CopyFrom, source: str, files: Mapping[str, File]) -> None:
        """Do as `step` says, with a file or folder of the context."""
        name = posixpath.basename(source) if is_file(files) else None
        if step.mode is not None:
            files = {path: File(file.content, stat.S_IFMT(file.mode) | step.mode) for path, file in files.items()}
        top = posixpath.join(step.target, name) if name and step.into_folder else step.target
        paths = {posixpath.normpath(posixpath.join(top, path)): files[path] for path in sorted(files)}
        self.steps.append(Copy(step.origin, paths, step.owner, None if step.into_folder else name))

    def _document(self, command: Any, doc: Any) -> str:
        """Variables are filled in unless the heredoc's name was quoted."""
        quoted = re.search(rf"""<<-?["']{re.escape(doc.name)}""", command.original)
        text = _heredoc(command, doc)
        return text if quoted else expand_text(text, self.args | self.env)


def _heredoc(command: Any, doc: Any) -> str:
    indented = re.search(rf"""<<-["']?{re.escape(doc.name)}""", command.original)
    return re.sub(r"(?m)^\t+", "", doc.content) if indented else str(doc.content)


def _is_archive(file: File) -> bool:
    """Whether it is a tar archive, compressed or not. Only its start is read."""
    try:
        with file.open() as stream, tarfile.open(fileobj=stream) as archive:
            return archive.next() is not None
    except (tarfile.TarError, EOFError):
        return False
