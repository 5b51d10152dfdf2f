"""Progress goes to the `drillyard` logger; the command line decides how to show it."""

import logging
import time

log = logging.getLogger("drillyard")


class Progress:
    """Logs a count now and then. Records carry `progress=(label, done, total)` for a handler that draws bars."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total = label, total
        self._done = 0
        self._shown = time.monotonic()

    def advance(self, note: str = "") -> None:
        self._done += 1
        if self._done == self._total or time.monotonic() - self._shown > 0.2:
            self._shown = time.monotonic()
            state = (self._label, self._done, self._total)
            log.info("%s %d/%d %s", *state, note, extra={"progress": state})
