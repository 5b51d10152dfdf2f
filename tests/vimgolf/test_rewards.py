import pytest
from hypothesis import given
from hypothesis import strategies as st

from drillyard.worlds.vimgolf.challenge import Challenge
from drillyard.worlds.vimgolf.rewards import GolfOptions, RewardTracker, edit_score

TEXT = st.text("ab\n", max_size=12)


@pytest.mark.parametrize(
    ("buffer", "score"), [("aaaa", 0), ("baaa", 1 / 16), ("bbba", 9 / 16), ("bbbb", 1), ("bbbbb", 3 / 4), ("c" * 99, 0)]
)
def test_edit_scores_worked_by_hand(buffer, score):
    assert edit_score("aaaa", buffer, "bbbb") == pytest.approx(score)


@given(TEXT, TEXT, TEXT)
def test_only_the_target_has_a_full_edit_score(before, buffer, target):
    for start in (before, target):
        score = edit_score(start, buffer, target)
        assert 0 <= score <= 1 and (score == 1) == (buffer == target)


@given(st.lists(st.floats(0, 1), max_size=30), st.booleans(), st.floats(0, 2))
def test_no_run_of_turns_beats_solving_at_once(edits, solves, bonus):
    challenge, options = Challenge(input="a", target="b"), GolfOptions(keystroke_bonus=bonus)
    at_once = RewardTracker(challenge, options).pay(1, solved_in=4)
    ledger = RewardTracker(challenge, options)
    rewards = [ledger.pay(0.5, edit=edit) for edit in edits] + ([ledger.pay(1, solved_in=4)] if solves else [])
    assert sum(rewards) == pytest.approx(ledger.total)
    assert ledger.total == at_once if solves else ledger.total <= 0.5 < at_once
