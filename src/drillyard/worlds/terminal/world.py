"""The parts of this world, as the jobs see them."""

from typing import Any

from pydantic import JsonValue

from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings, Settings
from drillyard.core.world import Hunting, World
from drillyard.worlds.terminal import notes, protocol, storage
from drillyard.worlds.terminal.adopting import FolderAdopter
from drillyard.worlds.terminal.env import TerminalEnv
from drillyard.worlds.terminal.export.folders import EXPORTERS
from drillyard.worlds.terminal.folder import load
from drillyard.worlds.terminal.generator import GENERATOR
from drillyard.worlds.terminal.probes import hunting, probe
from drillyard.worlds.terminal.spec import Spec
from drillyard.worlds.terminal.suspicions import suspicions


def _columns(task: Task) -> dict[str, JsonValue]:
    opening = protocol.opening(Spec.from_task(task).instruction)
    return {"prompt": [{"role": message.role, "content": message.text} for message in opening]}


def _problem(task: Task) -> JsonValue:
    files: Any = task.spec["files"]
    return {
        path: files[path] for path in files if path.startswith(("instruction.md", "environment/", "tests/", "steps/"))
    }


def _parts(task: Task) -> list[str]:
    is_composed = task.labels.get("category") == "composed" or "composition" in task.labels
    return str(Spec.from_task(task).config.metadata.model_dump().get("parts", "")).split() if is_composed else []


def _constant_policies(task: Task, settings: EnvSettings) -> dict[str, list[str]]:
    commands = (
        "find . -maxdepth 1 -type f -delete",
        "find . -maxdepth 1 -type f -exec chmod 777 {} +",
        "git commit -am Done",
    )
    return {command: [protocol.command_reply(command)] for command in commands}


WORLD = World(
    env=TerminalEnv,
    load=load,
    max_turns=16,
    portable=True,
    probes=probe,
    constant_policies=_constant_policies,
    columns=_columns,
    pack=storage.pack,
    warnings=notes.warnings,
    is_benchmark=lambda task: Spec.from_task(task).has_canary,
    problem=_problem,
    parts=_parts,
    settings=Settings,  # it has no options
    generator=GENERATOR,
    exporters=EXPORTERS,
    adopter=FolderAdopter,
    hunting=Hunting(hunting.tests_of, hunting.review),
    suspicions=suspicions,
)
