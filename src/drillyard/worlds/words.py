"""Names and filler text for generated tasks."""

from random import Random

_WORDS = """
agenda alerts archive assets audit backup badges batch billing budget cache charts clients config contacts costs
coupons deploy design devices diary draft events export feeds forms goals guide history images import index invoice
issues items jobs journal keys labels ledger letters links manual media members memo menu metrics minutes models music
notes offers orders output papers parts photos plans prices profile queue quotes readings recipes records release
report results reviews roster routes rules sales samples schedule scores scripts sensors shifts sites slides specs
staff status stock summary survey tables tasks teams themes tickets tools topics totals travel updates users vendors
videos visits weather
"""
WORDS = _WORDS.split()
EXTENSIONS = ("txt", "md", "log", "csv", "cfg", "dat")


def names(rng: Random, count: int) -> list[str]:
    """Distinct file names."""
    return [f"{word}.{rng.choice(EXTENSIONS)}" for word in rng.sample(WORDS, count)]


def prose(rng: Random) -> str:
    return "".join(" ".join(rng.sample(WORDS, rng.randint(2, 5))) + "\n" for _ in range(rng.randint(2, 6)))


def filled(rng: Random, paths: list[str]) -> dict[str, str]:
    return {path: prose(rng) for path in paths}
