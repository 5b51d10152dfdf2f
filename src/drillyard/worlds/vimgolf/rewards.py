"""Scores say how each turn went, as published. Rewards are what a trainer gets, and cannot be piled up over turns."""

from typing import Literal

from pydantic import Field, PositiveFloat
from rapidfuzz.distance import Levenshtein

from drillyard.core.settings import Settings
from drillyard.worlds.vimgolf.challenge import Challenge
from drillyard.worlds.vimgolf.keys import from_notation
from drillyard.worlds.vimgolf.vim import KEY_LIMIT_S


class GolfOptions(Settings):
    """Under `[options.<environment name>]`. docs/vimgolf.md explains each."""

    rewards: Literal["bounded", "golf", "original"] = "bounded"
    partial_credit: float = Field(default=0.5, ge=0, lt=1)
    keystroke_bonus: float = Field(default=0, ge=0)
    accept_unsaved: bool = False
    key_limit_s: PositiveFloat = KEY_LIMIT_S


def edit_score(input: str, buffer: str, target: str) -> float:
    """clip(d_ib / d_io) * clip((d_io - d_bo) / d_io). With nothing to change, 1 for leaving the text alone, else 0."""
    d_io = Levenshtein.distance(input, target)
    if not d_io:
        return float(buffer == target)
    # A distance past d_io is clipped anyway, and the cutoff keeps a huge buffer cheap.
    d_ib, d_bo = (min(d_io, Levenshtein.distance(buffer, text, score_cutoff=d_io)) for text in (input, target))
    return d_ib / d_io * (d_io - d_bo) / d_io


class RewardTracker:
    """Turns one episode's scores into rewards.

    A bounded reward pays only for a new best, so an episode sums to 1 if it is solved, however late, and to at most
    `partial_credit` if not. Progress counts from the score of an empty buffer, which therefore earns nothing.

    Under `golf` a solution is worth 1 at par. Each keystroke more lowers that, but never to what a failure can earn.
    """

    def __init__(self, challenge: Challenge, options: GolfOptions, *, pays_progress: bool = True) -> None:
        self._options, self._most_unsolved = options, options.partial_credit if pays_progress else 0.0
        self.par = len(from_notation(challenge.solution or "")) or len(challenge.target.encode())
        self._floor = max(edit_score(challenge.input, empty, challenge.target) for empty in ("", "\n"))
        self.total = self.score_sum = 0.0

    def pay(self, score: float, *, edit: float = 0, solved_in: int | None = None) -> float:
        """The reward for a turn with this score and edit score. `solved_in` is the keystrokes of a solution."""
        self.score_sum += score
        thrift = 0.0 if solved_in is None else self.par / (self.par + solved_in)
        if self._options.rewards == "original":
            worth = self.score_sum
        elif solved_in is not None and self._options.rewards == "golf":
            worth = self._most_unsolved + (1 - self._most_unsolved) * 2 * thrift
        elif solved_in is not None:
            worth = 1.0
        else:
            progress = (edit - self._floor) / (1 - self._floor) if edit > self._floor else 0
            worth = max(self.total, self._most_unsolved * progress)
        worth += self._options.keystroke_bonus * thrift
        reward, self.total = worth - self.total, worth
        return reward
