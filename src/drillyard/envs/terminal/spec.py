"""A terminal task in memory: the files of its Harbor folder, and what they mean."""

import ast
import base64
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, JsonValue, PositiveFloat, PositiveInt, StringConstraints, ValidationError

from drillyard.core.errors import TaskError
from drillyard.core.records import Task
from drillyard.sandbox.definition import parse_definition
from drillyard.sandbox.dockerfile import parse_dockerfile
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Image
from drillyard.sandbox.recipe import Recipe

DOCKERFILE, DEFINITION = "environment/Dockerfile", "environment/container.def"
INITIAL_TESTS, FINAL_TESTS = "tests/test_initial_state.py", "tests/test_final_state.py"
TEST_SCRIPT = "tests/test.sh"
SOLUTION = "solution/solve.sh"
LABELS = ("family", "category", "difficulty", "split")


class _Agent(BaseModel):
    user: str | int | None = None


class _Verifier(BaseModel):
    timeout_sec: PositiveFloat = 60
    user: str | int | None = None
    env: dict[str, str] = {}


class _Environment(BaseModel):
    build_timeout_sec: PositiveFloat = 600
    docker_image: str | None = None
    memory_mb: PositiveInt | None = None
    storage_mb: PositiveInt | None = None
    gpus: int | None = None
    workdir: str | None = None
    env: dict[str, str] = {}


class _Metadata(BaseModel, extra="allow"):
    agent_paths: tuple[Annotated[str, StringConstraints(pattern=r"^(/[\w+@-][\w.+@-]*)+$")], ...] = ()


class Config(BaseModel):
    """The parts of task.toml that we act on. Harbor's other keys are let through."""

    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    environment: _Environment = _Environment()
    metadata: _Metadata = _Metadata()


@dataclass(frozen=True)
class Spec:
    files: Mapping[str, File]
    """By path within the task folder."""
    config: Config

    @classmethod
    def from_files(cls, files: Mapping[str, File]) -> "Spec":
        try:
            config = Config.model_validate(tomllib.loads(files.get("task.toml", File(b"")).data.decode()))
        except ValidationError as error:
            problem = error.errors()[0]
            raise TaskError(f"task.toml, key {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
        except (ValueError, RecursionError) as error:
            raise TaskError(f"task.toml is not valid TOML: {error}.") from None
        return cls(files, config)

    @classmethod
    def from_task(cls, task: Task) -> "Spec":
        stored: Any = task.spec["files"]
        return cls.from_files({path: _unpack(entry) for path, entry in stored.items()})

    def to_task(self, task_id: str) -> Task:
        """Raises TaskError if a file is missing or cannot be what its name says."""
        for name in ("instruction.md", self.recipe_file, self.reward_file):
            if not self.text(name).strip() and not (name == DOCKERFILE and self.config.environment.docker_image):
                raise TaskError(f"{name} is missing or empty. See docs/formats.md for a task folder's layout.")
        for name in (INITIAL_TESTS, FINAL_TESTS):
            try:
                ast.parse(self.text(name))
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                raise TaskError(f"{name} is not valid Python: {error}.") from None
        metadata = self.config.metadata.model_dump()
        labels = {key: str(metadata[key]) for key in LABELS if key in metadata}
        files: dict[str, JsonValue] = {path: _pack(file) for path, file in sorted(self.files.items())}
        return Task(id=task_id, env="terminal", spec={"files": files}, labels=labels)

    @property
    def recipe_file(self) -> str:
        """The file that the image is built from."""
        return DEFINITION if DEFINITION in self.files and DOCKERFILE not in self.files else DOCKERFILE

    @property
    def reward_file(self) -> str:
        """The file that decides the reward."""
        return TEST_SCRIPT if TEST_SCRIPT in self.files and FINAL_TESTS not in self.files else FINAL_TESTS

    def recipe(self, below: Image | None = None) -> Recipe:
        """Raises TaskError if the image's description does not parse, or asks for what we cannot build."""
        context, below = self.under("environment"), below or Image(())
        if self.config.environment.gpus or "docker-compose.yaml" in context:
            raise TaskError("The task needs a GPU or Docker Compose, which no sandbox offers. Run it with Harbor.")
        if self.recipe_file == DEFINITION:
            return parse_definition(self.text(DEFINITION), context, below)
        text, ready = self.text(DOCKERFILE), self.config.environment.docker_image
        return parse_dockerfile(f"FROM {ready}" if ready and not text.strip() else text, context, below)

    def text(self, name: str) -> str:
        try:
            return self.files[name].data.decode() if name in self.files else ""
        except UnicodeDecodeError:
            raise TaskError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None

    def under(self, folder: str) -> dict[str, File]:
        return {path[len(folder) + 1 :]: file for path, file in self.files.items() if path.startswith(f"{folder}/")}


def _pack(file: File) -> dict[str, JsonValue]:
    try:
        return {"text": file.data.decode(), "mode": file.mode}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(file.data).decode(), "mode": file.mode}


def _unpack(entry: Mapping[str, Any]) -> File:
    return File(entry["text"].encode() if "text" in entry else base64.b64decode(entry["base64"]), entry["mode"])
