"""Reads what an English instruction demands and what it leaves free, and so whether a changed result is wrong."""

import re
from functools import partial

_cue = partial(re.compile, flags=re.IGNORECASE)
_MANNER = r"order|language|tools?|method|way|layout|format\w*|indent\w*|depth|spacing|whitespace|case|approach"
_FREE_MANNER = _cue(
    rf"\b(?:any|whatever|whichever|your own) (?:\w+ )?(?:{_MANNER})\b[^.,;]*|\bhow(?:ever)? you\b[^.,;]*"
    rf"|\bof your own\b|\bin your own words\b|\b(?:{_MANNER})\b[^.;]{{0,40}}(?:up to you|your choice|(?:is|are) free)"
    rf"|\b(?:choose|pick) the (?:{_MANNER})\b|(?:\bwithout|\bnot|n't|\bnever) (?:\w+ ){{1,4}}any\b"
)
CHOICE = _cue(
    r"\b(?:choose|pick(?! out| up)|invent|make up|think of|come up with|random\w*|arbitrary|whatever|whichever)\b"
    r"|\byour (?:own|choice|choosing)\b|\bup to you\b|\byou (?:like|want|prefer|wish|see fit)\b|\b(?:is|are) free\b"
    r"|\bany (?:one|valid|free|unused|such|two|three|\d+|of th[eo]\w*)\b|\b(?:write|use|put|select|be|to|with) any\b"
    r"|\b(?:will do|(?:is|are) (?:fine|accept\w+))\b|\bmore than one (?:right|valid|correct)\b"
    r"|\b(?:of|name|select|give|find|write) (?:one|some) (?!(?:a|per|line|row|number|word|file|for|on|decimal)\b)"
    r"|\bnot matter which\b|\bas (?:many|much)\b[^.]{0,40} as (?:possible|you can)\b"
)
"""The agent decides on a value."""
LEEWAY = _cue(
    rf"{CHOICE.pattern}|\bat (?:least|most)\b|\bor (?:more|less|fewer|higher|lower|later|above|below|greater)\b"
    r"|\b(?:between|either|above|below|under|over|unused|such as|for example|e\.g|like|minimum|maximum|suitable"
    r"|sensible|reasonable|placeholder)\b|\b(?:more|less|fewer|greater|higher|lower|longer|shorter) than\b|\d to \d"
    r"|\b(?:describ|explain|explanat|descript|message|note\b|comment|greeting|sentence|password|secret|token)"
)
"""A value that the reference solution spells out may be one of several right ones."""
QUESTION = _cue(
    r"\?|\b(?:how (?:many|much)|count\w*|sum|add up|total|find|which|what|who|number of|compute|calculate|mean|average"
    r"|determine|answer|work out|identify|extract|recover|decode|convert|list)\b"
)
"""There is one answer to find, so a reference solution that spells a value out knows it, and has not chosen it."""
ANY_CONTENT = _cue(
    r"\b(?:contents?|holds|contains|in it|says) (?:does not|doesn't|do not|don't) matter|\b(?:may|can) be empty\b"
    r"|\b(?:any|whatever) contents?\b|\bcontents? (?:is|are) (?:ignored|irrelevant)|\b(?:marker|sentinel|flag file)\b"
    r"|\bempty or not\b"
)
OPTIONAL = _cue(r"\b(?:you (?:may|can)|optional\w*|if you (?:like|want|wish|need)|feel free|scratch)\b")
NOTHING_MORE = _cue(r"\b(?:nothing (?:else|more|but)|only|(?:exactly|just)(?! as )|no other|single line|bare)\b")
SELECTING = _cue(
    r"\b(?:(?<!using )(?<!use )(?<!-)only|except|exclud\w+|leav\w+ out|skip\w*|omit\w*|but not|without the"
    r"|and nothing else|(?:do not|don't|must not) (?:include|contain))\b"
)
"""Some files are to be taken, and others left out."""
MORE_ALLOWED = _cue(
    r"\b(?:mentions?|sentence|includ\w+|somewhere|at least(?! \S+ (?!lines|rows|entries|items)\w)|at least th\w+|among"
    r"|first line|last line|(?:must|should) contain"
    r"|(?:extra|other|more|further|additional) \w+ (?:are|is|may|can|do not))\b"
)
MENTION = _cue(r"\b(?:an? (?:\w+ )?(?:line|message|note|entry|sentence) that|must|should) mentions?\b")
"""The result is free text around what it must mention."""
ORDERED = _cue(
    r"\b(?:sort(?:ed)?|ascending|descending|ordered|in order(?! to)|ranked)\b"
    r"|\b(?:alphabetical|chronological)\w*\b(?! (?:first|last))"
    r"|\b(?:same|present|original|that|their|this|reverse|increasing|decreasing) order\b"
    r"|\b(?:\w+est|most|worst)\b.{0,20} first"
)
ANY_ORDER = _cue(r"\b(?:any|whatever|no particular) order|\border\b[^.]{0,40}(?:not matter|n't matter|free|up to you)")
PRINTING = _cue(r"\b(?:print\w*|outputs?|stdout|standard output|echo\w*)\b")
ONCE_EACH = _cue(r"\b(?:distinct|unique|duplicates?|de-?duplicat\w+|repeat\w+|once|one (?:row|line) (?:for|per))\b")
KEEP_THE_REST = _cue(
    r"\b(?:keep|leave|preserve|retain)\b[^.]{0,40}\b(?:others?|rest|else|remaining)\b|\b(?:nothing|anything) else\b"
    r"|\b(?:other|rest|else)\b[^.]{0,60}\b(?:stays?|remains?|survive|unchanged|untouched|kept|as (?:it is|they are))\b"
    r"|\b(?:other|rest|else)\b[^.]{0,60}\b(?:(?:not|never) (?:be )?(?:chang|modif|touch|alter|affect)|keeps?\b)"
    r"|\bno other\b|\bany other\b|\b(?:not|n't) (?:chang|modify|touch|alter)\w* (?:the )?(?:other|rest)"
)
CLEARING = _cue(r"\b(?:delet|remov|clean|clear|prun|purg|mov|eras|get rid|retention|keep only|rotat)")
UNCHANGED = _cue(r"\b(?:as (?:it is|they are|is)|unchanged|untouched|unmodified|intact|chang|modif|edit|alter|touch)")
MODES = _cue(
    r"\b(?:mode|permission|chmod|executable|readable|writ[e]?able|read-only|private|access|runnable|owner)"
    r"|\b[0-4]?[4-7][014-7]{2}\b|\bread\b|\./\w"
)
PRIVATE = _cue(
    r"\b(?:others|world|everyone else)\b[^.,;]{0,20}\bno (?:access|permissions?|rights)\b"
    r"|\bno (?:access|permissions?|rights) (?:at all )?(?:for|to) (?:\w+ (?:and|or) )?others\b"
    r"|\b(?:accessible|readable)(?: and \w+)? only\b|\bonly (?:\w+ ){1,4}(?:can|may) (?:read|access)\b"
    r"|\bnot (?:be )?world-readable\b"
)
"""Other users must not be able to read it."""
EXAMPLES = _cue(r"\b(?:examples?|e\.g|for instance|such as|like|any|samples?|tests?|given)\b")
_KEEPING = _cue(
    r"\b(?:do not|don't|never|must not|may not|should not|without) (?:\w+ or )?"
    r"(?:chang|modif|edit|touch|alter|delet|remov|overwrit)\w* "
    r"(?P<a>(?:(?! but | so | and then |, (?:and )?\w+ the ).)*)"
    r"|\b(?:leave|keep) (?P<b>.{1,80}?) "
    r"(?:as (?:it is|they are|is)|unchanged|untouched|unmodified|alone|intact|in place)"
    r"|(?P<c>(?:\S+ ){1,4})(?:must|should|has to) "
    r"(?:stay|remain|survive|be kept|be left|not (?:be )?(?:chang|modif|edit))"
    r"|\b(?:keep|preserve) (?P<d>the (?:originals?|sources?|inputs?)(?: files?)?)(?! \w)"
    r"|(?P<e>(?:\S+ ){1,4})(?:(?:exactly|just) as (?:it is|they are)|(?:stays|remains) (?:un\w+ed|intact)"
    r"|(?:must|should) still (?:exist|be there))"
)
_TOLERANCE = _cue(
    r"(?:\bwithin|±|\+/-|\btolerance(?: of| is)?|\boff by(?: up to| at most)?|\berror of) ?(\S+)( ?%| per)?"
)
_ROUGHLY = _cue(r"\b(?:approx\w*|rough\w*|estimat\w+|close to)\b")


def sentences(text: str) -> list[str]:
    parts = re.split(r"(?<=[.!?])(?<!e\.g\.)\s+|\n\s*\n|\n\s*(?:[-*]|\d+[.)])\s", text)
    return [" ".join(part.split()) for part in parts if part.strip()]


def of_values(text: str) -> str:
    """The text without the freedoms that concern only tools, order or layout, or the "any" of a prohibition."""
    return re.sub(_FREE_MANNER, "", text)


def leaves_a_choice(text: str) -> bool:
    return bool(CHOICE.search(of_values(text)))


def demands_order(text: str) -> bool:
    return bool(ORDERED.search(text)) and not ANY_ORDER.search(text)


def has_word(text: str, word: str) -> bool:
    """A word of a shell's own, such as the 2 of `$2`, does not count. One that follows printf's `\\n` does."""
    start = r"(?:(?<![^\W_]|[$%])(?<!\d\.)|(?<=\\[nt]))"
    return word in text and bool(re.search(rf"{start}{re.escape(word)}(?![^\W_]|\.\d)", text))


def to_keep(instruction: str) -> list[tuple[str, bool]]:
    """Each phrase for something that must stay, and whether its content must too."""
    return [
        (match["a"] or match["b"] or match["c"] or match["d"] or match["e"], bool(UNCHANGED.search(sentence)))
        for sentence in sentences(instruction)
        for match in _KEEPING.finditer(sentence)
        if any(match.groups())
    ]


def tolerance(text: str, value: float) -> float:
    """By how much the instruction lets a number be off."""
    allowed = [abs(value) / 2] if _ROUGHLY.search(text) else []
    for amount, percent in _TOLERANCE.findall(text):
        if number := re.match(r"[`±]*(\d*\.?\d+(?:e-\d+)?)(%?)", amount):
            allowed.append(float(number[1]) * (abs(value) / 100 if percent or number[2] else 1))
        elif re.match(r"(?:an?|one|two|five|ten|half)$", amount):
            allowed.append(max(abs(value) / 2, 10))
    allowed += [float(percent) * abs(value) / 100 for percent in re.findall(r"(\d+(?:\.\d+)?) ?% (?:off|error)", text)]
    return max(allowed, default=0)
