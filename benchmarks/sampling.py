"""The cost of sampling: ours divided by that of transformers' `generate` on the same batch, with the same weights.

A case is TOKENS or TURNSxTOKENS. Each of two prompts gets 8 episodes, and 32 tokens of observation follow each reply.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
import transformers
from scaled_model import DTYPE, GROUP, clock, save, text_ids

from drillyard.core.settings import ModelSettings
from drillyard.policies import linear
from drillyard.policies.model import Model
from drillyard.policies.sampling import Request, sample

OBSERVATION_TOKENS = 32


@torch.no_grad()
def compare(model: Model, stock: transformers.PreTrainedModel, turns: int, tokens: int) -> dict[str, float]:
    histories = [text_ids(n // GROUP) for n in range(2 * GROUP)]
    ours_s = theirs_s = 0.0
    model.prefixes.clear()
    for turn in range(turns):
        began = clock()
        replies = sample(model, [Request(ids, tokens, 1.0, 100 * turn + n) for n, ids in enumerate(histories)])
        between = clock()
        ids = torch.tensor(histories, device=model.device)
        options = {"max_new_tokens": tokens, "do_sample": True, "top_k": 0, "pad_token_id": 0}
        theirs = stock.generate(ids, attention_mask=torch.ones_like(ids), **options)
        ours_s, theirs_s = ours_s + between - began, theirs_s + clock() - between
        assert {len(reply.sampled_ids) for reply in replies} == {theirs.shape[1] - ids.shape[1]} == {tokens}
        observations = (text_ids(1000 * turn + n + 2, OBSERVATION_TOKENS) for n in range(len(replies)))
        histories = [r.prompt_ids + r.sampled_ids + seen for r, seen in zip(replies, observations, strict=True)]
    ids = torch.tensor([replies[0].prompt_ids + replies[0].sampled_ids], device=model.device)
    plain = (
        stock(ids[:, :-1], logits_to_keep=tokens).logits[0].float().log_softmax(-1).gather(1, ids[0, -tokens:, None])
    )
    gap = (plain[:, 0].cpu() - torch.tensor(replies[0].logprobs)).abs().max().item()
    seconds = {"ours_s": round(ours_s, 2), "generate_s": round(theirs_s, 2)}
    return {"turns": turns, "tokens": tokens, **seconds, "ratio": round(ours_s / theirs_s, 2), "largest_gap": gap}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["24", "512", "2048", "16x24"])
    parser.add_argument("--layers", type=int, default=3, help="of SmolLM2-135M's 30")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = Model(ModelSettings(model=save(Path(scratch), args.layers)))
        stock = transformers.AutoModelForCausalLM.from_pretrained(scratch, dtype=DTYPE).to(model.device)
    if model.device.type == "cpu":
        linear.speed_up(stock)  # so that both multiply with the same library
    compare(model, stock, 1, 2)
    for case in args.cases:
        turns, _, tokens = case.rpartition("x")
        print(json.dumps(compare(model, stock, int(turns or 1), int(tokens))), flush=True)


if __name__ == "__main__":
    main()
