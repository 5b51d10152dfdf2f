"""The 80x24 terminal that a live Vim draws on."""

from contextlib import suppress

import pyte


class Screen:
    def __init__(self) -> None:
        self._cells = pyte.Screen(80, 24)
        self._stream = pyte.ByteStream(self._cells)

    def draw(self, data: bytes) -> None:
        # An agent can have Vim send any bytes. pyte raises on some sequences, and then carries on.
        with suppress(TypeError, ValueError, IndexError, KeyError, AssertionError, UnboundLocalError):
            self._stream.feed(data)

    @property
    def text(self) -> str:
        # Not pyte's `display`, which fails on a wide character that has been half overwritten.
        rows = (self._cells.buffer[y] for y in range(self._cells.lines))
        return "\n".join("".join(row[x].data for x in range(self._cells.columns)).rstrip() for row in rows)

    @property
    def cursor(self) -> tuple[int, int]:
        """Row and column on the screen, from 1."""
        return self._cells.cursor.y + 1, min(self._cells.cursor.x + 1, self._cells.columns)
