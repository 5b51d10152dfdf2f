"""One task as a model writes it: the parts so far, and the task folder that they make."""

import re

import tomli_w

from drillyard.core.records import Task
from drillyard.sandbox.file import File
from drillyard.worlds.terminal.author.topics import Topic
from drillyard.worlds.terminal.files import text_files
from drillyard.worlds.terminal.folder import harbor_test_script
from drillyard.worlds.terminal.spec import DOCKERFILE, FINAL_TESTS, INITIAL_TESTS, SOLUTION, TEST_SCRIPT, Spec

_PLACES = {
    "task": "instruction.md",
    "initial_tests": INITIAL_TESTS,
    "dockerfile": DOCKERFILE,
    "final_tests": FINAL_TESTS,
    "solution": SOLUTION,
}
_NO_TESTS_YET = "def test_nothing():\n    assert False\n"


class Candidate:
    def __init__(self, index: int, seed: int, topic: Topic, model: str) -> None:
        self.index, self.topic = index, topic
        family = "-".join(re.findall(r"[a-z0-9]+", topic.category.lower()))[:60] or "task"
        self.id = f"{family}-{seed:012x}"
        self.parts: dict[str, str] = {}
        """The parts written so far, by the tag that the model puts around each."""
        self._metadata = {"family": family, "seed": seed, "model": model}
        self._metadata |= topic.model_dump(include={"category", "difficulty", "scenario"})

    def files(self) -> dict[str, File]:
        config = {"schema_version": "1.4", "metadata": self._metadata | {"truth": self.parts.get("truth", "")}}
        texts = {place: self.parts[name] for name, place in _PLACES.items() if name in self.parts}
        own = {"task.toml": tomli_w.dumps(config, multiline_strings=True), TEST_SCRIPT: harbor_test_script()}
        return text_files(texts | own)

    def task(self) -> Task:
        """The task as written so far. It exists once the container stage is done."""
        return Spec.from_files({FINAL_TESTS: File(_NO_TESTS_YET.encode())} | self.files()).to_task(self.id)
