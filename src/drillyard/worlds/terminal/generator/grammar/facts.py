"""Places in the sandbox where a task's parameters are found, beside the stale values that a hasty look would take."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from drillyard.worlds.terminal.generator.common import LOGINS, days, text
from drillyard.worlds.terminal.generator.grammar.steps import Fact


@dataclass(frozen=True)
class Store:
    words: str
    files: dict[str, str]
    """By absolute path."""
    look: str


def _layers(rng: Random, facts: Sequence[Fact]) -> Store:
    layers: dict[str, list[str]] = {
        name: [] for name in ("10-defaults.conf", "50-site.conf", "80-local.conf", "90-trial.conf.disabled")
    }
    names = list(layers)
    for fact in facts:
        at = rng.randint(0, 2)
        for index, name in enumerate(names):
            value = fact.value if index == at else fact.decoy
            if index in (at, 0) or rng.random() < 0.6:
                layers[name].append(f"{'# ' * (at < index < 3)}{fact.name} = {value}")
    words = (
        "Settings are in /work/settings, in the files that end in `.conf`. A file that is later by name overrides an "
        "earlier one, and `#` starts a comment."
    )
    files = {f"/work/settings/{name}": text([f"# {name[3:].split('.')[0]}", *lines]) for name, lines in layers.items()}
    return Store(words, files, "tail -n +1 /work/settings/*")


def _profiles(rng: Random, facts: Sequence[Fact]) -> Store:
    base, parent, active, other = rng.sample(("default", "staging", "nightly", "europe", "audit", "canary"), 4)
    profiles: dict[str, dict[str, object]] = {base: {}, parent: {"extends": base}, active: {"extends": parent}}
    profiles[other] = {"extends": base, **{fact.name: fact.decoy for fact in facts}}
    for fact in facts:
        at = rng.randint(0, 2)
        for index, name in enumerate((base, parent, active)[: at + 1]):
            profiles[name][fact.name] = fact.value if index == at else fact.decoy
    words = (
        "Settings are those of the active profile in /work/settings.json. A profile takes any that it lacks from the "
        "one that it extends."
    )
    content = json.dumps({"profiles": dict(sorted(profiles.items())), "active": active}, indent=2)
    return Store(words, {"/work/settings.json": f"{content}\n"}, "cat /work/settings.json")


def _decisions(rng: Random, facts: Sequence[Fact]) -> Store:
    events = []
    for fact in facts:
        first, second, third = days(rng, 3)
        events += [(first, fact.name, fact.decoy, "approved"), (second, fact.name, fact.value, "approved")]
        events.append((third, fact.name, fact.decoy, rng.choice(("rejected", "proposed"))))
    files = {
        f"/work/decisions/{number}.txt": text(
            [f"Date: {day}", f"By: {rng.choice(LOGINS)}", f"Status: {status}", "", f"Set {name} to {value}."]
        )
        for number, (day, name, value, status) in zip(rng.sample(range(100, 999), len(events)), events, strict=True)
    }
    words = "Each setting has the value of the approved decision about it in /work/decisions that has the latest date."
    return Store(words, files, "tail -n +1 /work/decisions/*")


def store(rng: Random, facts: Sequence[Fact]) -> Store:
    return rng.choice((_layers, _profiles, _decisions))(rng, facts)
