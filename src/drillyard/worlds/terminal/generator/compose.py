"""Joins drafts of simple families into one long task. Each part has a folder of its own."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.family import WORKDIR, Draft, all_families

_MIN_STEPS, _MAX_STEPS = 9, 13
"""Of the parts together. With two more steps and `done`, a task fits the world's 16 turns."""


@dataclass(frozen=True)
class Part:
    family: str
    folder: str
    draft: Draft
    wanted: bool
    """Otherwise it is a decoy, which the agent must tell from the rest and leave alone."""


def draw_parts(rng: Random) -> list[Part]:
    """In no particular order, and each of another family."""
    known = all_families()
    names = common.shuffled(rng, (name for name in known if known[name].difficulty != "hard"))
    parts: list[Part] = []
    steps, decoys = 0, rng.randint(1, 2)
    for name, noun in zip(names, common.nouns(rng, 40), strict=False):
        draft = known[name].draft(rng)
        if steps < _MIN_STEPS and steps + len(draft.steps) <= _MAX_STEPS:
            steps += len(draft.steps)
            parts.append(Part(name, f"projects/{noun}", draft, wanted=True))
        elif decoys and not draft.setup and (draft.touches or draft.chmods):  # its files show if it was left alone
            decoys -= 1
            parts.append(Part(name, f"projects/{noun}", draft, wanted=False))
        if steps >= _MIN_STEPS and not decoys:
            break
    return rng.sample(parts, len(parts))


def compose(frame: Draft, parts: Sequence[Part]) -> Draft:
    """The frame says where the parts are described. Its first step comes before theirs, and its others after."""
    files: dict[str, str] = dict(frame.files)
    steps, checks, touches, setup = [frame.steps[0]], list(frame.checks), list(frame.touches), frame.setup
    chmods = [f"{part.folder}/{path}" for part in parts if part.wanted for path in part.draft.chmods]
    carried = [f"{part.folder}/{path}" for part in parts if part.wanted for path in part.draft.carried]
    for part in parts:
        files |= _within(part.folder, part.draft.files)
        if part.wanted:
            steps += [f"cd {WORKDIR}/{part.folder}\n{part.draft.steps[0]}", *part.draft.steps[1:]]
            checks += [f"os.chdir({part.folder!r})\n{check}" for check in part.draft.checks]
            touches += [f"{part.folder}/{path}" for path in part.draft.touches]
            setup += f"cd {WORKDIR}/{part.folder}\n{part.draft.setup.strip()}\n" if part.draft.setup else ""
    steps += [f"cd {WORKDIR}\n{step}" for step in frame.steps[1:]]
    names = sorted(part.family for part in parts)
    frame = dataclasses.replace(frame, parts=names, chmods=chmods, carried=carried)
    return dataclasses.replace(frame, files=files, steps=steps, checks=checks, touches=touches, setup=setup)


def _within(folder: str, files: Mapping[str, str]) -> dict[str, str]:
    return {f"{folder}/{path}": text for path, text in files.items()}
