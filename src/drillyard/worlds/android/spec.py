"""What an `android` task holds. Its `device` says which kind of device it runs on, and no setting can change that."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, TypeAdapter, ValidationError, model_validator

from drillyard.core.errors import TaskError
from drillyard.core.records import Frozen, Task

ENV = "android"
MAX_STEPS = 120
"""The longest budget of an AndroidWorld task."""
SPLITS = TRAIN, IN_DISTRIBUTION, OUT_OF_DISTRIBUTION = "train", "eval_in_distribution", "eval_out_of_distribution"

Record = dict[str, str]
Data = dict[str, Record]
"""All that a simulated phone stores, by keys such as `contacts/Ada Park`."""


class Move(Frozen):
    """A step of a reference solution. It names elements by their text, as a person would."""

    do: Literal["open", "tap", "hold", "type", "read", "answer", "back"]
    on: str = ""
    text: str = ""


class _Written(Frozen):
    goal: str = Field(min_length=1, max_length=10_000)
    answer: str | None = None
    solution: tuple[Move, ...] | None = None
    max_steps: int = Field(default=20, ge=1, le=MAX_STEPS)


class PhoneSpec(_Written):
    device: Literal["simulated-phone"] = "simulated-phone"
    data: Data = Field(default_factory=dict)
    start: tuple[str, ...] = ()
    """What is tapped, from the home screen, before the agent begins."""
    changes: Mapping[str, Record | None] = {}
    """The records that must differ at the end; None for a deleted one. Any other difference is a side effect."""
    ends_in: str | None = None
    """The app that must be in front."""


class Probe(Frozen):
    command: str
    prints: str


class AdbSpec(_Written):
    device: Literal["adb"] = "adb"
    setup: tuple[str, ...] = ()
    checks: tuple[Probe, ...] = ()
    unchanged: tuple[str, ...] = ()
    """Commands that must print at the end what they printed at the start."""
    teardown: tuple[str, ...] = ()
    apps: Mapping[str, str] = {}
    """Packages, by the names that `open_app` takes."""

    @model_validator(mode="after")
    def _judged(self) -> Self:
        if not self.checks and self.answer is None:
            raise ValueError("it needs `checks` or an `answer`")
        return self


class AndroidWorldSpec(Frozen):
    device: Literal["android_world"] = "android_world"
    task_type: str = Field(min_length=1)
    seed: int = Field(ge=0, lt=2**32)
    max_steps: int = Field(default=MAX_STEPS, ge=1, le=MAX_STEPS)
    """The step budget on the stock server, which does not report a task's own."""


Spec = PhoneSpec | AdbSpec | AndroidWorldSpec
_SPEC: TypeAdapter[Spec] = TypeAdapter(Annotated[Spec, Field(discriminator="device")])


def spec_of(values: Mapping[str, JsonValue]) -> Spec:
    try:
        return _SPEC.validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"][1:]))
        message = problem["msg"].removeprefix("Value error, ")
        raise TaskError(f"The task{f' field {field!r}' if field else ''}: {message}. See docs/android.md.") from None


def task_of(id: str, spec: Spec, labels: Mapping[str, str]) -> Task:
    """The `device` label puts the kind of device into every report."""
    values = {"device": spec.device, **spec.model_dump(mode="json", exclude_defaults=True)}
    return Task(id=id, env=ENV, spec=values, labels={**labels, "device": spec.device})


def columns(task: Task) -> dict[str, JsonValue]:
    return {"device": task.spec.get("device"), "goal": task.spec.get("goal", "")}
