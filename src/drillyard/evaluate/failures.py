"""Names the ways in which an episode failed. An episode can show several, so their shares need not add up to 1."""

from collections import Counter

from drillyard.core.records import Episode

KINDS = ("repeating", "out_of_turns", "wrong_done", "bad_format", "out_of_context", "out_of_time", "wrecked")
_REPEATS = 3


def failure_kinds(episode: Episode) -> tuple[str, ...]:
    """Empty for an episode that passed or was a fault."""
    if episode.passed or not episode.grade:
        return ()
    # A reply that the episode's clock cut short was never understood or refused.
    steps = [turn.step for turn in (episode.turns[:-1] if episode.stop == "timeout" else episode.turns)]
    # With its result, since an action that keeps showing something new, such as scrolling, is no loop.
    tries = Counter((step.action, *(m.text for m in step.observation)) for step in steps if step.action is not None)
    invalid = len(steps) - tries.total()
    shows = (
        max(tries.values(), default=0) >= _REPEATS,
        episode.stop == "max_turns",
        episode.stop == "done" and bool(steps) and steps[-1].action is not None,
        invalid > 0 and 2 * invalid >= len(steps),
        episode.stop in ("context", "tokens"),
        episode.stop == "timeout",
        episode.stop == "wrecked",
    )
    return tuple(kind for kind, shown in zip(KINDS, shows, strict=True) if shown)
