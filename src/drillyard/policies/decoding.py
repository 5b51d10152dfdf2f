"""Rows of sequences that grow by a token at a time, and the logits of each row's next token.

`advance` gets, for each new row, the old row that it continues and the token that it adds. An old row may be continued
by several rows, or by none.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from drillyard.core.records import Image
from drillyard.policies.attention import mask_of, masked
from drillyard.policies.cache import Key, common_length
from drillyard.policies.model import Model

_PREFILL_TOKENS = 1024
"""How many prompt tokens one forward pass reads."""


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    images: tuple[Image, ...] = ()


def token_bytes(model: Model) -> int:
    return 2 * math.prod(model.cache_shape or ()) * model.dtype.itemsize


@dataclass
class _Chunk:
    """Tokens of one row that a forward pass reads."""

    row: int
    span: range
    copied: int = 0
    """This many tokens at the row's beginning are first copied from `source`, another row."""
    source: int = 0


@dataclass
class _Pass:
    chunks: list[_Chunk] = field(default_factory=list)
    images: tuple[Image, ...] = ()


class Rows:
    """Each row's keys and values lie in one block that is written in place, so a step copies nothing.

    A prefix is read once: a row takes it from the row before it, or from what the model has kept of earlier rows.
    """

    def __init__(self, model: Model, prompts: Sequence[Prompt], most_rows: int, most_tokens: int) -> None:
        assert model.cache_shape
        layers, heads, width = model.cache_shape
        self._model, self._prompts = model, prompts
        shape = most_rows, layers, 2, heads, most_tokens, width
        self._cache = torch.empty(shape, dtype=model.dtype, device=model.device)
        self._keys = [list(self._key(prompt)) for prompt in prompts]

    def start(self) -> torch.Tensor:
        logits: dict[int, torch.Tensor] = {}
        for planned in self._plan():
            logits |= self._prefill(planned)
        return torch.stack([logits[row] for row in range(len(self._prompts))])

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        """A row that is continued must keep its place, if there are still that many rows."""
        keys = []
        for row, (parent, token) in enumerate(zip(parents, tokens, strict=True)):
            if parent != row:
                self._cache[row] = self._cache[parent]
            keys.append([*self._keys[parent], token])
        self._keys, positions = keys, [len(key) - 1 for key in keys]
        count, longest, device = len(keys), max(positions) + 1, self._model.device
        rows_B, positions_B = torch.arange(count, device=device), torch.tensor(positions, device=device)
        mask = None
        if min(positions) + 1 < longest:
            seen_BK = torch.arange(longest, device=device) <= positions_B[:, None]
            mask = mask_of(seen_BK, self._model.dtype).view(count, 1, 1, longest)

        def attend(layer: Any, queries: Any, new_keys: Any, new_values: Any, scale: float | None) -> torch.Tensor:
            cache = self._cache[:count, layer.layer_idx]
            cache[rows_B, :, :, positions_B] = torch.cat([new_keys, new_values]).permute(2, 0, 1, 3).to(cache.dtype)
            # The heads that share a key head go as its queries, so that its keys are read once.
            grouped = queries[0].transpose(0, 1).unflatten(1, (cache.shape[2], -1))
            seen = cache[..., :longest, :].unbind(1)
            output = torch.nn.functional.scaled_dot_product_attention(grouped, seen[0], seen[1], mask, scale=scale)
            return output.flatten(1, 2)[None]

        return self._model.forward([tokens], range(count), packed=(positions, attend)).logits_NV

    def keep(self, row: int) -> None:
        """Has the model remember what this row has read."""
        key = self._keys[row]
        self._model.prefixes.keep(tuple(key), self._cache[row, ..., : len(key), :])

    def _key(self, prompt: Prompt) -> Key:
        if not (span := self._model.image_span(prompt.ids, prompt.images)):
            return prompt.ids
        return (*prompt.ids[: span.start], -1 - abs(hash(prompt.images)), *prompt.ids[span.start + 1 :])

    def _plan(self) -> list[_Pass]:
        """Fills in what the model has kept, and returns the forward passes that read the rest."""
        passes, room = [_Pass()], _PREFILL_TOKENS
        before: tuple[int, Key] = (0, ())
        for row in sorted(range(len(self._keys)), key=lambda row: self._prompts[row].ids):
            prompt, key = self._prompts[row], tuple(self._keys[row])
            pictured = self._model.image_span(prompt.ids, prompt.images)
            kept, shared = self._model.prefixes.longest(key), common_length(key, before[1])
            start = min(len(key) - 1, max(shared, 0 if kept is None else kept.shape[-2]))  # the last gives the logits
            start = pictured.start if start in pictured else start
            copied = start if shared >= start else 0
            if kept is not None and not copied:
                self._cache[row, ..., :start, :] = kept[..., :start, :]
            self._cache[row, ..., len(key) :, :] = 0  # masked, but a NaN there would still spread
            while start < len(key):
                images = prompt.images if start < pictured.stop else ()
                if room <= 0 or (images and passes[-1].images):
                    passes.append(_Pass())
                    room = _PREFILL_TOKENS
                span = range(start, min(len(key), max(start + room, pictured.stop)))
                passes[-1].chunks.append(_Chunk(row, span, copied, before[0]))
                passes[-1].images = passes[-1].images or images
                start, room, copied = span.stop, room - len(span), 0
            before = row, key
        return passes

    def _prefill(self, planned: _Pass) -> dict[int, torch.Tensor]:
        """The logits at the end of each chunk, by row."""
        chunks, masks, ends = planned.chunks, [], []
        ids: list[int] = []
        for chunk in chunks:
            ids += self._prompts[chunk.row].ids[chunk.span.start : chunk.span.stop]
            ends.append(len(ids) - 1)
            places_K = torch.arange(chunk.span.stop, device=self._model.device)
            start = chunk.span.start
            masks.append(mask_of(places_K <= places_K[start:, None], self._model.dtype) if start else None)

        def attend(layer: Any, queries: Any, new_keys: Any, new_values: Any, scale: float | None) -> torch.Tensor:
            cache, new, outputs = self._cache[:, layer.layer_idx], torch.cat([new_keys, new_values]), []
            for chunk, mask, end in zip(chunks, masks, ends, strict=True):
                row, own = cache[chunk.row, ..., : chunk.span.stop, :], slice(end + 1 - len(chunk.span), end + 1)
                if chunk.copied:
                    row[..., : chunk.copied, :] = cache[chunk.source, ..., : chunk.copied, :]
                row[..., chunk.span.start :, :] = new[:, :, own]
                outputs.append(masked(layer, queries[:, :, own], row[:1], row[1:], mask, scale))
            return torch.cat(outputs, 1)

        positions = [position for chunk in chunks for position in chunk.span]
        output = self._model.forward([ids], ends, packed=(positions, attend), images=planned.images)
        return {chunk.row: logits_V for chunk, logits_V in zip(chunks, output.logits_NV, strict=True)}


class StockRows:
    """The replies to one prompt, on the model's own attention and cache, for a model that cannot run on ours."""

    def __init__(self, model: Model, prompt: Prompt) -> None:
        self._model, self._images = model, prompt.images
        self._rows = [prompt.ids]
        self._cache: Any = None

    def start(self) -> torch.Tensor:
        output = self._model.forward(self._rows, [len(self._rows[0]) - 1], images=self._images, use_cache=True)
        self._cache = output.cache
        return output.logits_NV

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        moved = list(parents) != list(range(len(self._rows)))
        self._rows = [(*self._rows[parent], token) for parent, token in zip(parents, tokens, strict=True)]
        if self._cache is None:  # a model with another kind of cache reads everything again
            outputs = (self._model.forward([ids], [len(ids) - 1], images=self._images) for ids in self._rows)
            return torch.cat([output.logits_NV for output in outputs])
        if moved:
            self._cache.reorder_cache(torch.tensor(parents, device=self._model.device))
        ids = [[token] for token in tokens]
        return self._model.forward(ids, range(len(ids)), use_cache=True, cache=self._cache).logits_NV

    def keep(self, row: int) -> None:
        """Such a cache cannot be cut or joined, so the next turn reads the whole prompt."""
