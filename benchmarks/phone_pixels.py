"""One real per-turn GRPO update of SmolVLM-256M-Instruct on phone screenshots, and proof that the pixels count.

python benchmarks/phone_pixels.py
"""

import argparse
import asyncio
import dataclasses
import io
import json
import time

import PIL.Image
import torch

from drillyard.core.records import Image
from drillyard.core.settings import Limits
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import run_episode
from drillyard.train.credit import Batch
from drillyard.train.demonstrations import TokenizedScript
from drillyard.train.learner import Learner
from drillyard.train.samples import Sample
from drillyard.train.settings import TrainSettings
from drillyard.worlds.android.actions import reply_of
from drillyard.worlds.android.generator import make_task
from drillyard.worlds.android.solver import DONE

SETTINGS = TrainSettings(
    model="HuggingFaceTB/SmolVLM-256M-Instruct",
    per_turn=True,
    limits=Limits(max_turns=2, max_tokens=32),
    options={"android": {"observation": "screenshot", "prompt": "terse"}},
)


def blank() -> Image:
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (360, 800), "grey").save(buffer, "PNG")
    return Image(png=buffer.getvalue())


async def main() -> None:
    """The untrained model never passes, which leaves GRPO nothing to compare. So the group's replies are dictated."""
    learner, task = Learner(SETTINGS), make_task("favourite_shown", 0)
    assert learner.model._vision
    learner.model._vision.processor.image_processor.do_image_splitting = False  # one tile a screenshot
    scripts = Script(reply_of("click", x=180, y=128), DONE), Script(DONE)
    group = [await run_episode(task, TokenizedScript(script, learner.model), settings=SETTINGS) for script in scripts]
    assert [episode.passed for episode in group] == [True, False]
    batch = Batch([group], SETTINGS).rows()
    tap = batch[0].sample

    def logprobs(sample: Sample) -> list[float]:
        with torch.no_grad():
            return list(learner.networks.read([sample])[0].tolist())

    seeing, blind = logprobs(tap), logprobs(dataclasses.replace(tap, images=(blank(),)))
    # Dictated replies have no sampler's logprobs to be checked against, so the trainer's own stand in.
    rows = [
        dataclasses.replace(row, sample=dataclasses.replace(row.sample, logprobs=tuple(logprobs(row.sample))))
        for row in batch
    ]
    patches = learner.model.net.model.vision_model.embeddings.patch_embedding.weight
    before, gradients = patches.detach().clone(), []
    patches.register_hook(lambda gradient: gradients.append(gradient.detach().clone()))
    metrics = learner.update(rows)
    result = {
        "rewards": [episode.grade.reward for episode in group if episode.grade],
        "sample_tokens": [len(row.sample.ids) for row in rows],
        "tap_logprob": sum(seeing),
        "tap_logprob_on_a_blank_screen": sum(blind),
        "tap_logprob_after": sum(logprobs(tap)),
        "grad_norm": metrics["grad_norm"],
        "patch_embedding_grad_norm": torch.stack(gradients).sum(0).norm().item(),
        "patch_embedding_moved": (patches - before).norm().item(),
        "cpu_s": round(time.process_time()),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    asyncio.run(main())
