"""Maps the files of a Terminal-Bench 1 folder onto Harbor's layout. The task keeps its task.yaml, which marks it."""

from collections.abc import Mapping
from typing import Any, TypeVar

import tomli_w
import yaml
from pydantic import BaseModel, PositiveFloat, TypeAdapter, ValidationError

from drillyard.core.errors import TaskError
from drillyard.core.yaml_loader import ShallowLoader
from drillyard.sandbox import compose
from drillyard.sandbox.file import File
from drillyard.worlds.terminal import keystrokes
from drillyard.worlds.terminal.config import MAX_CONFIG_BYTES, invalid
from drillyard.worlds.terminal.spec import COMPOSE, SOLUTION, TERMINAL_BENCH_CONFIG, TERMINAL_BENCH_SCRIPT

T = TypeVar("T")
PARTS = (
    *(TERMINAL_BENCH_CONFIG, "Dockerfile", "docker-compose.yaml"),
    *("run-tests.sh", "tests", "solution.sh", "solution.yaml"),
)
CLIENT = "terminal-bench-client"
"""The container name of the Compose service that the agent works in."""
VARIABLES = {
    "T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME": CLIENT,
    "T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME": CLIENT,
    "T_BENCH_TASK_DOCKER_NAME_PREFIX": "terminal-bench",
    "T_BENCH_TEST_DIR": "/tests",
    "T_BENCH_CONTAINER_LOGS_PATH": "/logs",
    "T_BENCH_CONTAINER_AGENT_LOGS_PATH": "/agent-logs",
    "T_BENCH_TASK_LOGS_PATH": f"{compose.EMPTY}/logs",
    "T_BENCH_TASK_AGENT_LOGS_PATH": f"{compose.EMPTY}/agent-logs",
}
"""What its harness gives Compose."""


class TaskYaml(BaseModel, extra="allow", allow_inf_nan=False):
    """The keys of task.yaml."""

    instruction: str
    max_agent_timeout_sec: PositiveFloat = 360
    max_test_timeout_sec: PositiveFloat = 60
    run_tests_in_same_shell: bool = False
    parser_name: str = "pytest"
    difficulty: str | None = None
    category: str | None = None
    tags: Any = None
    author_name: Any = None
    author_email: Any = None
    disable_asciinema: Any = None
    estimated_duration_sec: Any = None
    expert_time_estimate_min: Any = None
    junior_time_estimate_min: Any = None


def about(files: Mapping[str, File]) -> TaskYaml:
    return parse_yaml(files, TERMINAL_BENCH_CONFIG, TypeAdapter(TaskYaml))


def as_harbor(files: Mapping[str, File], context: Mapping[str, File]) -> dict[str, File]:
    """`context` is the whole folder, which its images are built from."""
    for name in ("run-tests.sh", "docker-compose.yaml"):
        if name not in files and (name == "run-tests.sh" or "Dockerfile" not in files):
            raise TaskError(f"{name} is missing. See docs/formats.md for a Terminal-Bench folder's layout.")
    if not (task := about(files)).instruction.strip():
        raise TaskError("task.yaml has an empty instruction. Write what the agent is to do under that key.")
    config = {
        "metadata": task.model_dump(include={"difficulty", "category"}, exclude_none=True),
        "agent": {"timeout_sec": task.max_agent_timeout_sec},
        "verifier": {"timeout_sec": task.max_test_timeout_sec, "env": {"TEST_DIR": "/tests"}}
        | ({} if task.run_tests_in_same_shell else {"user": "root"}),
        "environment": {"build_timeout_sec": 3600},  # its harness sets no limit
    }
    mapped = {f"environment/{path}": file for path, file in context.items()}
    mapped |= {path: file for path, file in files.items() if path.startswith("tests/") or path == TERMINAL_BENCH_CONFIG}
    renamed = {
        "Dockerfile": "environment/Dockerfile",
        "docker-compose.yaml": COMPOSE,
        "run-tests.sh": TERMINAL_BENCH_SCRIPT,
    }
    mapped |= {new: files[old] for old, new in renamed.items() if old in files}
    if "solution.sh" in files:
        mapped[SOLUTION] = files["solution.sh"]
    elif "solution.yaml" in files:
        entries = parse_yaml(files, "solution.yaml", TypeAdapter(list[keystrokes.TypedInput]))
        script = keystrokes.script_of(entries, same_shell=task.run_tests_in_same_shell)
        mapped[SOLUTION] = File(script.encode(errors="replace"), 0o755)
    texts = {"instruction.md": task.instruction, "task.toml": tomli_w.dumps(config)}
    return mapped | {path: File(text.encode(errors="replace")) for path, text in texts.items()}


def parse_yaml(files: Mapping[str, File], name: str, kind: TypeAdapter[T]) -> T:
    if files[name].size > MAX_CONFIG_BYTES:
        raise TaskError(f"{name} is larger than {MAX_CONFIG_BYTES >> 20} MiB. Move its data into files.")
    try:
        return kind.validate_python(yaml.load(files[name].data, ShallowLoader))
    except ValidationError as error:
        raise invalid(name, error) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise TaskError(f"{name} is not valid YAML: {' '.join(str(error).split())}.") from None
