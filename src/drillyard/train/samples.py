"""From an episode to training samples, using only the token ids that the policy read and sampled."""

from dataclasses import dataclass

from drillyard.core.records import Episode, Image


@dataclass(frozen=True)
class Sample:
    """One token sequence. What carries loss is known by position, never by token value: padding may equal EOS."""

    ids: tuple[int, ...]
    positions: tuple[int, ...]
    """Where in `ids` the policy sampled. All else is prompt or observation: attended to, but without loss."""
    logprobs: tuple[float, ...]
    """The logprob that each of `positions` had when it was sampled."""
    turns: tuple[int, ...]
    """Which turn of the episode each of `positions` belongs to."""
    images: tuple[Image, ...] = ()


def samples_of(episode: Episode, *, merge: bool = True) -> list[Sample]:
    """Each sampled token is in exactly one sample. A turn whose tokens extend the last sample's is merged into it."""
    samples: list[Sample] = []
    for index, turn in enumerate(episode.turns):
        if (tokens := turn.reply.tokens) is None:
            raise ValueError("Training needs a policy that reports its tokens.")
        ids = tokens.prompt_ids + tokens.sampled_ids
        before = Sample((), (), (), ())
        if merge and samples:
            last = samples[-1]
            if tokens.prompt_ids[: len(last.ids)] == last.ids and tokens.images[: len(last.images)] == last.images:
                before = samples.pop()
        samples.append(
            Sample(
                ids=ids,
                positions=(*before.positions, *range(len(tokens.prompt_ids), len(ids))),
                logprobs=before.logprobs + tokens.logprobs,
                turns=before.turns + (index,) * len(tokens.sampled_ids),
                images=tokens.images,
            )
        )
    return samples
