import math
from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drillyard.train.advantages import gae, group_advantages, returns, turn_advantages
from drillyard.train.losses import kl_estimate, policy_loss, value_loss

numbers = st.floats(-10, 10)


def test_returns_by_hand():
    assert returns([-0.1, 0, 10], 0.5) == pytest.approx([2.4, 5, 10])


def test_group_advantages_by_hand():
    assert group_advantages([1, 0, 0, 0]) == pytest.approx([math.sqrt(3), *[-1 / math.sqrt(3)] * 3])
    assert group_advantages([1, None, 0]) == [1, 0, -1]


@pytest.mark.parametrize("rewards", [[1, 1, None], [0.5, 0.5 + 1e-9, None], [None, None], [3]])
def test_faults_and_rounding_fake_no_spread(rewards):
    assert not any(group_advantages(rewards))


def test_turn_advantages_by_hand():
    # Episode means 0.75 and 0, so the mean is 0.375; mean squares about it are 0.203125 and 0.140625.
    deviation = math.sqrt(0.171875)
    first, second = turn_advantages([[0.5, 1], [0]])
    assert [*first, *second] == pytest.approx([0.125 / deviation, 0.625 / deviation, -0.375 / deviation])


@given(st.lists(st.tuples(numbers, st.integers(1, 5)), min_size=1, max_size=6))
def test_without_discount_every_turn_carries_its_episodes_advantage(episodes):
    found = turn_advantages([[reward] * turns for reward, turns in episodes])
    for own, expected in zip(found, group_advantages([reward for reward, _ in episodes]), strict=True):
        assert own == pytest.approx([expected] * len(own), abs=1e-6)


def test_gae_by_hand():
    # Deltas: 0.4 - 0.5 = -0.1 within turn 0; -0.1 + 0.5 * 0.6 - 0.4 = -0.2 across turns; 1 - 0.6 = 0.4 at the end.
    assert gae([-0.1, 1], [0, 0, 1], [0.5, 0.4, 0.6], 0.5, 0.8) == pytest.approx([-0.132, -0.04, 0.4])


@given(st.lists(st.tuples(numbers, st.lists(numbers, min_size=1, max_size=4)), min_size=1, max_size=5), st.floats(0, 1))
def test_gae_with_lambda_one_is_the_return_less_the_value(episode, gamma):
    rewards = [reward for reward, _ in episode]
    tokens = [(turn, value) for turn, (_, values) in enumerate(episode) for value in values]
    expected = [returns(rewards, gamma)[turn] - value for turn, value in tokens]
    assert gae(rewards, *zip(*tokens, strict=True), gamma, 1) == pytest.approx(expected, abs=1e-9)


def test_asymmetric_clipping_by_hand():
    ratio = torch.tensor([1.5, 1.25, 0.5, 0.5, 1.5], requires_grad=True)
    loss = policy_loss(ratio, torch.tensor([2.0, 2, 2, -1, -1]), 0.2, 0.28)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-2.56, -2.5, -1, 0.8, 1.5])
    assert ratio.grad.tolist() == [0, -2, -2, 0, 1]


def test_value_clipping_by_hand():
    values = torch.tensor([0.9, 0.6, 0.0], requires_grad=True)
    loss = value_loss(values, torch.full((3,), 0.5), torch.ones(3), 0.2)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([0.045, 0.08, 0.5])
    assert values.grad.tolist() == pytest.approx([0, -0.4, -1])


@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(-3, 3)), min_size=2, max_size=6))
def test_the_kl_estimate_is_unbiased_and_never_negative(logits):
    policy, reference = torch.tensor(logits, dtype=torch.float64).T.log_softmax(1)
    estimates = kl_estimate(policy, reference)
    assert estimates.min() >= -1e-12
    assert fmean(policy.exp() * estimates) == pytest.approx(fmean(policy.exp() * (policy - reference)), abs=1e-9)
