"""Holds a turn's prompt ids as what they add to the turn before, so that an episode's memory grows linearly."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class _Earlier(Protocol):
    @property
    def held_prompt(self) -> "tuple[int, ...] | SharedIds": ...

    @property
    def sampled_ids(self) -> tuple[int, ...]: ...


@dataclass(frozen=True, eq=False, repr=False)
class SharedIds:
    """The first `shared` of an earlier turn's prompt and sampled ids, and then `own`. It acts as the tuple of them."""

    earlier: _Earlier
    shared: int
    own: tuple[int, ...]

    def whole(self) -> tuple[int, ...]:
        chain = [self]
        while isinstance(first := chain[-1].earlier.held_prompt, SharedIds):
            chain.append(first)
        ids = list(first)
        for link in reversed(chain):
            ids += link.earlier.sampled_ids
            ids[link.shared :] = link.own
        return tuple(ids)

    def __len__(self) -> int:
        return self.shared + len(self.own)

    def __eq__(self, other: object) -> bool:
        return self.whole() == (other.whole() if isinstance(other, SharedIds) else other)

    def __hash__(self) -> int:
        return hash(self.whole())

    def __repr__(self) -> str:
        return repr(self.whole())

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self.whole(),)


def shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    most = min(len(first), len(second))
    if first[:most] == second[:most]:
        return most
    return bisect_left(range(most), True, key=lambda count: first[: count + 1] != second[: count + 1])
