"""A terminal task in memory: the files of its Harbor folder, and what they mean."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from drillyard.core.errors import TaskError
from drillyard.core.records import Task
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Image
from drillyard.sandbox.images.definition import parse_definition
from drillyard.sandbox.images.dockerfile import parse_dockerfile
from drillyard.sandbox.images.recipe import Recipe
from drillyard.worlds.terminal import storage
from drillyard.worlds.terminal.config import Agent, Artifact, Config, Healthcheck, StepConfig, Verifier, parse_config

DOCKERFILE, DEFINITION = "environment/Dockerfile", "environment/container.def"
COMPOSE = "environment/docker-compose.yaml"
INITIAL_TESTS, FINAL_TESTS = "tests/test_initial_state.py", "tests/test_final_state.py"
TEST_SCRIPT, TERMINAL_BENCH_SCRIPT = "tests/test.sh", "tests/run-tests.sh"
SOLUTION = "solution/solve.sh"
PROOF = "proof"
TERMINAL_BENCH_CONFIG = "task.yaml"
LABELS = ("family", "category", "difficulty", "split", "composition")

_OUR_SCRIPT = "drillyard runs test_final_state.py itself"
_CANARY_LINES = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))+", re.IGNORECASE)


@dataclass(frozen=True)
class Stage:
    """One instruction with its tests: a step of a task that has `[[steps]]`, or else the whole task."""

    name: str | None
    instruction: str
    agent: Agent
    verifier: Verifier
    """The verifier's settings, including those that a step inherits from its task."""
    tests_folders: tuple[str, ...]
    """The folders that hold the tests. A later folder's files replace an earlier one's."""
    solution_folder: str
    artifacts: tuple[Artifact, ...]
    min_reward: float | Mapping[str, float] | None = None
    healthcheck: Healthcheck | None = None


@dataclass(frozen=True)
class Spec:
    files: Mapping[str, File]
    """By path within the task folder."""
    config: Config

    @classmethod
    def from_files(cls, files: Mapping[str, File]) -> "Spec":
        return cls(files, parse_config(files["task.toml"].data if "task.toml" in files else b""))

    @classmethod
    def from_task(cls, task: Task) -> "Spec":
        return cls.from_files(storage.files_of(task))

    def to_task(self, task_id: str, folder: str | None = None) -> Task:
        """Raises TaskError if a file is missing or cannot be what its name says. `folder` is where it was read."""
        needed = [f"steps/{step.name}/instruction.md" for step in self.config.steps] or ["instruction.md"]
        if not (self.config.environment.docker_image or COMPOSE in self.files):
            needed.append(self.recipe_file)
        for stage in self.stages:
            if not self.has_tests(stage):
                needed.append(f"steps/{stage.name}/{TEST_SCRIPT}" if stage.name else self.reward_file)
        for name in needed:
            if not self.text(name).strip():
                raise TaskError(f"{name} is missing or empty. See docs/formats.md for a task folder's layout.")
        for name in (INITIAL_TESTS, FINAL_TESTS) if self.reward_file == FINAL_TESTS else ():
            try:
                ast.parse(self.text(name))
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                raise TaskError(f"{name} is not valid Python: {error}.") from None
        metadata = self.config.metadata.model_dump()
        labels = {key: str(metadata[key]) for key in LABELS if key in metadata}
        return storage.task_of(task_id, self.files, labels, folder)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        config = self.config
        if config.steps:
            return tuple(map(self._stage, config.steps))
        instruction = _without_canary(self.text("instruction.md"))
        return (Stage(None, instruction, config.agent, config.verifier, ("tests",), "solution", config.artifacts),)

    def _stage(self, step: StepConfig) -> Stage:
        config, folder = self.config, f"steps/{step.name}"
        given = {key: getattr(step.verifier, key) for key in step.verifier.model_fields_set}
        joined = {
            "env": {**config.verifier.env, **step.verifier.env},
            "collect": config.verifier.collect + step.verifier.collect,
            "environment_mode": step.verifier.mode or config.verifier.mode,
        }
        return Stage(
            step.name,
            _without_canary(self.text(f"{folder}/instruction.md")),
            config.agent.model_copy(update=step.agent.model_dump(exclude_none=True)),
            config.verifier.model_copy(update=given | joined),
            ("tests", f"{folder}/tests"),
            f"{folder}/solution" if self.under(f"{folder}/solution") else "solution",
            config.artifacts + step.artifacts,
            step.min_reward,
            step.healthcheck,
        )

    @property
    def instruction(self) -> str:
        """What the agent is told first."""
        return self.stages[0].instruction

    @property
    def is_terminal_bench(self) -> bool:
        return TERMINAL_BENCH_CONFIG in self.files

    @property
    def has_canary(self) -> bool:
        names = [name for name in self.files if name.endswith("instruction.md")]
        return any(_CANARY_LINES.match(self.text(name)) for name in names) or any(
            b"canary GUID" in file.content for file in self.files.values() if isinstance(file.content, bytes)
        )

    @property
    def recipe_file(self) -> str:
        """The file that the image is built from."""
        return DEFINITION if DEFINITION in self.files and DOCKERFILE not in self.files else DOCKERFILE

    @cached_property
    def reward_file(self) -> str:
        """The file that decides the reward. Our own test.sh only runs test_final_state.py, so we skip it."""
        if self.is_terminal_bench:
            return TERMINAL_BENCH_SCRIPT
        if self.config.steps or self.config.verifier.mode == "separate":
            return TEST_SCRIPT
        script = self.files.get(TEST_SCRIPT)
        is_ours = script and FINAL_TESTS in self.files and _OUR_SCRIPT.encode() in script.data
        return TEST_SCRIPT if script and not is_ours else FINAL_TESTS

    def tests_of(self, stage: Stage) -> dict[str, File]:
        return {name: file for folder in stage.tests_folders for name, file in self.under(folder).items()}

    def has_tests(self, stage: Stage) -> bool:
        script = self.tests_of(stage).get(self.reward_file.removeprefix("tests/"))
        return bool(script and script.data.strip()) or self.verifier_folder(stage) not in (None, "environment")

    def verifier_folder(self, stage: Stage) -> str | None:
        """The folder that describes a separate verifier's image. Only an image from `environment` lacks the tests."""
        if stage.verifier.mode != "separate":
            return None
        own = next((step.verifier for step in self.config.steps if step.name == stage.name), None)
        for verifier, folder in ((own, stage.tests_folders[-1]), (self.config.verifier, "tests")):
            named = verifier and verifier.environment and verifier.environment.docker_image
            if named or any(f"{folder}/{name}" in self.files for name in ("Dockerfile", "docker-compose.yaml")):
                return folder
        return "environment"

    def recipe(self, below: Image | None = None) -> Recipe:
        """Raises TaskError if the image's description does not parse."""
        context, below = self.under("environment"), below or Image(())
        if COMPOSE in self.files:
            raise TaskError("The task uses Docker Compose, so no single recipe describes it.")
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


def _without_canary(instruction: str) -> str:
    match = _CANARY_LINES.match(instruction)
    return instruction[match.end() :].lstrip("\n") if match else instruction
