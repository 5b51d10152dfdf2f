"""Turns a reference solution into replies. It sees only the agent's screen, and has only the agent's actions."""

from collections.abc import Callable, Generator, Iterator, Sequence

from drillyard.worlds.android.actions import reply_of
from drillyard.worlds.android.screen import Element, Screen
from drillyard.worlds.android.spec import Move

DONE = reply_of("status", goal_status="complete")
GIVE_UP = reply_of("status", goal_status="infeasible")


def solve(moves: Sequence[Move], look: Callable[[], Screen]) -> Iterator[str]:
    """Stops short of claiming success if something that it must touch or read is nowhere on the page."""
    for move in moves:
        if move.do == "open":
            yield reply_of("open_app", app_name=move.on)
        elif move.do == "back":
            yield reply_of("navigate_back")
        elif move.do == "answer":
            yield reply_of("answer", text=move.text)
        elif (index := (yield from _find(move, look))) is None:
            return
        elif move.do == "type":
            replacing = {"clear_text": True} if look().elements[index].detail else {}
            yield reply_of("input_text", index=index, text=move.text, **replacing)
        elif move.do != "read":
            yield reply_of("click" if move.do == "tap" else "long_press", index=index)
    yield DONE


def _find(move: Move, look: Callable[[], Screen]) -> Generator[str, None, int | None]:
    for direction in ("down", "up"):
        before: Sequence[Element] | None = None
        while (elements := look().elements) != before:
            for index, element in enumerate(elements):
                if _fits(move, element):
                    return index
            before = elements
            yield reply_of("scroll", direction=direction)
    return None


def _fits(move: Move, element: Element) -> bool:
    if move.do == "read":
        return move.on in ("", element.text) and (move.text in element.detail or move.text in element.text)
    return element.text == move.on and (element.role == "field") == (move.do == "type")
