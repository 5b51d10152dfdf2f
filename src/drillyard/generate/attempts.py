"""What `generate` asks of a source of tasks, be it a program or a model."""

from collections.abc import Mapping
from typing import Protocol

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Frozen, Task, Verdict


class Attempt(Frozen):
    id: str
    stage: str
    """The last one that it reached."""
    verdict: Verdict
    task: Task | None = None
    """Set only if it is accepted."""
    description: str | None = None
    """What later attempts must differ from."""


class Stage(Frozen):
    entered: int
    passed: int
    replies: int
    prompt_tokens: int
    completion_tokens: int


class BudgetSpent(DrillyardError):
    """No further reply may be bought. The attempt stays unfinished, and a later run takes it up."""


class Source(Protocol):
    async def attempt(self, index: int) -> Attempt:
        """The same seed and index lead to the same attempt. May raise FaultError or BudgetSpent."""

    def stages(self, rejected: Mapping[str, int], accepted: int) -> dict[str, Stage]:
        """Given how many attempts each stage rejected."""
