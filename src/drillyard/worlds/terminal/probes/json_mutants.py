"""Wrong versions of a result in JSON."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

from drillyard.worlds.terminal.probes.values import LOOKED_AT, TOKEN, Mutant, Result, parsed, rival_of, spread
from drillyard.worlds.terminal.probes.wording import has_word

_SAMPLING = re.compile(r"(?i)\b(?:examples?|samples?|ties?|tied)\b")
_NO_MORE_KEYS = re.compile(r"(?i)\b(?:exactly|only|no other)\b (?:\w+ ){0,3}(?:keys|fields)\b")
_TYPED = re.compile(r"(?i)\b(?:integers?|booleans?|JSON numbers?|as (?:an? )?numbers?|not (?:as )?(?:a )?strings?)\b")
_MAX_KEYS, _MAX_JSON_DEPTH = 8, 30
_Path = tuple[str | int, ...]


def _places(value: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    yield path, value
    if isinstance(value, dict | list) and len(path) < _MAX_JSON_DEPTH:
        for key in spread(list(value) if isinstance(value, dict) else range(len(value)), LOOKED_AT)[::-1]:
            yield from _places(value[key], (*path, key))


def _edited(value: Any, path: _Path, new: Any) -> str:
    inner: Any
    top = inner = [copy.deepcopy(value)]
    *route, key = (0, *path)
    for step in route:
        inner = inner[step]
    inner[key] = new
    return _dumped(top[0]) + "\n"


def _dumped(value: Any) -> str:
    """A lone surrogate, which no UTF-8 file can hold, stays an escape."""
    return json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode()


def of_json(result: Result, value: Any) -> Iterator[Mutant]:
    old, places = dict(_places(parsed(result.old or ""))), dict(_places(value))
    alike: dict[_Path, list[tuple[_Path, Any]]] = {}
    for path, leaf in places.items():
        tokens = [] if isinstance(leaf, dict | list | None) else list(TOKEN.finditer(shown := _shown(leaf)))
        if not tokens:
            continue
        token = max(tokens[::-1], key=lambda token: token[0][0].isdigit())
        key = next((step for step in path[::-1] if isinstance(step, str)), "")
        if result.must_keep_the_rest if old.get(path) == leaf else result.is_fixed(token[0], f"{key} {shown}"):
            wrong = shown[: token.start()] + result.changed(token[0]) + shown[token.end() :]
            shape = tuple(step if isinstance(step, str) else 0 for step in path)
            alike.setdefault(shape, []).append((path, wrong if isinstance(leaf, str) else parsed(f"[{wrong}]")))
            is_singled_out = isinstance(leaf, str) and shape == path and path not in old
            if is_singled_out and not _SAMPLING.search(result.said) and (rival := rival_of(result, leaf)):
                alike[shape].append((path, rival))  # a check against the known values lets this through
    picked = [pair for group in spread(list(alike.values()), _MAX_KEYS) for pair in spread(group, 2)]
    for path, wrong in picked[: _MAX_KEYS + 2]:
        if wrong:
            new, where = wrong if isinstance(wrong, str) else wrong[0], ".".join(map(str, path))
            was = _dumped(places[path])
            what = f"has {_dumped(new)[:80]} for {was[:80]} at {_dumped(where)[1:-1][:80]}"
            yield Mutant(what, _edited(value, path, new), was if was in result.text else result.text)
    gone = [path for path in old if path not in places and isinstance(places.get(path[:-1]), dict)]
    for path in [path for path in gone if has_word(result.said, str(path[-1]))][-2:]:
        yield Mutant(f"still has the key {_dumped(path[-1])[:80]}", _edited(value, path, old[path]))
    if isinstance(value, dict) and picked and _NO_MORE_KEYS.search(result.said):
        yield Mutant("has an extra key", _edited(value, ("extra",), 1))
    if _TYPED.search(result.said):
        for path in [path for path, _ in picked if not isinstance(places[path], str)][-1:]:
            yield Mutant(f"has {_dumped(places[path])} as a string", _edited(value, path, _dumped(places[path])))
    if isinstance(value, dict) and isinstance(before := old[()], dict):
        edits = {key: inner for key, inner in value.items() if before.get(key) != inner}
        if edits and len(edits) < len(value):
            yield Mutant("has lost all the keys that were to stay", _edited(value, (), edits))
    lists = [path for path, inner in places.items() if isinstance(inner, list) and inner != old.get(path)]
    lists = [path for path in lists if any(leaf[: len(path)] == path for leaf, _ in picked)]
    for path in sorted(lists, key=lambda path: -len(places[path]))[:1]:
        items = places[path]
        yield Mutant("lacks the last item of a list", _edited(value, path, items[:-1]))
        if result.takes_no_more and isinstance(items[-1], str) and items[-1]:
            yield Mutant("has an extra item in a list", _edited(value, path, [*items, result.changed(items[-1])]))
        if result.is_ordered and items != items[::-1]:
            yield Mutant("has a list in the wrong order", _edited(value, path, items[::-1]), result.text)


def _shown(leaf: object) -> str:
    return leaf if isinstance(leaf, str) else json.dumps(leaf)
