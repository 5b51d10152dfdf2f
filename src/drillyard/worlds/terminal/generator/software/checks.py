"""How a set-up's behaviour is observed, and the checks that all set-ups share."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_WORD = "[A-Za-z0-9][A-Za-z0-9_-]*"
_MAX_NEW_WORDS = 40


class Check(NamedTuple):
    behaviour: str
    """A promise of the README, or a demand of the instruction."""
    command: str
    """Bash. The checks run in order, in one shell, and may bring data that the agent has not seen."""
    prints: str


def each(behaviour: str, command: str, prints: Mapping[str, str]) -> Check:
    """Runs `command` with each key of `prints` as `$it`."""
    return Check(behaviour, f"for it in {shlex.join(prints)}; do {command}; done", " ".join(prints.values()))


def no_trial_data(listing: str, *own: str) -> Check:
    """That the command `listing` prints no line but the set-up's `own`. It goes before checks that bring data."""
    patterns = " ".join(f"-e {shlex.quote(line)}" for line in ("", *own))
    return Check("the data that was added to try it is gone", f"{{ {listing}; }} | grep -vxF {patterns}", "")


def not_open_to_all(places: str) -> Check:
    found = f"find {places} -type f,d -perm -o+w -o -type f -perm -u+s"
    return Check("nothing is writable by everyone, or runs with its owner's rights", found, "")


def still_there(files: Mapping[str, str]) -> Check:
    digest = hashlib.sha256("".join(files.values()).encode()).hexdigest()
    return Check("running it leaves the given files alone", f"cat {shlex.join(files)} | sha256sum", f"{digest} -")


def defining_new_words(working: Iterable[str]) -> str:
    """Bash for `new_words`, which prints the words of its input that are in no text of the `working` set-up.

    A mend that treats some name specially has to spell it. So the checks try these words too, wherever a name can go.
    """
    known = shlex.quote("\n".join(sorted({word for text in working for word in re.findall(_WORD, text)})))
    words = rf"grep -avE '^\s*(#|--)' | grep -aoE '{_WORD}' | grep -vxF {known} | grep -xE '.{{,40}}'"
    return f"new_words() {{ {words} | sort -u | head -n {_MAX_NEW_WORDS}; }}"
