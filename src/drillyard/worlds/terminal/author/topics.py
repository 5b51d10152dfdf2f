"""What a model is asked to write about: a category, a difficulty and a scenario, each drawn on its own."""

from pathlib import Path
from random import Random
from typing import Annotated

from pydantic import Field, StringConstraints

from drillyard.core.errors import UsageError, suggest
from drillyard.core.records import Frozen
from drillyard.core.settings import Settings, resolve
from drillyard.core.text import seed_of
from drillyard.worlds import words

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Topic(Frozen):
    category: str
    scenario: str
    difficulty: str
    demand: str
    """What that difficulty means."""
    nouns: tuple[str, ...]
    """Random words that make two prompts on one topic differ."""


class _Lists(Settings):
    categories: tuple[_Text, ...] | None = Field(default=None, min_length=1)
    scenarios: tuple[_Text, ...] | None = Field(default=None, min_length=1)
    difficulties: dict[_Text, _Text] | None = Field(default=None, min_length=1)


class Topics:
    def __init__(self, file: Path | None, difficulties: tuple[str, ...]) -> None:
        """Each list in `file` replaces ours."""
        ours, theirs = (resolve(_Lists, path, {}) for path in (Path(__file__).with_name("topics.toml"), file))
        if file and not theirs.model_fields_set:
            raise UsageError(f"{file} is empty. Give it categories, scenarios or difficulties.")
        self._categories = theirs.categories or ours.categories or ()
        self._scenarios = theirs.scenarios or ours.scenarios or ()
        known = theirs.difficulties or ours.difficulties or {}
        if unknown := [name for name in difficulties if name not in known]:
            raise UsageError(f"Unknown difficulty {unknown[0]!r}. {suggest(unknown[0], known)}")
        self._demands = {name: known[name] for name in difficulties or known}
        self.digest = f"{seed_of(self._categories, self._scenarios, self._demands):x}"

    def draw(self, seed: int) -> Topic:
        rng = Random(seed)
        difficulty = rng.choice(list(self._demands))
        return Topic(
            category=rng.choice(self._categories),
            scenario=rng.choice(self._scenarios),
            difficulty=difficulty,
            demand=self._demands[difficulty],
            nouns=tuple(rng.sample(words.WORDS, 2)),
        )
