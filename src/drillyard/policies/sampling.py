"""Samples replies to many prompts at once. What has been read once is not read again, by any reply or later turn.

Replies go in rounds. A round takes as many as fit in memory, for a limited number of tokens, so that nothing is set
aside for the tokens that a reply may never reach. Within it, replies share a row for as long as they are the same.
"""

import random
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Tokens
from drillyard.policies.decoding import Prompt, Rows, StockRows, token_bytes
from drillyard.policies.model import Model
from drillyard.policies.token_policy import Request as Request

T = TypeVar("T")
_ROUND_TOKENS = 256
_MOST_ROWS = 256


def log_probabilities(logits_NV: torch.Tensor, temperature: float) -> torch.Tensor:
    """The distribution that is sampled from and trained on."""
    return torch.log_softmax(logits_NV.float() if temperature in (0, 1) else logits_NV.float() / temperature, dim=-1)


class _Reply:
    def __init__(self, index: int, request: Request) -> None:
        self.index, self.request, self.stream = index, request, random.Random(request.seed)
        self.ids: list[int] = []
        self.logprobs: list[float] = []
        self.ended = False

    @property
    def prompt(self) -> Prompt:
        """All that comes before its next token."""
        return Prompt((*self.request.prompt_ids, *self.ids), self.request.images)

    @property
    def reach(self) -> int:
        """How long its sequence may grow in the next round."""
        return len(self.request.prompt_ids) + min(self.request.max_tokens, len(self.ids) + _ROUND_TOKENS)

    def add(self, token: int, logprob: float, model: Model) -> None:
        self.ids.append(token)
        self.logprobs.append(logprob)
        self.ended = token in model.end_ids or len(self.ids) >= self.request.max_tokens
        if stop := self.request.stop:
            tail = model.chat.decode(self.ids[-1 - max(len(text.encode()) for text in stop) :])
            self.ended |= any(text in tail for text in stop)

    def tokens(self, version: int) -> Tokens:
        return Tokens(
            prompt_ids=self.request.prompt_ids,
            sampled_ids=tuple(self.ids),
            logprobs=tuple(self.logprobs),
            policy_version=version,
            images=self.request.images,
        )


@torch.no_grad()
def sample(
    model: Model,
    requests: Sequence[Request],
    abandon: threading.Event | None = None,
    ready: Callable[[int, Tokens], object] = lambda index, tokens: None,
) -> list[Tokens]:
    """The same requests give the same replies in any order. `ready` is told of each reply as soon as it ends."""
    waiting = [_Reply(index, request) for index, request in enumerate(requests)]
    waiting.sort(key=lambda reply: (len(reply.request.prompt_ids), reply.request.prompt_ids, reply.request.seed))
    replies: dict[int, Tokens] = {}
    abandon = abandon or threading.Event()
    with model.computing():  # fp32 weights are then cast once, and not for each token
        while waiting and not abandon.is_set():
            for reply in _round(model, _fitting(model, waiting), abandon):
                replies[reply.index] = reply.tokens(model.version)
                ready(reply.index, replies[reply.index])
            waiting = [reply for reply in waiting if not reply.ended]
    return [tokens for _, tokens in sorted(replies.items())]


def _fitting(model: Model, waiting: Sequence[_Reply]) -> Sequence[_Reply]:
    """The replies of the next round. The first is always among them."""
    if not model.branches:
        return [reply for reply in waiting[:_MOST_ROWS] if reply.prompt == waiting[0].prompt]
    reach = 0
    for count, reply in enumerate(waiting[:_MOST_ROWS]):
        reach = max(reach, reply.reach)
        if count and (count + 1) * reach * token_bytes(model) > model.cache_bytes:
            return waiting[:count]
    return waiting[:_MOST_ROWS]


def _round(model: Model, replies: Sequence[_Reply], abandon: threading.Event) -> Iterator[_Reply]:
    """Yields each reply that ends."""
    by_prompt: defaultdict[Prompt, list[_Reply]] = defaultdict(list)
    for reply in replies:
        by_prompt[reply.prompt].append(reply)
    prompts, members = list(by_prompt), list(by_prompt.values())
    rows: Rows | StockRows
    if model.branches:
        rows, steps = Rows(model, prompts, len(replies), max(reply.reach for reply in replies)), _ROUND_TOKENS
    else:
        rows, steps = StockRows(model, prompts[0]), max(reply.request.max_tokens for reply in replies)
    logits_BV = rows.start()
    for left in reversed(range(steps)):
        _draw(model, logits_BV, members)
        going: defaultdict[tuple[int, int], list[_Reply]] = defaultdict(list)
        for row, own in enumerate(members):
            if not left or any(reply.ended for reply in own):
                rows.keep(row)
            for reply in own:
                if reply.ended:
                    yield reply
                else:
                    going[row, reply.ids[-1]].append(reply)
        if not (going and left) or abandon.is_set():
            return
        order = _in_place(list(going))
        members = [going[pair] for pair in order]
        logits_BV = rows.advance([row for row, _ in order], [token for _, token in order])


def _in_place(pairs: Sequence[tuple[int, T]]) -> list[tuple[int, T]]:
    """Orders the continuations of rows so that each row's first keeps its place, and only the others are copied."""
    placed = {pair[0]: pair for pair in reversed(pairs) if pair[0] < len(pairs)}
    others = (pair for pair in pairs if placed.get(pair[0]) != pair)
    return [placed.get(row) or next(others) for row in range(len(pairs))]


def _draw(model: Model, logits_BV: torch.Tensor, members: Sequence[Sequence[_Reply]]) -> None:
    """Adds a token to each reply, by a number from that reply's own stream."""
    alike: defaultdict[tuple[float, float], list[tuple[int, _Reply]]] = defaultdict(list)
    for row, own in enumerate(members):
        for reply in own:
            alike[reply.request.temperature, reply.request.top_p].append((row, reply))
    for (temperature, top_p), pairs in alike.items():
        rows = [row for row, _ in pairs]
        logprobs_NV = log_probabilities(
            logits_BV if rows == list(range(len(members))) else logits_BV[rows], temperature
        )
        if temperature:
            shares_N1 = logprobs_NV.new_tensor([[1 - reply.stream.random()] for _, reply in pairs])
            tokens_N1 = _quantiles(logprobs_NV.exp(), shares_N1, top_p)
        else:
            tokens_N1 = logprobs_NV.argmax(-1, keepdim=True)
        chosen_N = logprobs_NV.gather(1, tokens_N1)[:, 0]
        if not chosen_N.isfinite().all():
            raise DrillyardError(
                "The model's logits are not finite. If it is being trained, lower learning_rate or try "
                "--set precision=fp32; otherwise its weights are damaged."
            )
        for (_, reply), token, logprob in zip(pairs, tokens_N1[:, 0].tolist(), chosen_N.tolist(), strict=True):
            reply.add(token, logprob, model)


def _quantiles(chances_NV: torch.Tensor, shares_N1: torch.Tensor, top_p: float) -> torch.Tensor:
    """The token at which each row's running sum reaches that share of its whole."""
    if top_p < 1:
        chances_NV, order_NV = chances_NV.sort(descending=True, stable=True)
        chances_NV[:, 1:] *= chances_NV.cumsum(-1)[:, :-1] < top_p
        return order_NV.gather(1, _quantiles(chances_NV, shares_N1, 1))
    sums_NV = chances_NV.cumsum_(-1)
    return torch.searchsorted(sums_NV, shares_N1 * sums_NV[:, -1:]).clamp_(max=sums_NV.shape[1] - 1)
