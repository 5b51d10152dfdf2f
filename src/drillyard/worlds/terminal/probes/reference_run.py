"""What one run of the reference solution found and left, and which of that the instruction speaks of."""

import re
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename, dirname, join, normpath, splitext

from drillyard.sandbox.guard import sources
from drillyard.worlds.terminal import reference
from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.snapshot import State
from drillyard.worlds.terminal.probes.trial import ProbeEpisode
from drillyard.worlds.terminal.spec import SOLUTION

_SCRATCH = ("/tmp/", "/var/tmp/")
_SHARED_FOLDERS = {"/", "/etc", "/home", "/opt", "/run", "/srv", "/tmp", "/usr", "/usr/local", "/var", "/var/lib"}
_CODE = re.compile(r"(\.(sh|bash|py|js|ts|rb|pl|php|lua|awk|sed|jq|sql|vim|c|h|cc|cpp|rs|go|java|R|mk)|/[Mm]akefile)$")


def are_alike(one: str, other: str) -> bool:
    return (dirname(one), splitext(one)[1]) == (dirname(other), splitext(other)[1])


@dataclass(frozen=True)
class ReferenceRun:
    trial: ProbeEpisode
    before: State
    after: State
    printed: str

    @classmethod
    async def of(cls, trial: ProbeEpisode, before: State) -> "ReferenceRun":
        printed = await trial.solve()
        return cls(trial, before, await trial.snapshot(before), printed)

    @property
    def instruction(self) -> str:
        return self.trial.env.spec.instruction

    @property
    def workdir(self) -> str:
        return normpath(self.trial.env.sandbox.image.workdir)

    @cached_property
    def solution(self) -> str:
        """The text of every file in the solution's folder."""
        return sources(self.trial.env.spec.under("solution"), ("",))

    @cached_property
    def tests(self) -> str:
        return sources(self.trial.env.spec.under("tests"), (".py", ".sh"))

    def as_command(self, script: str | None = None) -> str:
        """The reference solution, or `script`, as a part of a longer script."""
        spec = self.trial.env.spec
        script = (script or spec.text(SOLUTION)).strip()
        body = re.sub(r"^#!.*", "", script)
        if reference.is_shell(script) and not reference.needs_own_file(script.removesuffix(body), body):
            return f"(\n{body.strip()}\n)"
        beside = "cp -R /solution/. $d; " if len(spec.under("solution")) > 1 else ""
        return (
            f"d=$(mktemp -d); {beside}cat > $d/solve.sh <<'END_OF_SOLUTION'\n{script}\nEND_OF_SOLUTION\n"
            "chmod +x $d/solve.sh; $d/solve.sh; rm -r $d"
        )

    def text(self, path: str, state: State | None = None) -> str | None:
        """None for a file that is missing, large or not UTF-8 text."""
        entry = (state or self.after).get(path)
        try:
            return entry.data.decode() if entry and entry.data is not None and b"\0" not in entry.data else None
        except UnicodeDecodeError:
            return None

    def names(self, words: str, path: str) -> bool:
        """Whether the words speak of this path, and not of another file that has the same name."""
        name, folder = basename(path), dirname(path)
        if not name or name not in words:
            return False
        if name.isalpha() and path in self.after and self.after[path].kind == "f":  # it may be a plain English word
            is_compiled = path not in self.before and (self.after[path].data or b"").startswith(b"\x7fELF")
            is_prose = is_compiled or (f"{name}." in words and re.search(rf"{name}\.\w", words))
            words = re.sub(rf"(?i)(?:\b(?:the|an?|each){'|' if is_prose else ''}) {name}\b(?! file)", " ", words)
        for prefix in re.findall(rf"(?<![\w./~-])((?:[\w.~/-]{{0,200}}/)?){re.escape(name)}(?![\w-]|\.\w)", words):
            meant = normpath(join(self.workdir, prefix, name))
            if meant == path or (prefix and path.endswith(f"/{prefix.lstrip('./~')}{name}") and prefix[0] != "/"):
                return True
            is_another = meant in self.after or meant in self.before or path.startswith(_SCRATCH)
            if not prefix and (not is_another or self.names(self.instruction, folder)):
                return True
        return False

    def is_named(self, path: str) -> bool:
        """Whether the instruction asks for it, which tells a result from a by-product."""
        said = [sentence for sentence in self._sentences if self.names(sentence, path)]
        return any(path in self.before or not wording.OPTIONAL.search(sentence) for sentence in said)

    def named_folder(self, path: str) -> str | None:
        """The nearest folder above the path that the instruction names."""
        while (path := dirname(path)) not in _SHARED_FOLDERS and path:
            if self.is_named(path):
                return path
        return None

    def said_of(self, path: str) -> str:
        """The instruction, less the sentences that are only about other results."""
        others = [other for other in self.written[:20] if other != path and self.is_named(other)]
        kept, is_ours = [], True
        for sentence in self._sentences:
            if self.names(sentence, path) or any(self.names(sentence, other) for other in others):
                is_ours = self.names(sentence, path)
            kept += [sentence] if is_ours or not self.is_named(path) else []
        return " ".join(kept)

    @cached_property
    def _sentences(self) -> list[str]:
        return wording.sentences(self.instruction)

    def is_program(self, path: str) -> bool:
        is_run = re.search(
            rf"(?:\b(?:sh|bash|python3?|source) +(?:\S*/)?|(?<!\S)\./){re.escape(basename(path))}(?!\S)", self.solution
        )
        return bool(_CODE.search(path) or (self.text(path) or "").startswith("#!") or (is_run and path in self.written))

    @cached_property
    def written(self) -> list[str]:
        """The files whose content the solution changed, those that the instruction names first."""
        paths = [
            path
            for path, entry in self.after.items()
            if entry.size and "/.git/" not in path and entry.data != b"\n"
            if path not in self.before or self.before[path].content != entry.content
        ]
        return sorted(paths, key=lambda path: (not self.is_named(path), path.startswith(_SCRATCH), path))

    @cached_property
    def given(self) -> list[str]:
        """The task's own files: those in the working folder, and those that the instruction leads to."""
        return sorted(
            path
            for path, entry in self.before.items()
            if entry.kind == "f" and "/.git/" not in path and not self.trial.is_from_base(path)
            if (self.workdir != "/" and path.startswith(f"{self.workdir}/"))
            or self.is_named(path)
            or self.named_folder(path)
        )

    @cached_property
    def untouched(self) -> list[str]:
        return [path for path in self.given if path in self.after and self.after[path].value == self.before[path].value]

    @cached_property
    def inputs(self) -> list[str]:
        """The text of the task's own files, as the agent finds them."""
        return [text for path in self.given if (text := self.text(path, self.before))]

    @cached_property
    def leaves_a_service(self) -> bool:
        opens_port = any(path.startswith("port/") and path not in self.before for path in self.after)
        return opens_port or bool(re.search(r"(?m)\b(nohup|setsid)\b|[^&>]& *($|echo \$!)", self.solution))
