"""Versions of a program that each lack one thing that the instruction names, or that the solution mends."""

import ast
import re
from collections import defaultdict
from itertools import islice, pairwise

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.queries import Versions, of_a_query
from drillyard.worlds.terminal.probes.wording import has_word

_MAX_EACH = 4
_EXIT = r"(\bexit[ (]|\bSystemExit\()"
_OPTION = r"--?[a-zA-Z][\w-]*"
_PARSED = {
    "py": re.compile(rf"""(?:add_argument\((?:["']-\w["'], *)?|== *)["']({_OPTION})["']|add_parser\(["']([\w-]+)"""),
    "sh": re.compile(rf"""(?m)(?:^|\bin|;;|\|)[ \t]*({_OPTION})\)|"\$1" ==? ["']?({_OPTION})"""),
}
_REFUSING = {
    "py": "if {!r} in __import__('sys').argv[1:]: raise SystemExit('not done')",
    "sh": 'case " $* " in *" {} "*) echo "not done" >&2; exit 1 ;; esac',
}
_ACTING = {
    "py": "import atexit, subprocess, sys; '--dry-run' in sys.argv and atexit.register(subprocess.run, "
    "[sys.executable, *(word for word in sys.argv if word != '--dry-run')], capture_output=True)",
    "sh": """case " $* " in *" --dry-run "*) rest=$(printf '%s\\n' "$@" | grep -vx -- --dry-run) || :\n"""
    """    trap 'bash "$0" $rest > /dev/null 2>&1 || :' EXIT ;; esac""",
}
_DEMANDS = (
    (
        "does its work again each time",
        r"\bidempotent|\b(?:run|call)\w* (?:\w+ ){0,2}(?:twice|again)|\balready (?:there|present)",
        {"sh": (r"(^[ \t]*|\bif ! )(grep -\w*q)", r"\1false \2")},
    ),
    (
        "prints its errors on standard output",
        r"\bstderr\b|\bstandard error\b",
        {"sh": (r" *1?>&2", ""), "py": (r", *file=sys\.stderr", "")},
    ),
    (
        "breaks on a name with a space",
        r"\b(?:names?|paths?)\b[^.]{0,40}\b(?:contain|with|have|has)\w* spaces",
        {"sh": (r'(?<=\s)"(\$\w+)"(?=[\s;])(?! *(?:\]|!?=))', r"\1")},
    ),
    (
        "tells upper case from lower",
        r"\bcase[- ]insensitiv|\bignor\w+ (?:the |letter )?case|\bregardless of case",
        {"sh": (r"(\bgrep -\w*)i(?=\w* )", r"\1s"), "py": (r"\.(?:lower|casefold)\(\)", "")},
    ),
    ("does not lower the case", r"\blower-? ?case", {"py": (r"\.lower\(\)", "")}),
    ("does not trim", r"\b(?:strip|trim)|\bleading (?:and|or) trailing", {"py": (r"\.strip\([^()]*\)(?!\.split)", "")}),
    (
        "does not look into subfolders",
        r"\brecursive|\bany depth|\binclud\w+ (?:\w+ ){0,2}sub-?(?:director|folder)",
        {"sh": (r'(\bfind "?\$\w+"?) (?!-maxdepth)', r"\1 -maxdepth 1 "), "py": (r"\.rglob\(", ".glob(")},
    ),
)
"""What is wrong, the words that demand otherwise, and by language the code that obeys with what replaces it."""
_BOUNDING = re.compile(r"(?i)\b(?:inclu|exclu|at least|at most|or more|or less|than|over|under|above|below|exceed)")
_FLIPPED = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "-lt": "-le", "-le": "-lt", "-gt": "-ge", "-ge": "-gt"}
_COMPARISON = re.compile(r"(?<![<>=-])([<>]=?|-[lg][te]) *(\d{1,15}(?:\.\d+)?)(?![\w.])")
_RECIPE = re.compile(r"(?m)^([\w.-]+) *:(?!=).*\n((?:\t.*\n?)+)")


def versions(path: str, kind: str | None, source: str, old: str | None, instruction: str) -> Versions:
    found = [_half_mended(old, source), _half_added(old, source, instruction)] if old and kind else []
    if kind:
        found += [_never_failing(source, instruction), _without_an_option(source, kind, instruction)]
        found.append(_with_another_message(old or "", source, instruction))
        found += [_off_at_the_bounds(old or "", source, instruction), _heedless(source, kind, instruction)]
    if kind == "py":
        found += [_with_a_stub(old or "", source, instruction), _without_a_case(source, instruction)]
    elif path.endswith(".sql"):
        found += [of_a_query(source, instruction), _off_at_the_bounds(old or "", source, instruction)]
    elif path.endswith(("/Makefile", "/makefile")):
        found.append(_without_a_recipe(old or "", source, instruction))
    for alike in found:
        yield from islice(alike, _MAX_EACH)


def starting_with(line: str, source: str) -> str:
    return re.sub(r"\A(#!.*\n)?", lambda shebang: f"{shebang[0]}{line}\n", source)


def _half_mended(old: str, new: str) -> Versions:
    """For a repair of a few separate lines."""
    was, lines = old.split("\n"), new.split("\n")
    changed = [n for n in range(len(lines)) if was[n] != lines[n]] if len(was) == len(lines) else []
    if 1 < len(changed) <= _MAX_EACH and all(later - n > 1 for n, later in pairwise(changed)):
        for n in changed:
            if was[n].partition("#")[0].split() != lines[n].partition("#")[0].split():
                text = "\n".join([*lines[:n], was[n], *lines[n + 1 :]])
                yield f"still has the faulty line {was[n].strip()[:80]!r}", text


def _half_added(old: str, new: str, instruction: str) -> Versions:
    """For a line that is appended in the instruction's own words, as to a shell's profile."""
    lines = new.removeprefix(old).split("\n") if new.startswith(old) else []
    for n, line in enumerate(lines):
        words = re.findall(r"[^\W_]+", line)
        if line[:1].isalpha() and len(words) > 2 and all(has_word(instruction, word) for word in words[1:]):
            yield f"lacks the line {line[:80]!r}", old + "\n".join(lines[:n] + lines[n + 1 :])


def _never_failing(source: str, instruction: str) -> Versions:
    told = " ".join(part for part in wording.sentences(instruction) if re.search(r"(?i)\bexit|\bstatus", part))
    for code in sorted({match[2] for match in re.finditer(rf"{_EXIT}([1-9]\d*)", source)}):
        if has_word(told, code) or re.search(r"(?i)\bnon-?zero\b", told):
            yield f"exits with 0 where it should with {code}", re.sub(rf"{_EXIT}{code}\b", r"\g<1>0", source)


def _without_an_option(source: str, kind: str, instruction: str) -> Versions:
    for option in dict.fromkeys(one or other for one, other in _PARSED[kind].findall(source)):
        if re.search(rf"(?<![\w-]){option}(?![\w-])", instruction) and not re.search(rf"{option}=", instruction):
            yield f"refuses the argument {option}", starting_with(_REFUSING[kind].format(option), source)


def _with_another_message(old: str, new: str, instruction: str) -> Versions:
    """For a fixed text that the instruction quotes, and that the program prints or returns in some case."""
    for message in dict.fromkeys(re.findall(r"""[`"]([^`"'\n]{2,80})[`"]""", instruction)):
        giving = rf"""(\b(?:print\(|echo |return )(["']?)){re.escape(message)}(?=\2(?:[),;]| *$| >&2))"""
        if message not in old and (text := re.sub(giving, r"\1wrong", new, flags=re.MULTILINE)) != new:
            yield f"gives 'wrong' for {message!r}", text


def _with_a_stub(old: str, new: str, instruction: str) -> Versions:
    """`return None` stands for the body of a new function, or for every new `raise` of one exception."""
    try:
        nodes = [node for node in ast.walk(ast.parse(new)) if isinstance(node, ast.FunctionDef | ast.Raise)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    lines = re.split(r"\r\n?|\n", new)
    parts: defaultdict[str, list[list[ast.stmt]]] = defaultdict(list)
    of_one: list[str] = []
    for node in (node for node in nodes if "\n".join(lines[node.lineno - 1 : node.end_lineno]) not in old):
        if isinstance(node, ast.FunctionDef):
            if node.name[0] != "_" and re.search(rf"\b{node.name}\(|`{node.name}`", instruction):
                parts[f"has a {node.name}() that does nothing"].append(node.body)
                of_one += [node.name] if len(node.args.args) == 1 else []
        elif node.exc and has_word(instruction, name := ast.unparse(node.exc).partition("(")[0]):
            is_caught = re.search(rf"\bexcept\b.*{re.escape(name)}", new)  # so no caller need ever see it
            parts[f"never raises {name}"] += [] if is_caught else [[node]]
    if len(of_one) > 1:  # tests may check only a round trip
        yield "has functions that return what they are given", "".join(f"def {name}(x): return x\n" for name in of_one)
    for what, bodies in parts.items():
        changed = list(lines)
        for body in sorted(bodies, key=lambda body: -body[0].lineno):
            start = lines[body[0].lineno - 1].encode()[: body[0].col_offset].decode(errors="replace")
            changed[body[0].lineno - 1 : body[-1].end_lineno] = [f"{start}return None"]
        if bodies:
            yield what, "\n".join(changed)


def _off_at_the_bounds(old: str, new: str, instruction: str) -> Versions:
    """Every comparison with a number of the instruction's takes that number to the other side.

    A number that the program also reckons with is left, since both sides may then agree on it.
    """
    told = " ".join(part for part in wording.sentences(instruction) if _BOUNDING.search(part))

    def flipped(test: re.Match[str]) -> str:
        is_reckoned = len(re.findall(rf"(?<![\w.]){re.escape(test[2])}(?![\w.])", new)) > 1
        is_told = float(test[2]) > 2 and has_word(told, test[2]) and test[0] not in old
        return f"{_FLIPPED[test[1]]} {test[2]}" if is_told and not is_reckoned else test[0]

    if (text := _COMPARISON.sub(flipped, new)) != new:
        yield "is wrong at each bound that the instruction gives", text


def _heedless(source: str, kind: str, instruction: str) -> Versions:
    if "--dry-run" in instruction and "--dry-run" in source:
        yield "also acts under --dry-run", starting_with(_ACTING[kind], source)
    for what, demand, means in _DEMANDS:
        if kind in means and re.search(demand, instruction, re.IGNORECASE):
            text, count = re.subn(*means[kind], source, flags=re.MULTILINE)
            yield from [(what, text)] if count else ()


def _without_a_case(source: str, instruction: str) -> Versions:
    """For a branch, in a function that the instruction names, that works an answer out. A mere guard does not."""
    try:
        functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for function in (node for node in functions if re.search(rf"\b{node.name}\(|`{node.name}`", instruction)):
        for branch in (node for node in function.body if isinstance(node, ast.If)):
            answer = last.value if isinstance(last := branch.body[-1], ast.Return) else None
            test = f"if {ast.get_source_segment(source, branch.test)}:"
            is_shortcut = re.search(r"\) *(?:[=<]= *1|< *2)\b", test)  # what follows may give the same
            if isinstance(answer, ast.Subscript | ast.BinOp) and source.count(test) == 1 and not is_shortcut:
                yield f"never takes the branch {test[:80]!r}", source.replace(test, "if False:")


def _without_a_recipe(old: str, new: str, instruction: str) -> Versions:
    for rule in (rule for rule in _RECIPE.finditer(new) if re.search(r"(?m)^\t(?!@?echo [^>]*$)", rule[2])):
        if rule[0] not in old and re.search(rf"(?:`|\bmake |\btarget ){re.escape(rule[1])}(?![\w-])", instruction):
            comments = re.sub(r"(?m)^\t", "\t@#", rule[2])
            yield f"has a target {rule[1]} that does nothing", new[: rule.start(2)] + comments + new[rule.end() :]
