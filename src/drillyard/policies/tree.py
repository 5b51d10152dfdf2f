"""Token sequences packed as a prefix tree, so that a model reads each distinct prefix once.

The tree goes through a stock model as one row: position ids give each node its depth, and it attends to its ancestors
only. Every node's output is then what it would be in its own sequence, and a branch pays nothing for the others.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch

from drillyard.policies.attention import Attend, mask_of, masked

ROOT = -1
_BLOCK_NODES = 256
"""Branches share an attention call up to this many nodes. Below it, a call costs more than the masked pairs do."""


class Tree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, parent: int, token: int) -> int:
        node = self._children.setdefault((parent, token), len(self))
        if node == len(self):
            self.tokens.append(token)
            self.parents.append(parent)
            self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)
        return node

    def add(self, ids: Iterable[int]) -> list[int]:
        """Adds a sequence, and returns the node of each of its positions."""
        node = ROOT
        return [node := self.child(node, token) for token in ids]

    def growth(self, ids: Sequence[int]) -> int:
        """How many nodes `add` would create."""
        node = ROOT
        for position, token in enumerate(ids):
            if (node, token) not in self._children:
                return len(ids) - position
            node = self._children[node, token]
        return 0

    def attention(self, device: torch.device, dtype: torch.dtype) -> Attend:
        blocks = list(self._blocks())
        plans = []
        for block in blocks:
            nodes, seen_QK = self._visible(block)
            mask = None if seen_QK is None else mask_of(seen_QK.to(device), dtype)
            plans.append((torch.tensor(nodes, device=device), mask))

        def attend(
            layer: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float | None
        ) -> torch.Tensor:
            outputs = []
            for own, (nodes_K, mask) in zip(queries.split(list(map(len, blocks)), 2), plans, strict=True):
                skipped = len(nodes_K) - own.shape[2] if mask is None else 0
                padded = torch.nn.functional.pad(own, (0, 0, skipped, 0)) if skipped else own
                seen = keys.index_select(2, nodes_K), values.index_select(2, nodes_K)
                outputs.append(masked(layer, padded, *seen, mask, scale)[:, skipped:])
            return torch.cat(outputs, 1)

        return attend

    def _blocks(self) -> Iterator[range]:
        """Runs of nodes that cover the tree: each is one long branch, or several short ones."""
        starts = [node for node, parent in enumerate(self.parents) if parent != node - 1]
        first = 0
        for start, end in pairwise([*starts, len(self)]):
            if end - first > _BLOCK_NODES:
                yield range(first, start)
                first = start
        yield range(first, len(self))

    def _visible(self, block: range) -> tuple[list[int], torch.Tensor | None]:
        """The block's nodes and their ancestors, and which of those each of its nodes sees.

        That is None for one branch that is longer than its stem. Causal attention over both is then faster than a mask.
        """
        outer = {self.parents[node] for node in block if self.parents[node] < block.start}
        nodes = [*sorted({node for parent in outer for node in self._lineage(parent)}), *block]
        if self.depths[nodes[-1]] == len(nodes) - 1 and len(nodes) <= 2 * len(block):
            return nodes, None
        column = {node: at for at, node in enumerate(nodes)}
        seen_QK = torch.zeros(len(block), len(nodes), dtype=torch.bool, device="cpu")  # it is filled row by row
        for node, row in zip(block, seen_QK, strict=True):
            if (parent := self.parents[node]) >= block.start:
                row.copy_(seen_QK[parent - block.start])
            else:
                row[[column[ancestor] for ancestor in self._lineage(parent)]] = True
            row[column[node]] = True
        return nodes, seen_QK

    def _lineage(self, node: int) -> Iterator[int]:
        while node != ROOT:
            yield node
            node = self.parents[node]


def pack(sequences: Sequence[Sequence[int]], budget: int, *, branch: bool = True) -> list[list[int]]:
    """Split sequences, by index, into trees of about `budget` nodes. None is cut or left out.

    A sequence that adds little to a tree already past the budget still joins it, as reading it again would cost more.
    Without `branch`, only equal sequences share a tree.
    """
    groups: list[list[int]] = []
    tree = Tree()
    for index in sorted(range(len(sequences)), key=lambda index: tuple(sequences[index])):
        ids = sequences[index]
        fits = len(tree) + tree.growth(ids) <= max(budget, len(ids) * 3 // 2)
        if not groups or not (fits if branch else tuple(ids) == tuple(sequences[groups[-1][0]])):
            groups.append([])
            tree = Tree()
        groups[-1].append(index)
        tree.add(ids)
    return groups
