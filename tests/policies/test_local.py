import pytest
import torch
from support import MODEL, make_task

from drillyard.core.records import Message, Tokens
from drillyard.core.settings import Limits, ModelSettings
from drillyard.policies.linear import Linear
from drillyard.policies.local import LocalPolicy
from drillyard.policies.model import Model
from drillyard.policies.sampling import Request, sample
from drillyard.policies.transcript import Transcript
from drillyard.rollout.runners import run_episode


@pytest.fixture(scope="module")
def model(tiny_model):
    return Model(ModelSettings(model=tiny_model))


def test_an_unusual_split_of_a_word_stays_in_later_prompts(model):
    chat, opening = model.chat, [Message.of("user", "Say hello.")]
    odd = tuple(token for letter in "hello" for token in chat.encode(letter))
    transcript = Transcript(chat, 1000)
    first = Tokens(prompt_ids=chat.prompt_ids(opening), sampled_ids=(*odd, *model.end_ids), logprobs=())
    transcript.read(transcript.ask(opening, 9), first)
    history = [*opening, Message.of("assistant", "hello"), Message.of("user", "Again.")]
    ids = transcript.ask(history, 9).ids
    assert ids[: len(first.prompt_ids) + 5] == first.prompt_ids + odd
    assert ids != chat.prompt_ids(history) and chat.decode(ids) == chat.decode(chat.prompt_ids(history))


async def test_a_full_context_stops_the_episode_by_name(tiny_model):
    async with LocalPolicy(Model(ModelSettings(model=tiny_model, context_tokens=160))) as policy:
        episode = await run_episode(make_task(), policy, Limits(max_tokens=8))
    assert episode.stop == "context" and episode.grade and len(episode.turns) > 1
    assert all(len(turn.reply.tokens.prompt_ids) + 8 <= 160 for turn in episode.turns)


def test_the_real_model_answers_as_generate_does():
    model = Model(ModelSettings(model=MODEL))
    prompts = [model.chat.prompt_ids([Message.of("user", text)]) for text in ("What is 2 + 2?", "Name a colour.")]
    for prompt, tokens in zip(prompts, sample(model, [Request(ids, 6, 0, 0) for ids in prompts]), strict=True):
        expected = model.net.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False)[0, len(prompt) :]
        assert list(tokens.sampled_ids) == expected.tolist()


@pytest.mark.parametrize("bias", [True, False])
def test_the_faster_linear_layer_computes_what_torchs_does(bias):
    torch.manual_seed(0)
    plain, fast, given = torch.nn.Linear(37, 21, bias), Linear(37, 21, bias), torch.randn(2, 37, 5, requires_grad=True)
    fast.load_state_dict(plain.state_dict())
    results = []
    for layer in (plain, fast):
        output = layer(given.transpose(1, 2))
        results.append([output, *torch.autograd.grad(output.sin().sum(), [given, *layer.parameters()])])
    torch.testing.assert_close(*results)
