"""Two ways to write keys. Both are read into keystrokes: the bytes that an xterm sends, one item for each that counts.

By VimGolf's rules a special key is one keystroke, a character is one for each of its bytes, and a focus event is none.
"""

import re
from collections.abc import Iterable, Iterator


def _named() -> Iterator[tuple[str, bytes]]:
    for code in range(32):
        yield f"c-{chr(code + 64).lower()}", bytes([code])
    for code in range(256):
        yield f"0x{code:02x}", bytes([code])
    characters = {
        "\x1b": "esc",
        "\r": "cr enter return kenter",
        "\n": "nl lf eol",
        "\t": "tab",
        "\x7f": "bs",
        "\0": "nul ff-58",
        " ": "space",
        "<": "lt",
        "|": "bar",
        "\\": "bslash",
        "+": "kplus",
        "-": "kminus",
        "*": "kmultiply",
        "/": "kdivide",
        ".": "kpoint",
    } | {str(digit): f"k{digit}" for digit in range(10)}
    for character, names in characters.items():
        yield from ((name, character.encode()) for name in names.split())
    letters = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F", "khome": "H", "kend": "F"}
    numbers = {"insert": 2, "kinsert": 2, "del": 3, "kdel": 3, "pageup": 5, "kpageup": 5, "pagedown": 6, "kpagedown": 6}
    numbers |= {f"f{n}": code for n, code in enumerate((11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 23, 24), 1)}
    for prefix, modifier in (("", ""), ("s-", ";2"), ("c-", ";5"), ("c-s-", ";6")):
        for name, letter in letters.items():
            yield prefix + name, f"\x1b[{'1' if modifier else ''}{modifier}{letter}".encode()
        for name, number in numbers.items():
            yield prefix + name, f"\x1b[{number}{modifier}~".encode()
    yield from {"s-tab": b"\x1b[Z", "fe-58": b"\x80"}.items()
    # Vim's own codes for Ctrl with Left, Right, Home and End, which older clients published without a name.
    yield from ((f"fd-{code}", f"\x1b[1;5{letter}".encode()) for code, letter in enumerate("DCHF", 55))


_KEYS = dict(_named())
_NAMES = {key: name for name, key in reversed(_KEYS.items())} | {b"\x1b": "Esc", b"\r": "CR", b"<": "lt"}
_FREE = {"fd-35", "fd-60", "fd-61", "fd-62", "fd-63"}
_UNNAMED = re.compile(r"f[cd]-[0-9a-f]{2}")
_NOTATION = re.compile(r"<([^<>]{1,16})>")
_SEQUENCES = sorted({key for key in _KEYS.values() if len(key) > 1})
_KEYSTROKE = re.compile(b"|".join([*map(re.escape, _SEQUENCES), b"."]), re.DOTALL)
_SPELT = re.compile(rb"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|0[0-7]{2}|[ertnb\\])")
_LETTERS = {b"e": b"\x1b", b"r": b"\r", b"t": b"\t", b"n": b"\n", b"b": b"\x7f", b"\\": b"\\"}


def from_notation(text: str) -> list[bytes]:
    """Read VimGolf's notation, as in `cwnew<Esc>ZZ`. `<...>` is a key only if it names one, in any case."""
    keys: list[bytes] = []
    for index, part in enumerate(_NOTATION.split(text)):
        name = part.lower() if index % 2 and part.isascii() else ""
        if name in _KEYS:
            keys.append(_KEYS[name])
        elif not _UNNAMED.fullmatch(name):
            keys += (bytes([byte]) for byte in _utf8(f"<{part}>" if index % 2 else part))
        elif name not in _FREE:
            keys.append(b"")  # a mouse event or the like: it counts, and no keyboard can send it
    return keys


def from_terminal(text: str) -> list[bytes]:
    r"""Read what a terminal would send, with control characters raw or spelt out, as in `cwnew\x1bZZ`.

    A backslash that starts no escape stands for itself. `\x1bOA` is Esc and then `OA`, which edits mean far more often
    than the arrow key; that is `\x1b[A`.
    """
    return _KEYSTROKE.findall(_SPELT.sub(_unspell, _utf8(text)))


def to_terminal(keys: Iterable[bytes]) -> str:
    """Printable text that `from_terminal` reads as these keys, and that holds no tag."""
    short = {ord("\\"): r"\\", ord("\r"): r"\r"}
    text = "".join(short.get(b) or (chr(b) if 32 <= b < 127 else rf"\x{b:02x}") for b in b"".join(keys))
    return re.sub(r"<(?=/?(termexec|think)>)", r"\\x3c", text)


def to_notation(keys: Iterable[bytes]) -> str:
    """Printable text that `from_notation` reads as these keys."""
    return "".join(
        key.decode() if len(key) == 1 and 32 <= key[0] < 127 and key != b"<" else f"<{_NAMES[key]}>" for key in keys
    )


def _unspell(match: re.Match[bytes]) -> bytes:
    kind, digits = match[1][:1], match[1][1:]
    if kind == b"u":
        return _utf8(chr(int(digits, 16)))
    return _LETTERS.get(kind) or bytes([int(digits, 16 if kind == b"x" else 8)])


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # a model's JSON can hold half of a surrogate pair
