"""What takes the place of an engine's inference server, and notes what its trainer received."""

import json
import os
from collections import Counter
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL, FOLDER = os.environ["TINY_MODEL"], Path(os.environ.get("STAND_IN_FOLDER", "."))
FIRST_REPLIES = ("<command>echo é; touch /tmp/done</command>", "<command>ls /nowhere</command>")


def load(path=MODEL):
    return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)


def logprobs_of(net, ids):
    """Of each token but the first."""
    ids = torch.as_tensor(ids).long()
    return net(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])[:, 0]


class Server:
    """In place of vLLM or SGLang. Its replies are scripted, and its logprobs are those of the weights last loaded.

    First replies pass and fail by turns. With `fails`, every fourth is an error instead.
    """

    def __init__(self, fails=False):
        self.tokenizer, self.net, self.fails, self.openings = (
            AutoTokenizer.from_pretrained(MODEL),
            load(),
            fails,
            Counter(),
        )

    @torch.no_grad()
    def reply(self, prompt_ids):
        text, prompt = "<action>done</action>", self.tokenizer.decode(prompt_ids)
        if prompt.count("<|im_start|>assistant") == 1:
            count, self.openings[prompt] = self.openings[prompt], self.openings[prompt] + 1
            if self.fails and count % 4 == 3:
                raise ConnectionError("The server is down.")
            text = FIRST_REPLIES[count % 2]
        ids = [*self.tokenizer.encode(text, add_special_tokens=False), self.tokenizer.eos_token_id]
        return ids, logprobs_of(self.net, [*prompt_ids, *ids])[-len(ids) :].tolist()


def note(name, **values):
    with (FOLDER / f"{name}.jsonl").open("a") as file:
        print(json.dumps(values), file=file)


def received(ids, mask, reward, advantage, gap):
    """One row as the trainer has it. `gap` is the largest between its own logprobs and those that came with the row."""
    note(
        "received", ids=ids, mask=list(map(int, mask)), reward=float(reward), advantage=float(advantage), gap=float(gap)
    )
