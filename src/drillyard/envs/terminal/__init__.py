"""The terminal world: a shell in a sandbox, graded by tests on what the agent leaves behind."""

from pydantic import JsonValue

from drillyard.core.protocols import World
from drillyard.core.records import Task
from drillyard.envs.terminal import notes, protocol, storage
from drillyard.envs.terminal.audit import audit
from drillyard.envs.terminal.env import TerminalEnv
from drillyard.envs.terminal.folder import load
from drillyard.envs.terminal.spec import Spec


def _columns(task: Task) -> dict[str, JsonValue]:
    opening = protocol.opening(Spec.from_task(task).instruction)
    return {"prompt": [{"role": message.role, "content": message.text} for message in opening]}


WORLD = World(
    env=TerminalEnv,
    load=load,
    max_turns=16,
    probes=audit,
    columns=_columns,
    pack=storage.pack,
    warnings=notes.warnings,
    is_benchmark=lambda task: Spec.from_task(task).has_canary,
)
