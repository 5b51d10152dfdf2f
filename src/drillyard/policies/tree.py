"""Token sequences packed as a prefix tree, so that a model reads each distinct prefix once.

The tree goes through a stock model as one row: position ids give each node its depth, and a 4D mask lets it attend to
its ancestors only. Every node's output is then what it would be in its own sequence.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch

ROOT = -1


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

    def twin(self, node: int) -> int:
        """A new node like `node`, without its children."""
        del self._children[self.parents[node], self.tokens[node]]
        return self.child(self.parents[node], self.tokens[node])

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

    @property
    def is_chain(self) -> bool:
        return not self.tokens or self.depths[-1] == len(self) - 1

    def visible(self, start: int = 0) -> torch.Tensor:
        """[nodes from `start` on, all nodes]: true where the column is the row itself or one of its ancestors."""
        seen_QK = torch.zeros(len(self) - start, len(self), dtype=torch.bool)
        for node in range(start, len(self)):
            row, parent = seen_QK[node - start], self.parents[node]
            if parent >= start:
                row.copy_(seen_QK[parent - start])
            else:
                row[list(self._lineage(parent))] = True
            row[node] = True
        return seen_QK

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
