"""Shows the characters that would otherwise hide text or reorder it."""

import re

from markupsafe import Markup, escape

# The joiners U+200C and U+200D are left alone, since scripts and emoji need them.
_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff"
    "\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def _sign(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else "\u2421" if code == 0x7F else f"\u27e8U+{code:04X}\u27e9"


def visible(text: str) -> str:
    return _HIDDEN.sub(_sign, text)


def marked(text: str) -> Markup:
    """As HTML, where each sign is set off from the same sign typed as text."""
    return Markup(_HIDDEN.sub(lambda match: f'<i class="control">{_sign(match)}</i>', escape(text)))
