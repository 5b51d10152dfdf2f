"""A VimGolf challenge, which is the `spec` of a task in all three environments."""

import re
from collections.abc import Mapping

from pydantic import JsonValue, ValidationError, field_validator

from drillyard.core.errors import TaskError
from drillyard.core.records import Frozen, Task

SINGLE_TURN, MULTI_TURN, GYM = "vimgolf-single-turn", "vimgolf-multi-turn", "vimgolf-gym"
MAX_TEXT_BYTES = 64 << 10


class Challenge(Frozen):
    input: str
    target: str
    type: str = "txt"
    """The file's extension, from which Vim takes its indent rules."""
    title: str = ""
    detail: str = ""
    solution: str | None = None
    """In VimGolf's notation."""

    @field_validator("input", "target", "title", "detail", "solution")
    @classmethod
    def _bounded(cls, text: str | None) -> str | None:
        if text and len(text.encode()) > MAX_TEXT_BYTES:
            raise ValueError(f"is longer than the limit of {MAX_TEXT_BYTES >> 10} KiB")
        return text

    @field_validator("input", "target")
    @classmethod
    def _as_the_official_client_saves_it(cls, text: str) -> str:
        return re.sub(r"(?<!\r)\r+\n", "\n", text if text.endswith("\n") else text + "\n")

    @field_validator("type")
    @classmethod
    def _safe_in_a_file_name(cls, extension: str) -> str:
        return re.sub(r"[^\w-]", ".", extension, flags=re.ASCII).strip(".")[:64] or "txt"

    @classmethod
    def of(cls, values: Mapping[str, JsonValue]) -> "Challenge":
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            raise TaskError(f"The challenge's {problem['loc'][0]!r}: {message}. Correct that field.") from None

    def to_task(self, id: str, env: str, labels: Mapping[str, str]) -> Task:
        return Task(id=id, env=env, spec=self.model_dump(), labels=labels)


def columns(task: Task) -> dict[str, JsonValue]:
    challenge = Challenge.of(task.spec)
    return {"input": challenge.input, "output": challenge.target, "detail": challenge.detail, "challenge_id": task.id}
