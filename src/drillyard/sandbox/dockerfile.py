"""Reads a Dockerfile into a Recipe, with BuildKit's own parser. What we cannot build is refused by name."""

import fnmatch
import io
import os
import posixpath
import re
import shlex
import stat
import tarfile
from collections.abc import Mapping
from typing import Any

from drillyard.core.errors import TaskError
from drillyard.sandbox.expansion import expand_text, expand_word
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Healthcheck, Image
from drillyard.sandbox.interface import ARCHITECTURE
from drillyard.sandbox.recipe import Copy, MakeFolder, Recipe, Run, matches

MAX_UNPACKED_BYTES, MAX_UNPACKED_FILES = 512 << 20, 100_000
# A sandbox runs what its environment asks for, and has no ports or volumes, so these have no effect.
_IGNORED = {"EXPOSE", "LABEL", "MAINTAINER", "ONBUILD", "STOPSIGNAL", "VOLUME"}
_NEED_ARGUMENTS = {"ADD", "ARG", "COPY", "ENV", "FROM", "HEALTHCHECK", "RUN", "SHELL", "USER", "WORKDIR"}
_ELSEWHERE = "Build it with Docker or buildah, push it to a registry, and name it in FROM"
_TARGET = {"TARGETOS": "linux", "TARGETARCH": ARCHITECTURE}
_HEREDOC = re.compile(r"""'[^']*'|"[^"]*"|(?<!\S)(?P<operator>\d*<<-?)\s*(?P<word>(['"]?)(?P<name>[\w.-]+)\3)""")


_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)")
_UNIT_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def parse_dockerfile(
    text: str, context: Mapping[str, File], below: Image | None = None, args: Mapping[str, str] = {}
) -> Recipe:
    """`context` holds the files that COPY may name, by relative path. `below` is what FROM stands for."""
    import dockerfile  # loads the Go runtime, so not before it is needed

    try:
        commands = dockerfile.parse_string(_tight_heredocs(text.removeprefix("\ufeff").replace("\r\n", "\n")))
    except dockerfile.GoParseError as error:
        raise TaskError(f"The Dockerfile does not parse: {error}") from None
    reader = _Reader(_unignored(context), below or Image(()), args)
    for command in commands:
        try:
            reader.read(command)
        except ValueError as error:
            raise TaskError(f"Dockerfile, line {command.start_line}: {error}.") from None
    if reader.base is None:
        raise TaskError("The Dockerfile has no FROM line. Start it with `FROM drillyard/base`.")
    return Recipe(
        reader.base,
        tuple(reader.steps),
        reader.env,
        reader.workdir,
        (),
        reader.user,
        False,
        reader.entrypoint,
        reader.command,
        reader.healthcheck,
    )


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


def _unignored(context: Mapping[str, File]) -> Mapping[str, File]:
    """Less what .dockerignore names. The last line that matches a file decides."""
    kept = dict(context)
    for line in context.get(".dockerignore", File(b"")).data.decode("utf-8-sig", "replace").splitlines():
        if (pattern := line.strip().lstrip("!").strip("/")) and not pattern.startswith("#"):
            if "**" in pattern:
                globs = [glob + end for glob in (pattern, pattern.replace("**/", "")) for end in ("", "/*")]
                named = [path for path in context if any(fnmatch.fnmatchcase(path, glob) for glob in globs)]
            else:
                found = matches(pattern, context).items()
                named = [posixpath.normpath(f"{top}/{path}") for top, files in found for path in files]
            for path in named:
                kept.pop(path, None)
                kept |= {path: context[path]} if line.strip().startswith("!") else {}
    return kept


class _Reader:
    def __init__(self, context: Mapping[str, File], below: Image, given: Mapping[str, str]) -> None:
        self.given = given
        self.context = context
        self.base: str | None = None
        self.steps: list[Run | Copy] = []
        self.env, self.workdir = dict(below.env), below.workdir
        self.args: dict[str, str] = {}
        self.shell: tuple[str, ...] = ("/bin/sh", "-c")
        self.user, self.healthcheck = below.user, below.healthcheck
        self.entrypoint, self.command, self.has_own_command = below.entrypoint, below.command, False

    def read(self, command: Any) -> None:
        name, origin = command.cmd.upper(), f"Dockerfile, line {command.start_line}"
        if name in _NEED_ARGUMENTS and not command.value:
            raise ValueError(f"{name} needs an argument")
        match name:
            case "FROM" if self.base is None:
                self.base = self._word(command.value[0])
            case "FROM":
                raise ValueError(f"multi-stage builds are not supported. {_ELSEWHERE}")
            case "ARG":
                for key, given, value in (pair.partition("=") for pair in command.value):
                    self.args |= {key: self._word(value)} if given else {key: _TARGET[key]} if key in _TARGET else {}
                    self.args |= {key: self.given[key]} if key in self.given else {}
            case "ENV":
                pairs = zip(command.value[::2], command.value[1::2], strict=True)
                self.env |= {key: self._word(value) for key, value in pairs}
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
                self.steps.append(Run(origin, self._argv(command), self.args | self.env, self.workdir, self.user))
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
        return posixpath.normpath(posixpath.join(self.workdir, self._word(text)))

    def _argv(self, command: Any) -> tuple[str, ...]:
        for flag in command.flags:  # a build has the network anyway, and a cache only saves time
            if not re.match(r"--network=(default|host)|--mount=(.*,)?type=cache", flag):
                raise ValueError(f"RUN {flag} is not supported. {_ELSEWHERE}")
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
        flags = dict(flag.removeprefix("--").partition("=")[::2] for flag in command.flags)
        if unknown := set(flags) - {"chmod", "chown", "link"}:
            raise ValueError(f"{verb} --{min(unknown)} is not supported. {_ELSEWHERE}")
        if not re.fullmatch(r"[0-7]{1,5}", mode := self._word(flags.get("chmod", "0"))):
            raise ValueError(f"{verb} --chmod takes an octal number, not {mode!r}")
        *sources, target = (shlex.quote(word) if command.json and " " in word else word for word in command.value)
        if not sources:
            raise ValueError(f"{verb} needs a source and a target")
        found = {doc.name: {"": File(self._document(command, doc).encode())} for doc in command.heredocs}
        for source in (self._word(name) for name in sources if name[:2] != "<<"):
            if re.match(r"\w+://|git@", source):
                raise ValueError(f"{verb} from a URL is not supported. Use RUN with curl or git")
            if not (named := matches(source, self.context)) and not re.search(r"[*?[]", source):
                raise ValueError(f"{verb} finds no {source} in the environment folder")
            found |= named
        into_folder = len(found) > 1 or self._word(target).endswith(("/", "/.")) or target == "."
        target, owner = self._path(target), self._word(flags.get("chown", "")) or None
        for source, files in found.items():
            if verb == "ADD" and "" in files:
                files = _unpacked(source, files[""].data) or files
            name = posixpath.basename(source) if "" in files else None
            if "chmod" in flags:
                files = {path: File(f.content, stat.S_IFMT(f.mode) | int(mode, 8)) for path, f in files.items()}
            top = f"{target}/{name}" if name and into_folder else target
            paths = {posixpath.normpath(f"/{top}/{path}".replace("//", "/")): file for path, file in files.items()}
            self.steps.append(Copy(origin, paths, owner, None if into_folder else name))

    def _document(self, command: Any, doc: Any) -> str:
        """Variables are filled in unless the heredoc's name was quoted."""
        quoted = re.search(rf"""<<-?["']{re.escape(doc.name)}""", command.original)
        text = _heredoc(command, doc)
        return text if quoted else expand_text(text, self.args | self.env)


def _heredoc(command: Any, doc: Any) -> str:
    indented = re.search(rf"""<<-["']?{re.escape(doc.name)}""", command.original)
    return re.sub(r"(?m)^\t+", "", doc.content) if indented else str(doc.content)


def _unpacked(name: str, data: bytes) -> dict[str, File] | None:
    """The entries of a tar archive, or None if it is not one."""
    if not tarfile.is_tarfile(io.BytesIO(data)):
        return None
    files, size = {}, 0
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for count, entry in enumerate(archive):
                size += archive.getmember(entry.linkname).size if entry.islnk() else entry.size
                if size > MAX_UNPACKED_BYTES or count > MAX_UNPACKED_FILES:
                    raise ValueError(f"{name} is too large for ADD. Use COPY, then RUN with tar")
                path = posixpath.normpath(f"/{entry.name.lstrip('/')}")[1:] or "."
                if entry.isdir():
                    files[path] = File(b"", stat.S_IFDIR | entry.mode)
                elif entry.issym():
                    files[path] = File(os.fsencode(entry.linkname), stat.S_IFLNK | 0o777)
                elif content := archive.extractfile(entry):
                    files[path] = File(content.read(), stat.S_IMODE(entry.mode))
    except (tarfile.TarError, EOFError, OSError, KeyError) as error:
        raise ValueError(f"{name} is a damaged archive ({error})") from None
    return files
