"""One GRPO step, ours against TRL's GRPOTrainer, taking turns in one process. Needs `pip install trl`.

Both sample 8 replies of up to 24 tokens to each of 2 unrelated prompts of about 150 tokens, and update every weight of
SmolLM2-135M in fp32, without KL or gradient checkpointing. Then our gradient is compared with the plain one.
"""

import argparse
import json
import os
import tempfile
import time
from random import Random
from statistics import median
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
import transformers

from drillyard.core.records import Episode, Grade, Message, Reply, Step, Task, Turn
from drillyard.policies.sampling import Request, sample
from drillyard.quickstart import MODEL
from drillyard.train.credit import Batch, LossRow
from drillyard.train.learner import Learner
from drillyard.train.settings import TrainSettings
from drillyard.worlds.words import WORDS

GROUP, NEW_TOKENS = 8, 24
PROMPTS = [f"{' '.join(Random(n).choices(WORDS, k=108))}. Write a long story that uses these words." for n in (0, 1)]


def our_rows(learner: Learner, step: int) -> list[LossRow]:
    """Rewards alternate, so that every sample has an advantage and none can be skipped."""
    prompts = [learner.model.chat.prompt_ids([Message.of("user", text)]) for text in PROMPTS]
    requests = [Request(prompts[n // GROUP], NEW_TOKENS, 1.0, 100 * step + n) for n in range(2 * GROUP)]
    episodes = [
        Episode(
            task=Task(id="story", env="none", spec={}),
            turns=(Turn(reply=Reply(text="", tokens=tokens), step=Step()),),
            stop="done",
            outcome=Grade(passed=bool(n % 2), reward=n % 2),
        )
        for n, tokens in enumerate(sample(learner.model, requests))
    ]
    return Batch([episodes[:GROUP], episodes[GROUP:]], learner.settings).rows()


def gradient_error(learner: Learner) -> float:
    """Relative, in the 2-norm, against a forward and backward pass for each sample on its own."""

    def take() -> torch.Tensor:
        flat = torch.cat([parameter.grad.flatten() for parameter in learner.parameters if parameter.grad is not None])
        learner.optimizer.zero_grad()
        return flat.double()

    rows = our_rows(learner, 0)
    learner.backward(rows)
    packed = take()
    for row in rows:
        ids, count = torch.tensor([row.sample.ids]), len(row.sample.positions)
        logits = learner.model.net(ids[:, :-1], logits_to_keep=count).logits[0]
        logprobs = logits.log_softmax(-1).gather(1, ids[0, -count:, None])[:, 0]
        (-row.weight * (torch.tensor(row.advantages) * logprobs).sum()).backward()
    plain = take()
    return float((packed - plain).norm() / plain.norm())


class TakingTurns(transformers.TrainerCallback):
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.cpu_s: dict[str, list[float]] = {"trl": [], "drillyard": []}
        self.wall_s: dict[str, list[float]] = {"trl": [], "drillyard": []}
        self.tokens: list[int] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began = time.process_time(), time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._lap("trl")
        rows = our_rows(self.learner, len(self.tokens) + 1)
        self.learner.update(self.learner.measure(rows))
        self._lap("drillyard")
        self.tokens.append(sum(len(row.sample.positions) for row in rows))

    def _lap(self, name: str) -> None:
        self.cpu_s[name].append(round(time.process_time() - self._began[0], 2))
        self.wall_s[name].append(round(time.perf_counter() - self._began[1], 2))
        self.on_step_begin()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3)
    steps = parser.parse_args().steps
    import datasets  # the peer is not among our dependencies
    import trl

    turns = TakingTurns(Learner(TrainSettings(model=MODEL, train_embeddings=True, precision="fp32")))
    error = gradient_error(turns.learner)
    with tempfile.TemporaryDirectory() as scratch:
        config = trl.GRPOConfig(
            output_dir=scratch,
            max_steps=steps,
            num_generations=GROUP,
            per_device_train_batch_size=2 * GROUP,
            max_completion_length=NEW_TOKENS,
            learning_rate=1e-5,
            beta=0.0,
            use_cpu=not torch.cuda.is_available(),
            bf16=False,
            gradient_checkpointing=False,
            model_init_kwargs={"dtype": torch.float32},
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = trl.GRPOTrainer(
            model=MODEL,
            reward_funcs=lambda completions, **_: [float(n % 2) for n in range(len(completions))],
            args=config,
            train_dataset=datasets.Dataset.from_list([{"prompt": [{"role": "user", "content": p}]} for p in PROMPTS]),
            callbacks=[turns],
        )
        trainer.train()
    result = {"trl": trl.__version__, "threads": torch.get_num_threads(), "gradient_error": error}
    for name, times in (("cpu", turns.cpu_s), ("wall", turns.wall_s)):
        result |= {f"{name}_s": times, f"{name}_ratio": round(median(times["trl"]) / median(times["drillyard"]), 2)}
    print(json.dumps(result | {"our_reply_tokens": turns.tokens}))


if __name__ == "__main__":
    main()
