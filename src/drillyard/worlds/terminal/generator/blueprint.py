"""The files of a generated task whose tests are written out in full, and which brings its own near misses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import tomli_w

from drillyard.core.records import Task
from drillyard.sandbox.file import File
from drillyard.worlds.terminal import reference
from drillyard.worlds.terminal.files import text_files
from drillyard.worlds.terminal.folder import harbor_test_script
from drillyard.worlds.terminal.generator.family import WORKDIR
from drillyard.worlds.terminal.spec import DOCKERFILE, FINAL_TESTS, PROOF, SOLUTION, TEST_SCRIPT, Spec


@dataclass(frozen=True)
class Blueprint:
    instruction: str
    files: Mapping[str, bytes]
    """What the working folder starts with. A file that begins with `#!` is executable."""
    steps: Sequence[str]
    """The reference solution, a command a turn."""
    tests: str
    metadata: Mapping[str, str | int]
    wrong: Mapping[str, str] = field(default_factory=dict)
    """Scripts that must fail, by name."""
    right: Mapping[str, str] = field(default_factory=dict)
    """Scripts that must pass."""
    undo: str = ""
    """A script that takes back any of those, so that one sandbox serves them all."""
    packages: Sequence[str] = ()
    """Debian's."""
    setup: str = ""
    """Bash that the build runs in the working folder."""
    entrypoint: str = ""
    """Bash that runs whenever the sandbox starts."""
    known_modes: bool = True
    """Whether the build sets the modes of `files`, since a task's folder may have been copied under any umask."""
    before_tests: str = ""
    """Bash that runs as root among the agent's own processes, where the tests are not, just before grading."""

    def to_task(self, task_id: str) -> Task:
        config: dict[str, object] = {"schema_version": "1.4", "metadata": self.metadata}
        if self.before_tests:
            config["verifier"] = {"collect": [{"command": self.before_tests, "timeout_sec": 300}]}
        texts = {
            "instruction.md": f"{self.instruction.strip()}\n",
            "task.toml": tomli_w.dumps(config, multiline_strings=True),
            DOCKERFILE: self._dockerfile(),
            FINAL_TESTS: self.tests,
            TEST_SCRIPT: harbor_test_script(),
            SOLUTION: reference.script_of(list(self.steps)),
        }
        for side, scripts in (("wrong", self.wrong), ("right", self.right)):
            texts |= {f"{PROOF}/{side}/{name}.sh": f"{script}\n" for name, script in scripts.items()}
        texts |= {f"{PROOF}/undo.sh": f"{self.undo}\n"} if self.undo else {}
        texts |= {"environment/start.sh": f'#!/bin/bash\n{self.entrypoint}\nexec "$@"\n'} if self.entrypoint else {}
        given = {
            f"environment/files/{path}": File(data, 0o755 if data.startswith(b"#!") else 0o644)
            for path, data in self.files.items()
        }
        return Spec.from_files(text_files(texts) | given).to_task(task_id)

    def _dockerfile(self) -> str:
        lines = ["FROM drillyard/base"]
        if self.packages:
            lines.append(f"RUN apt-get update && apt-get install -y --no-install-recommends {' '.join(self.packages)}")
        lines += [f"COPY files/ {WORKDIR}/"] if self.files else []
        lines += ["COPY start.sh /opt/start.sh", 'ENTRYPOINT ["/opt/start.sh"]'] if self.entrypoint else []
        lines.append(f"WORKDIR {WORKDIR}")
        setup = (("chmod -R u=rwX,go=rX .\n" if self.known_modes and self.files else "") + self.setup).strip()
        lines += ['SHELL ["/bin/bash", "-ec"]', "RUN <<'SETUP'", setup, "SETUP"] if setup else []
        return "\n".join(lines) + "\n"


def writing(path: str, text: str) -> str:
    """A command that writes a file of whole lines."""
    return f"cat > {path} <<'FILE'\n{text.removesuffix(chr(10))}\nFILE"
