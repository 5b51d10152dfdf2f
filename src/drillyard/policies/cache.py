"""The keys and values of sequences that have been read, kept so that an episode's next turn starts where it ended."""

from bisect import bisect_left

import torch

Key = tuple[int, ...]
"""A sequence's token ids, altered where it has images so that other images make another key."""


def common_length(first: Key, second: Key) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


class Prefixes:
    """Tensors are [layers, 2, heads, tokens, width]. Past its limit, it forgets what has gone unused for longest."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes, self.bytes = limit_bytes, 0
        self._tensors: dict[Key, torch.Tensor] = {}
        self._sorted: list[Key] = []

    def clear(self) -> None:
        """Call it whenever the weights change."""
        self._tensors, self._sorted, self.bytes = {}, [], 0

    def longest(self, key: Key) -> torch.Tensor | None:
        """The keys and values of as much of the sequence's beginning as is known."""
        at = bisect_left(self._sorted, key)
        neighbours = self._sorted[max(0, at - 1) : at + 1]
        length, best = max(((common_length(key, other), other) for other in neighbours), default=(0, ()))
        if not length:
            return None
        self._tensors[best] = self._tensors.pop(best)
        return self._tensors[best][..., :length, :]

    def keep(self, key: Key, tensor: torch.Tensor) -> None:
        """Keeps a copy, in place of a sequence that this one extends."""
        at = bisect_left(self._sorted, key)
        if tensor.nbytes > self._limit_bytes or (at < len(self._sorted) and self._sorted[at][: len(key)] == key):
            return
        if at and key[: len(before := self._sorted[at - 1])] == before:
            self._forget(before)
        while self.bytes + tensor.nbytes > self._limit_bytes:
            self._forget(next(iter(self._tensors)))
        self._sorted.insert(bisect_left(self._sorted, key), key)
        self._tensors[key] = tensor.clone(memory_format=torch.contiguous_format)
        self.bytes += tensor.nbytes

    def _forget(self, key: Key) -> None:
        del self._sorted[bisect_left(self._sorted, key)]
        self.bytes -= self._tensors.pop(key).nbytes
