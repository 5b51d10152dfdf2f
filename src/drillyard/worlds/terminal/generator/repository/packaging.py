"""The image, the verifier and the reference solution of a task that is made from a code base."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import tomli_w

from drillyard.core.records import Task
from drillyard.core.text import render
from drillyard.sandbox.file import File
from drillyard.worlds.terminal import reference
from drillyard.worlds.terminal.files import text_files
from drillyard.worlds.terminal.generator.family import WORKDIR
from drillyard.worlds.terminal.generator.inside import source_of
from drillyard.worlds.terminal.generator.inside.apart import NOBODY
from drillyard.worlds.terminal.generator.inside.judge import HANDED_OVER, SOURCES
from drillyard.worlds.terminal.generator.repository.faults import Fault, with_faults
from drillyard.worlds.terminal.spec import DOCKERFILE, PROOF, SOLUTION, TEST_SCRIPT, Spec

HOME = "/home/dev"
_AGENT_S, _BUILD_S = 1800, 3600
_HAND_OVER = f"tar -chf {HANDED_OVER} -C {WORKDIR} --hard-dereference --verbatim-files-from -T {SOURCES}"
# A command that installs packages by name reads nothing of the code base.
_BY_NAME = re.compile(
    r"\s*(apt(-get)?( -\S+)* (update|install)|(python3? -m )?pip3? install)"
    r"( (-y|-q+|-U|--no-[a-z-]+|--quiet|--upgrade|[A-Za-z]\w*([-+]\w+)*(==[\d.]+)?))*\s*"
)


@dataclass(frozen=True)
class Baseline:
    """What is known of the tests on the code as it was given."""

    timeout_s: int
    count: int
    control: Fault | None = None
    """A change that makes the tests fail, in a file that the agent cannot put right."""


@dataclass(frozen=True)
class CodeBase:
    name: str
    files: Mapping[str, File]
    sources: Mapping[str, str]
    tests: Mapping[str, str]
    test_command: str
    setup_command: str

    def changed(self, faults: Sequence[Fault]) -> dict[str, File]:
        """The files that hold these faults."""
        texts = {**self.sources, **self.tests}
        return {
            path: File(with_faults(texts[path], (f for f in faults if f.path == path)).encode(), self.files[path].mode)
            for path in dict.fromkeys(fault.path for fault in faults)
        }

    def context(self, faults: Sequence[Fault] = ()) -> dict[str, File]:
        files = {f"files/{path}": file for path, file in {**self.files, **self.changed(faults)}.items()}
        return files | {"source-files.txt": File("".join(f"{path}\n" for path in self.sources).encode())}

    @property
    def dockerfile(self) -> str:
        """The set-up sees only the faulty code, so nothing that it builds or caches holds the answer.

        Packages that it opens by installing come first, in a layer that all the tasks share.
        """
        commands = self.setup_command.split("&&")
        shared = next((at for at, one in enumerate(commands) if not _BY_NAME.fullmatch(one)), len(commands))
        first, rest = "&&".join(commands[:shared]).strip(), "&&".join(commands[shared:]).strip()
        lines = ["FROM drillyard/base", f"ENV HOME={HOME}", *([f"RUN {first}"] if first else [])]
        lines += [f"COPY files/ {WORKDIR}/", f"COPY source-files.txt {SOURCES}", f"WORKDIR {WORKDIR}"]
        lines += [f"RUN {json.dumps(['bash', '-c', f'mkdir -p {HOME} && {{ {rest}{chr(10)}}}'])}"] if rest else []
        return "\n".join([*lines, f"RUN mkdir -p {HOME} && chown -hR {NOBODY}:{NOBODY} {WORKDIR} {HOME}", ""])

    def task(self, task_id: str, faults: Sequence[Fault], baseline: Baseline) -> Task:
        about = {"family": "repository", "category": self.name, "difficulty": "hard" if faults[1:] else "medium"}
        config = {
            "schema_version": "1.4",
            "metadata": about | {"faults": [f"{fault.name} {fault.kind}" for fault in faults], "agent_paths": []},
            "agent": {"timeout_sec": _AGENT_S},
            "environment": {"build_timeout_sec": _BUILD_S},
            "verifier": {
                "timeout_sec": 2 * baseline.timeout_s + 60,
                "environment_mode": "separate",
                "collect": [{"command": _HAND_OVER}],
            },
        }
        control = baseline.control and {
            "path": baseline.control.path,
            "text": self.changed([baseline.control])[baseline.control.path].data.decode(),
        }
        plan = {"folder": WORKDIR, "command": self.test_command, "tests": list(self.tests), "control": control}
        values = {"folder": WORKDIR, "command": self.test_command, "count": len(faults), "sources": SOURCES}
        # From the top down, each line is where it was before any was taken out.
        mending = [_mending(fault) for fault in sorted(faults, key=lambda fault: (fault.path, fault.line))]
        texts = {
            "instruction.md": render(__package__, "instruction", **values) + "\n",
            "task.toml": tomli_w.dumps(config),
            DOCKERFILE: self.dockerfile,
            TEST_SCRIPT: "#!/bin/bash\npython3 -I /tests/judge.py\n",
            "tests/judge.py": f"{source_of('apart')}\n\n{source_of('judge')}\n\njudge(apart)\n",
            "tests/plan.json": json.dumps(plan | {"timeout_s": baseline.timeout_s, "count": baseline.count}),
            SOLUTION: reference.script_of(["\n".join(mending)]),
        }
        for number, left in enumerate(faults, 1) if faults[1:] else ():
            texts[f"{PROOF}/wrong/all-but-{number}.sh"] = "\n".join([*mending, _breaking(left), ""])
        context = {f"environment/{path}": file for path, file in self.context(faults).items()}
        return Spec.from_files(text_files(texts) | context).to_task(task_id)


def _splice(path: str, line: int, removed: int, text: str) -> str:
    code = (
        f"import pathlib\nfile = pathlib.Path({path!r})\nlines = file.open('rb').readlines()\n"
        f"lines[{line}:{line + removed}] = [{text.encode()!r}]\nfile.write_bytes(b''.join(lines))"
    )
    return f"cd {WORKDIR} && python3 -I - <<'EDIT'\n{code}\nEDIT"


def _mending(fault: Fault) -> str:
    return _splice(fault.path, fault.line, int(bool(fault.new)), fault.old)


def _breaking(fault: Fault) -> str:
    return _splice(fault.path, fault.line, 1, fault.new)
