import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import MODEL, make_task

from drillyard.core.records import Message, Tokens
from drillyard.core.settings import Limits, ModelSettings
from drillyard.policies.linear import Linear
from drillyard.policies.local import LocalPolicy
from drillyard.policies.model import Model
from drillyard.policies.sampling import Request, sample
from drillyard.policies.transcript import Transcript
from drillyard.policies.tree import Tree, pack
from drillyard.rollout.runners import run_episode

sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8)
REQUESTS = [Request(prompt, 6, 0.6, seed) for seed, prompt in enumerate([(5, 6, 7)] * 3 + [(5, 6), (5, 9, 9, 9), (8,)])]


@pytest.fixture(scope="module")
def model(tiny_model):
    return Model(ModelSettings(model=tiny_model))


@torch.no_grad()
def plain_logprobs(model, tokens, temperature):
    ids = torch.tensor([tokens.prompt_ids + tokens.sampled_ids])
    logprobs = (model.net(ids).logits[0, :-1] / temperature).log_softmax(-1)
    return logprobs.gather(1, ids[0, 1:, None])[-len(tokens.sampled_ids) :, 0].tolist()


@given(sequences, st.data())
def test_each_node_sees_exactly_its_own_prefix(sequences, data):
    tree = Tree()
    paths = [tree.add(ids) for ids in sequences]
    start = data.draw(st.integers(0, len(tree) - 1))
    seen = tree.visible(start)
    for path in paths:
        for depth, node in enumerate(path):
            assert node < start or seen[node - start].nonzero().flatten().tolist() == path[: depth + 1]


@given(sequences, st.integers(1, 12))
def test_packing_leaves_no_sequence_out(sequences, budget):
    assert sorted(index for group in pack(sequences, budget) for index in group) == list(range(len(sequences)))


def test_logprobs_are_those_of_the_plain_model_at_that_temperature(model):
    assert model.branches
    replies = sample(model, REQUESTS)
    for tokens in replies:
        assert tokens.logprobs == pytest.approx(plain_logprobs(model, tokens, 0.6), abs=1e-4)
    assert len({tokens.sampled_ids for tokens in replies}) == len(replies)
    assert sample(model, REQUESTS[::-1]) == replies[::-1]


def test_a_reply_may_run_into_another_prompt(model):
    [alone] = sample(model, [Request((5, 6), 4, 0, 0)])
    together = sample(model, [Request((5, 6), 4, 0, 0), Request((5, 6, *alone.sampled_ids[:2], 7), 2, 0, 1)])
    assert together[0].sampled_ids == alone.sampled_ids


def test_a_model_with_a_sliding_window_is_read_one_sequence_at_a_time(model, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MistralConfig(
        vocab_size=64, num_hidden_layers=1, sliding_window=4, initializer_range=0.3, **sizes
    )
    transformers.MistralForCausalLM(config).save_pretrained(tmp_path)
    model.chat.tokenizer.save_pretrained(tmp_path)
    windowed = Model(ModelSettings(model=str(tmp_path)))
    assert not windowed.branches
    for tokens in sample(windowed, REQUESTS):
        assert tokens.logprobs == pytest.approx(plain_logprobs(windowed, tokens, 0.6), abs=1e-4)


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
