"""Samples replies to many prompts at once. Prompts and replies that begin alike are computed once."""

import random
import threading
from collections.abc import Callable, Iterator, Sequence

import torch

from drillyard.core.records import Tokens
from drillyard.policies.model import Model
from drillyard.policies.token_policy import Request as Request
from drillyard.policies.tree import Tree

# Every new token attends over its whole tree, masked or not, so on a CPU a larger tree stops paying.
_TREE_TOKENS = {"cpu": 1536, "cuda": 8192}


def log_probabilities(logits_NV: torch.Tensor, temperature: float) -> torch.Tensor:
    """The distribution that is sampled from and trained on. There is no top-k or top-p, so that the two agree."""
    return torch.log_softmax(logits_NV.float() / (temperature or 1.0), dim=-1)


def sample(
    model: Model,
    requests: Sequence[Request],
    abandon: threading.Event | None = None,
    ready: Callable[[int, Tokens], object] = lambda index, tokens: None,
) -> list[Tokens]:
    """The same requests give the same replies in any order. `ready` is told of each reply as soon as it ends."""
    order = sorted(range(len(requests)), key=lambda index: requests[index].seed)
    groups = [[at] for at in range(len(order))]
    if model.branches:
        prompts = [(requests[index].prompt_ids, requests[index].images) for index in order]
        groups = model.pack(prompts, _TREE_TOKENS.get(model.device.type, 1536))
    replies: dict[int, Tokens] = {}
    for group in groups:
        for place, tokens in _sample_tree(model, [requests[order[at]] for at in group], abandon):
            replies[order[group[place]]] = tokens
            ready(order[group[place]], tokens)
    return [tokens for _, tokens in sorted(replies.items())]


@torch.inference_mode()
def _sample_tree(
    model: Model, requests: Sequence[Request], abandon: threading.Event | None
) -> Iterator[tuple[int, Tokens]]:
    tree = Tree()
    tips = {index: tree.add(request.prompt_ids)[-1] for index, request in enumerate(requests)}
    streams = [random.Random(request.seed) for request in requests]
    sampled: list[list[int]] = [[] for _ in requests]
    logprobs: list[list[float]] = [[] for _ in requests]
    cache, read = None, 0
    while tips and not (abandon and abandon.is_set()):
        wanted = sorted(set(tips.values()))
        output = model.forward(tree, wanted, start=read, images=requests[0].images, use_cache=True, cache=cache)
        cache, fresh = output.get("cache"), len(tree)
        read = fresh if cache is not None else 0  # a model with another kind of cache reads everything again
        distributions: dict[tuple[int, float], tuple[torch.Tensor, torch.Tensor]] = {}
        for index, tip in list(tips.items()):
            request = requests[index]
            if (key := (tip, request.temperature)) not in distributions:
                logprobs_V = log_probabilities(output.logits[0, wanted.index(tip)], request.temperature)
                distributions[key] = logprobs_V, logprobs_V.exp().cumsum(0, dtype=torch.float64)
            logprobs_V, cumulative_V = distributions[key]
            if request.temperature:
                token = int(torch.searchsorted(cumulative_V, (1 - streams[index].random()) * cumulative_V[-1]))
            else:
                token = int(logprobs_V.argmax())
            sampled[index].append(token)
            logprobs[index].append(float(logprobs_V[token]))
            if token in model.end_ids or len(sampled[index]) == request.max_tokens:
                del tips[index]
                yield (
                    index,
                    Tokens(
                        prompt_ids=request.prompt_ids,
                        sampled_ids=tuple(sampled[index]),
                        logprobs=tuple(logprobs[index]),
                        policy_version=model.version,
                        images=request.images,
                    ),
                )
            elif (node := tree.child(tip, token)) >= fresh:
                tips[index] = node
            else:  # the reply ran into another prompt's nodes, whose logits were not kept
                tips[index] = tree.twin(node)
