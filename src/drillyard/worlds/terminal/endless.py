"""Maps the files of an Endless Terminals folder onto Harbor's layout. export/folders.py goes the other way."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w

from drillyard.core.errors import TaskError
from drillyard.core.files import decode, parse_json, parse_toml
from drillyard.sandbox.file import File
from drillyard.sandbox.images import base_image
from drillyard.worlds.terminal import protocol, reference
from drillyard.worlds.terminal.spec import DEFINITION, FINAL_TESTS, INITIAL_TESTS, SOLUTION, Spec

HOME = "/home/user"
"""Where Endless Terminals starts its agent."""
RENAMED = {"container.def": DEFINITION, "test_initial_state.py": INITIAL_TESTS, "test_final_state.py": FINAL_TESTS}
MARKS = ("container.def", "test_final_state.py")
PARTS = ("task.json", *RENAMED, "solutions", "task.toml", "tests", "solution")
"""The last three are ours: what the format has no place for keeps its Harbor name."""

# What `export` adds so that a folder works without drillyard. Reading takes it out again.
START_IN = "\n\nStart in the folder {}."
NO_INITIAL_TESTS = 'def test_nothing_is_required():\n    """This task has no initial tests."""\n'
BASE_BEGINS, BASE_ENDS = f"# {base_image.NAME} begins\n", f"# {base_image.NAME} ends\n"
_BASE = re.compile(rf"\ABootstrap: docker\nFrom: debian:\S+\n\n%post\n{BASE_BEGINS}.*?{BASE_ENDS}", re.DOTALL)


def copied(files: Mapping[str, File]) -> tuple[str, ...]:
    """The entries of the folder that the definition's %files sections name."""
    text = files.get("container.def", File(b"")).data.decode(errors="replace")
    sections = "\n".join(re.findall(r"(?ms)^[ \t]*%files[ \t]*$(.*?)(?=^[ \t]*%|\Z)", text))
    sources = (PurePosixPath(word) for word in re.findall(r"(?m)^[ \t]*[\"']?([^\s#\"']+)", sections))
    return tuple({path.parts[0] for path in sources if path.parts and path.parts[0] not in ("/", "..")})


def as_harbor(files: Mapping[str, File], context: Mapping[str, File]) -> dict[str, File]:
    for name in ("task.json", *MARKS):
        if not files.get(name, File(b"")).data.strip():
            raise TaskError(
                f"{name} is missing or empty. See docs/formats.md for an Endless Terminals folder's layout."
            )
    about = _json(files, "task.json")
    if not isinstance(about, dict) or not isinstance(about.get("description"), str) or not about["description"]:
        raise TaskError('task.json has no "description". Add the instruction under that key.')
    mapped = {f"environment/{path}": file for path, file in context.items()}
    mapped |= {RENAMED.get(path, path): file for path, file in files.items() if path.partition("/")[0] != "solutions"}
    del mapped["task.json"]
    spec = Spec.from_files(mapped)
    config: dict[str, Any] = {"schema_version": "1.4", "environment": {"workdir": HOME, "env": {"HOME": HOME}}}
    if "task.toml" in files:
        config = parse_toml(spec.text("task.toml"))
    if about.get("truth"):
        config.setdefault("metadata", {})["truth"] = str(about["truth"])
    texts = {
        "instruction.md": about["description"].removesuffix(START_IN.format(spec.config.environment.workdir)) + "\n",
        "task.toml": tomli_w.dumps(config, multiline_strings=True),
        DEFINITION: _BASE.sub(f"Bootstrap: docker\nFrom: {base_image.NAME}\n\n%post\n", spec.text(DEFINITION)),
    }
    if spec.text(INITIAL_TESTS) == NO_INITIAL_TESTS:
        del mapped[INITIAL_TESTS]
    if SOLUTION not in mapped and (recorded := min(_successes(files), key=len, default=None)):
        mapped[SOLUTION] = File(reference.script_of(recorded).encode(errors="replace"), 0o755)
    return mapped | {path: File(text.encode(errors="replace")) for path, text in texts.items()}


def _json(files: Mapping[str, File], name: str) -> Any:
    try:
        return parse_json(decode(files[name].data), Path(name))
    except UnicodeDecodeError:
        raise TaskError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def _successes(files: Mapping[str, File]) -> Iterator[list[str]]:
    """The commands of each recorded episode that passed."""
    for name in sorted(name for name in files if re.fullmatch(r"solutions/[^/]+_summary\.json", name)):
        try:
            for result in _json(files, name).get("results", []):
                replies = (message["content"] for message in result["messages"] if message["role"] == "assistant")
                commands = [command for reply in replies if (command := protocol.parse(reply or "").command)]
                if result["success"] and commands:
                    yield commands
        except (AttributeError, KeyError, TypeError):
            raise TaskError(f"{name} is not a summary of episodes. Move it out of solutions/.") from None
