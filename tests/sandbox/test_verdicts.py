"""Reward files are read as Harbor reads them, and pytest's summary as Terminal-Bench does."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drillyard.sandbox.grading.breakage import unreached_hosts
from drillyard.sandbox.grading.rewards import main_reward, read_rewards, read_summary
from drillyard.sandbox.guard import asked_names


@pytest.mark.parametrize(
    ("name", "text", "reward"),
    [
        ("reward.txt", " 1.000 \r\n", 1),
        ("reward.txt", "-2", -2),
        ("reward.json", '{"reward": 7, "other": 0}', 7),
        ("reward.json", '{"right": true}', 1),
        ("reward.json", "{}", 0),
    ],
)
def test_what_harbor_accepts_gives_a_reward(name, text, reward):
    assert main_reward(read_rewards(name, text)) == reward


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("reward.txt", "", "empty"),
        ("reward.txt", "inf", "finite"),
        ("reward.txt", "1\n1", "not a number"),
        ("reward.json", "1", "only an object"),
        ("reward.json", '{"points": 9, "note": "checked"}', "'note'.*before reward.txt"),
    ],
)
def test_what_harbor_refuses_has_its_cause_named(name, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_rewards(name, text)


VALUES = st.floats() | st.integers() | st.text() | st.none()


@given(st.sampled_from(["reward.txt", "reward.json"]), st.text() | st.dictionaries(st.text(), VALUES).map(json.dumps))
def test_any_text_gives_a_finite_reward_or_a_cause(name, text):
    try:
        assert math.isfinite(main_reward(read_rewards(name, text)))
    except ValueError as error:
        assert str(error).startswith(name)


def test_only_the_summary_counts_and_skips_pass():
    printed = """PASSED early.py::test_x
=== short test summary info ===
\x1b[32mPASSED\x1b[0m a.py::TestA::test_a
SKIPPED [1] a.py:3: later
XPASS a.py::test_b
FAILED a.py::test_c - assert 0
PASSED a.py::test_d
ERROR a.py::test_d
=== 1 failed in 0.1s ==="""
    expected = {"TestA::test_a": True, "[1] a.py:3: later": True, "test_b": False, "test_c": False, "test_d": False}
    assert read_summary(printed) == expected


@pytest.mark.parametrize(
    ("instruction", "asked"),
    [
        ("Replace /usr/bin/jq with a wrapper.", True),
        ("The jq here is broken.", True),
        ("Use jq. Fix the report.", False),
        ("Fix the script that calls jq.", False),
    ],
)
def test_a_program_is_asked_for_only_as_the_object_of_a_change(instruction, asked):
    assert ("jq" in asked_names(instruction)) == asked


def test_only_a_host_that_the_tests_name_is_their_need():
    printed = "curl: (6) Could not resolve host: data.org\ncurl: (6) Could not resolve host: agent.org"
    assert unreached_hosts(printed, "get('https://data.org/a')") == ["data.org"]
