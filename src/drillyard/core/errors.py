"""Errors, sorted by whose failure they are. Anything else that is raised is a bug in drillyard."""

import difflib
from collections.abc import Iterable


class DrillyardError(Exception):
    """The job cannot run. The message gives the cause and the next step, and is shown without a traceback."""


class UsageError(DrillyardError):
    """A flag or setting is wrong."""


class TaskError(DrillyardError):
    """One task is malformed or does not build. Trying again will not help, and other tasks are not affected."""

    cause = "malformed"
    """Reports group these errors by this text."""


class Refused(TaskError):
    """A task asks for something that we do not offer, or for more than the user allows."""

    cause = "refused"


class Unbuildable(TaskError):
    """A task's image does not build, or its services do not start."""

    cause = "cannot build"


class Ungradable(TaskError):
    """A task's verifier gives no verdict even where no agent has acted."""

    cause = "grader cannot run"


class Unreachable(TaskError):
    """A task's build or verifier fetches something that cannot be reached from this host."""

    cause = "needs the network"


class FaultError(DrillyardError):
    """Something of ours failed during an episode: a server, a device, a grader. The episode gets no reward."""


class RefusedPrompt(FaultError):
    """A server or a chat template will not take these messages. An outside agent is told, and may send others."""


class OutOfTime(TimeoutError):
    """An environment that keeps the episode's clock itself, as a task server does, says that the time is up."""


class ContextOverflow(DrillyardError):
    """The prompt leaves the policy no room to reply."""


def cause_of(error: BaseException) -> str:
    """The error as text. Some errors, such as httpx's timeouts, have no message of their own."""
    return str(error) or type(error).__name__


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest known one, or else all of them."""
    names = sorted(known)
    if near := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."
