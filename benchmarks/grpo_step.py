"""One GRPO step, ours against TRL's GRPOTrainer: its time and peak memory. Needs `pip install trl`.

Both sample 8 replies to each of 2 prompts of 150 tokens and update every weight, without KL or gradient checkpointing,
and multiply with the same library. Each step runs in a process of its own, so that the peak is its own.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
import transformers
from scaled_model import CUDA, GROUP, clock, save, text_ids

from drillyard.core.records import Episode, Grade, Reply, Step, Task, Turn
from drillyard.policies import linear
from drillyard.policies.sampling import Request, sample
from drillyard.train.credit import Batch
from drillyard.train.learner import Learner
from drillyard.train.settings import TrainSettings


def ours(model: str, tokens: int) -> Callable[[], float]:
    """Rewards alternate, so that every sample has an advantage and none can be skipped."""
    learner = Learner(TrainSettings(model=model, train_embeddings=True, gradient_checkpointing=False))

    def step() -> float:
        began = clock()
        replies = sample(learner.model, [Request(text_ids(n // GROUP), tokens, 1.0, n) for n in range(2 * GROUP)])
        episodes = [
            Episode(
                task=Task(id="story", env="none", spec={}),
                turns=(Turn(reply=Reply(text="", tokens=reply), step=Step()),),
                stop="done",
                outcome=Grade(passed=bool(n % 2), reward=n % 2),
            )
            for n, reply in enumerate(replies)
        ]
        rows = Batch([episodes[:GROUP], episodes[GROUP:]], learner.settings).rows()
        assert learner.update(learner.measure(rows))["grad_norm"] > 0
        assert [len(row.sample.positions) for row in rows] == [tokens] * 2 * GROUP
        return clock() - began

    return step


class Stopwatch(transformers.TrainerCallback):
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.seconds = -clock()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds += clock()


def theirs(model: str, tokens: int, batch: int) -> Callable[[], float]:
    import datasets  # the peer is not among our dependencies
    import trl

    def rewards(completion_ids: list[list[int]], **_: Any) -> list[float]:
        assert list(map(len, completion_ids)) == [tokens] * 2 * GROUP
        return [float(n % 2) for n in range(2 * GROUP)]

    config = trl.GRPOConfig(
        output_dir=f"{model}/trl",
        max_steps=1,
        num_generations=GROUP,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=2 * GROUP // batch,
        max_completion_length=tokens,
        learning_rate=1e-5,
        beta=0.0,
        use_cpu=not CUDA,
        bf16=CUDA,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": torch.float32},
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    prompts = [{"prompt": " ".join(f"w{token}" for token in text_ids(n))} for n in (0, 1)]
    watch, rows = Stopwatch(), datasets.Dataset.from_list(prompts)
    trainer = trl.GRPOTrainer(model=model, reward_funcs=rewards, args=config, train_dataset=rows, callbacks=[watch])
    if not CUDA:
        linear.speed_up(trainer.model)

    def step() -> float:
        trainer.train()
        return watch.seconds

    return step


def measure(side: Callable[..., Callable[[], float]], *arguments: Any) -> dict[str, float]:
    with redirect_stdout(sys.stderr):
        seconds = side(*arguments)()
    peak = torch.cuda.max_memory_allocated() if CUDA else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"seconds": round(seconds, 2), "peak_mb": round(peak / 2**20)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[24, 512, 2048], help="in a reply")
    parser.add_argument("--layers", type=int, default=3, help="of SmolLM2-135M's 30")
    parser.add_argument(
        "--trl-batch", nargs="+", type=int, default=[16], help="samples in one of TRL's backward passes"
    )
    args = parser.parse_args()
    workers = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, workers:
        model = save(Path(scratch), args.layers)
        for tokens in args.tokens:
            own = workers.submit(measure, ours, model, tokens).result()
            for batch in args.trl_batch:
                peer = workers.submit(measure, theirs, model, tokens, batch).result()
                line = {"tokens": tokens, "drillyard": own, "trl": peer, "trl_batch": batch}
                print(json.dumps(line | {"faster_by": round(peer["seconds"] / own["seconds"], 2)}), flush=True)


if __name__ == "__main__":
    main()
