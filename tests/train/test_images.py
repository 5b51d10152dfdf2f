import dataclasses
import io

import PIL.Image
import pytest
import torch
import transformers
from toy_world import toy

from drillyard import DrillyardError, Episode, Grade, Image, Message, Step, Text
from drillyard.core.records import Turn
from drillyard.policies.local import LocalPolicy
from drillyard.train.credit import Batch
from drillyard.train.learner import Learner
from drillyard.train.settings import TrainSettings

VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def picture(colour):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (54, 120), colour).save(buffer, "PNG")
    return Image(png=buffer.getvalue())


def shown(colour):
    return Message(role="user", content=(Text(text="What is this <image>?"), picture(colour)))


@pytest.fixture(scope="module")
def tiny_vlm(tmp_path_factory):
    """SmolVLM's processor and architecture, with one small layer in each tower."""
    folder = tmp_path_factory.mktemp("tiny-vlm")
    config = transformers.AutoConfig.from_pretrained(VLM)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config.vision_config.update(sizes)
    config.text_config.update(sizes | {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.3})
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(VLM, do_image_splitting=False).save_pretrained(folder)
    return str(folder)


async def episode_of(policy, reward, *colours):
    prompt, turns = [], []
    with policy.episode(None, reward) as seat:
        for colour in colours:
            prompt.append(shown(colour))
            reply = await seat.reply(prompt, max_tokens=3, previous=turns[-1].reply if turns else None)
            prompt.append(Message.of("assistant", reply.text))
            turns.append(Turn(reply=reply, step=Step()))
    return Episode(task=toy("a"), turns=turns, stop="done", outcome=Grade(passed=bool(reward), reward=reward))


async def test_pixels_reach_the_loss_and_the_saved_model_still_sees(tiny_vlm, tmp_path):
    learner = Learner(TrainSettings(model=tiny_vlm, per_turn=True))
    async with LocalPolicy(learner.model) as policy:
        group = [await episode_of(policy, 1, "red", "blue"), await episode_of(policy, 0, "red", "green")]
    rows = Batch([group], learner.settings).rows()
    assert [len(row.sample.images) for row in rows] == [1, 2, 1, 2]
    assert learner.backward(rows)["logprob_gap"] < 1e-5
    assert learner.model.net.model.vision_model.embeddings.patch_embedding.weight.grad.norm() > 0
    other = dataclasses.replace(rows[0], sample=dataclasses.replace(rows[0].sample, images=(picture("white"),)))
    assert learner.backward([other])["logprob_gap"] > 1e-4
    learner.networks.save(tmp_path)
    assert Learner(TrainSettings(model=str(tmp_path / "model"))).backward(rows)["logprob_gap"] < 1e-5


async def test_a_text_model_refuses_images(tiny_model):
    async with LocalPolicy(Learner(TrainSettings(model=tiny_model)).model) as policy:
        with pytest.raises(DrillyardError, match="vision-language"):
            await episode_of(policy, 1, "red")
