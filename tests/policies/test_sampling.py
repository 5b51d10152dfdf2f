"""The sampler and the prefix tree against the plain model, which reads one sequence at a time."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from drillyard import DrillyardError
from drillyard.core.settings import ModelSettings
from drillyard.policies import decoding, sampling
from drillyard.policies import tree as trees
from drillyard.policies.cache import Prefixes, common_length
from drillyard.policies.model import Model
from drillyard.policies.sampling import Request, sample
from drillyard.policies.tree import Tree, pack

sequences = st.lists(st.lists(st.integers(3, 5), min_size=1, max_size=7).map(tuple), min_size=1, max_size=8)
REQUESTS = [Request(prompt, 6, 0.6, seed) for seed, prompt in enumerate([(5, 6, 7)] * 3 + [(5, 6), (5, 7, 7, 7), (4,)])]
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}


def small(folder, tokenizer, kind="Llama", **more):
    """Eight tokens, of which one ends a turn, so that replies often agree, part and end."""
    torch.manual_seed(0)
    values = SIZES | {"vocab_size": 8, "num_hidden_layers": 2, "initializer_range": 0.3, "eos_token_id": 2} | more
    config = getattr(transformers, f"{kind}Config")(**values)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Model(ModelSettings(model=str(folder)))


@pytest.fixture(scope="module")
def tokenizer():
    from tokenizers import Tokenizer, decoders, models

    letters = Tokenizer(models.BPE({letter: n for n, letter in enumerate("?.$abcde")}, [], unk_token="?"))
    letters.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="$", chat_template="unused")


@pytest.fixture(scope="module")
def model(tmp_path_factory, tokenizer):
    return small(tmp_path_factory.mktemp("small"), tokenizer)


@torch.no_grad()
def plain(model, ids, temperature=1.0):
    return (model.net(torch.tensor([ids]), use_cache=False).logits[0] / temperature).log_softmax(-1)


def assert_plain(model, replies, temperature):
    for tokens in replies:
        logprobs = plain(model, tokens.prompt_ids + tokens.sampled_ids, temperature)[len(tokens.prompt_ids) - 1 :]
        expected = [logprobs[at, token].item() for at, token in enumerate(tokens.sampled_ids)]
        assert tokens.logprobs == pytest.approx(expected, abs=1e-4)


@contextmanager
def tokens_read(model):
    counts = []
    model.prefixes.clear()
    with model.net.register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].numel())):
        yield counts


@given(sequences, st.integers(1, 12))
def test_each_node_of_a_tree_gets_the_output_of_its_own_sequence(model, sequences, block):
    tree = Tree()
    paths = [tree.add(ids) for ids in sequences]
    with patch.object(trees, "_BLOCK_NODES", block), torch.no_grad():
        logprobs = model.read(tree, range(len(tree))).logits_NV.log_softmax(-1)
    for ids, path in zip(sequences, paths, strict=True):
        torch.testing.assert_close(logprobs[path], plain(model, ids), atol=1e-4, rtol=0)


@given(sequences, st.integers(1, 12))
def test_packing_leaves_no_sequence_out(sequences, budget):
    assert sorted(index for group in pack(sequences, budget) for index in group) == list(range(len(sequences)))


@given(sequences, st.integers(1, 5), st.integers(1, 9), st.sampled_from([0, 4000, 10**9]))
def test_replies_do_not_depend_on_rounds_chunks_or_memory(model, prompts, round_tokens, chunk, memory):
    requests = [Request(prompt, 2 + seed % 5, 0.6, seed) for seed, prompt in enumerate(prompts * 2)]
    with (
        patch.object(sampling, "_ROUND_TOKENS", round_tokens),
        patch.object(decoding, "_PREFILL_TOKENS", chunk),
        patch.multiple(model, cache_bytes=memory, prefixes=Prefixes(memory)),
    ):
        replies = sample(model, requests)
        assert model.prefixes.bytes <= memory
    assert_plain(model, replies, 0.6)
    again = sample(model, requests[::-1])[::-1]  # on whatever earlier examples left in the cache
    assert [tokens.sampled_ids for tokens in again] == [tokens.sampled_ids for tokens in replies]


def test_sixteen_turns_read_no_token_twice(model):
    histories = [(3, 4, 5) * 20] * 4
    with tokens_read(model) as counts, patch.object(sampling, "_ROUND_TOKENS", 3):
        for turn in range(16):
            replies = sample(model, [Request(ids, 5, 1, 4 * turn + n) for n, ids in enumerate(histories)])
            histories = [(*tokens.prompt_ids, *tokens.sampled_ids, n + 3, 7) for n, tokens in enumerate(replies)]
    distinct = Tree()
    for tokens in replies:
        distinct.add(tokens.prompt_ids + tokens.sampled_ids[:-1])
    assert sum(counts) == len(distinct)
    assert_plain(model, replies, 1)


@given(sequences, sequences)
def test_the_cache_finds_the_longest_prefix_that_it_has(kept, asked):
    prefixes = Prefixes(10**6)
    for key in kept:
        prefixes.keep(key, torch.tensor(key)[:, None])
    for key in asked:
        found = prefixes.longest(key)
        expected = key[: max(common_length(key, other) for other in kept)]
        assert (() if found is None else tuple(found[:, 0].tolist())) == expected


@pytest.mark.parametrize("top_p", [1, 0.6])
def test_tokens_are_drawn_as_often_as_they_are_likely(model, top_p):
    chances, order = plain(model, (3, 4))[-1].exp().sort(descending=True)
    chances[1:] *= chances.cumsum(0)[:-1] < top_p
    replies = sample(model, [Request((3, 4), 1, 1, seed, top_p=top_p) for seed in range(3000)])
    counts = Counter(tokens.sampled_ids[0] for tokens in replies)
    assert [counts[token] / 3000 for token in order.tolist()] == pytest.approx(chances / chances.sum(), abs=0.025)
    assert len(counts) <= chances.count_nonzero() and (top_p == 1 or len(counts) < 8)
    assert_plain(model, replies[:9], 1)


def test_a_reply_ends_with_the_token_that_completes_a_stop_text(model):
    whole = max(sample(model, [Request((3,), 12, 2, seed) for seed in range(20)]), key=lambda t: len(t.sampled_ids))
    text = model.chat.decode(whole.sampled_ids)
    stopped = sample(model, [Request((3,), 12, 2, seed, stop=("zz", text[3:6])) for seed in range(20)])
    assert whole.sampled_ids[: text.index(text[3:6]) + 3] in [tokens.sampled_ids for tokens in stopped]


@pytest.mark.parametrize(
    ("kind", "more", "branches", "plain_head"),
    [
        ("Qwen3", {}, True, True),
        ("Granite", {"logits_scaling": 4.0}, True, False),
        ("Mistral", {"sliding_window": 4}, False, True),
        ("Lfm2", {"layer_types": ["conv", "full_attention"]}, False, True),
    ],
)
def test_other_architectures_sample_their_own_logprobs(tmp_path, tokenizer, kind, more, branches, plain_head):
    model = small(tmp_path, tokenizer, kind, **more)
    assert (model.branches, model.has_plain_head) == (branches, plain_head)
    assert_plain(model, sample(model, REQUESTS), 0.6)


def test_damaged_weights_are_named(tmp_path, tokenizer):
    model = small(tmp_path, tokenizer)
    model.net.lm_head.weight.data[3] = torch.nan
    with pytest.raises(DrillyardError, match="not finite"):
        sample(model, REQUESTS)
