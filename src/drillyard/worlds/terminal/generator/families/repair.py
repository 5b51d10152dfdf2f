"""Families in which something broken has to be mended."""

import statistics
from collections.abc import Callable, Mapping
from copy import copy
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family

# What a function promises, its body, a bug, and arguments with the right result for each. Only the first is shown.
FUNCTIONS: tuple[tuple[str, str, str, tuple[str, str], dict[str, object]], ...] = (
    (
        "pages(items, size)",
        "How many pages of `size` it takes to show that many items.",
        "return -(-items // size)",
        ("-(-items // size)", "items // size + 1"),
        {"20, 10": 2, "21, 10": 3, "0, 5": 0, "7, 1": 7, "1, 10": 1, "99, 7": 15, "1200, 25": 48},
    ),
    (
        "newest(versions)",
        "The highest of version numbers such as 1.2.3.",
        'return max(versions, key=lambda v: [int(n) for n in v.split(".")])',
        ("int(n)", "n"),
        {
            "['1.9', '1.10']": "1.10",
            "['10.0', '9.9.9']": "10.0",
            "['1.2', '1.2.1']": "1.2.1",
            "['2.9.12', '2.100.1', '2.10', '1.999']": "2.100.1",
            "['3.0.9', '3.0.10', '3.0.2']": "3.0.10",
            "['1.2.3.10', '1.2.3.4']": "1.2.3.10",
        },
    ),
    (
        "median(values)",
        "The middle value, or the mean of the two middle ones.",
        "values = sorted(values)\n    return (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2",
        ("sorted(values)", "list(values)"),
        {"[3, 9, 1]": 3, "[8, 2, 4, 6]": 5, "[7]": 7, "[10, 9, 100, 2]": 9.5, "[9, 1, 1, 8, 1]": 1, "[-2, 5, -7]": -2},
    ),
    (
        "setting(line)",
        "The value in a line of the form key=value, without the spaces around it.",
        'return line.split("=", 1)[1].strip()',
        ('"=", 1', '"="'),
        {
            "'url = /a?b=c'": "/a?b=c",
            "'k=='": "=",
            "'k= v '": "v",
            "'a=b=c=d'": "b=c=d",
            "'k ='": "",
            "'k = a  b = c '": "a  b = c",
        },
    ),
)


def _drawn_pages(rng: Random) -> tuple[str, object]:
    size, pages = rng.randint(1, 300), rng.randint(1, 10 ** rng.randint(1, 6))
    return f"{size * pages - rng.choice((0, size - 1, rng.randrange(size)))}, {size}", pages


def _drawn_newest(rng: Random) -> tuple[str, object]:
    parts = 1, 2, 9, 10, 99, 100, 1000, 20240
    versions = [rng.choices(parts[: rng.randint(2, 8)], k=rng.randint(1, 4)) for _ in range(rng.randint(1, 8))]
    return repr([".".join(map(str, version)) for version in versions]), ".".join(map(str, max(versions)))


def _drawn_median(rng: Random) -> tuple[str, object]:
    values = [rng.randint(-9, 12) * rng.choice((1, 1, 0.25, 100)) for _ in range(rng.randint(1, 12))]
    return repr(values), statistics.median(values)


def _drawn_setting(rng: Random) -> tuple[str, object]:
    value = "".join(rng.choices("aZ0==  #;:'\"/", k=rng.randint(1, 9))).strip()
    before, after, last = (" " * rng.randint(0, 2) for _ in range(3))
    return repr(f"{rng.choice(('k', 'a.b-c', 'MAX_2'))}{before}={after}{value}{last}"), value


# Each draws arguments for a function of FUNCTIONS, with the right result.
DRAWS: Mapping[str, Callable[[Random], tuple[str, object]]] = {
    "pages": _drawn_pages,
    "newest": _drawn_newest,
    "median": _drawn_median,
    "setting": _drawn_setting,
}
SCRIPT = """#!/bin/bash
# Copies each .{0} file in the folder $1 to the folder $2, which may be new, and prints how many it copied.
# It does not look into subfolders.
count=0
mkdir -p "$2"
for file in "$1"/*.{0}; do
    [ -e "$file" ] || continue
    cp "$file" "$2/"
    count=$((count + 1))
done
echo "$count"
"""
BUGS = (
    ("count=0", "count = 0"),
    ('mkdir -p "$2"\n', ""),
    ('cp "$file"', "cp $file"),
    ("$((count + 1))", "$count+1"),
    ('    [ -e "$file" ] || continue\n', ""),
    ("done\n", "end\n"),
)


@family("repair", "medium")
def apply_patches(rng: Random) -> Draft:
    name, lines = f"{rng.choice(words.WORDS)}.conf", [f"{noun} = {rng.randint(1, 99)}" for noun in common.nouns(rng, 7)]
    files = {f"vendor/{name}": common.text(lines)}
    patches, row = [f"{noun}.patch" for noun in common.nouns(rng, 3)], rng.randint(1, 5)
    for number, patch in enumerate(patches):
        new = f"{lines[row].split()[0]} = {100 * (number + 1) + rng.randint(0, 99)}"
        hunk = [f"@@ -{row},3 +{row},3 @@", f" {lines[row - 1]}", f"-{lines[row]}", f"+{new}", f" {lines[row + 1]}"]
        files[f"patches/{patch}"] = common.text([f"--- a/{name}", f"+++ b/{name}", *hunk])
        lines[row] = new if number < 2 else lines[row]
    files["patches/series"] = common.text([*patches[:2], f"# {patches[2]}"])
    goal = pick(rng, "We have re-imported vendor/, so our fixes are gone.", "vendor/ still lacks our local changes.")
    return Draft(
        instruction=f"{goal} Apply the patches that patches/series lists, in its order, skipping any that is "
        "commented out. Leave no .orig or .rej file.",
        files=files,
        steps=["head patches/*", "for p in $(grep -v '^#' patches/series); do patch -d vendor -p1 < patches/$p; done"],
        checks=[common.holds(f"vendor/{name}", lines)],
        touches=[f"vendor/{name}"],
    )


@family("repair", "medium")
def fix_makefile(rng: Random) -> Draft:
    first, second, book = common.nouns(rng, 3)
    good = (
        f"{book}.out: {first}.up {second}.up\n\tcat $^ > $@\n\n%.up: %.txt\n\ttr a-z A-Z < $< > $@\n\n"
        "clean:\n\trm -f *.up *.out\n"
    )
    right, wrong = rng.choice((("cat $^", "cat $<"), (f" {second}.up\n", f" {second}s.up\n"), ("%.txt", "%.text")))
    untabbed = pick(rng, "tr", "rm")
    broken = good.replace(right, wrong).replace(f"\t{untabbed}", f"    {untabbed}")
    fresh = words.filled(rng, [f"{first}.txt", f"{second}.txt"])
    others, line = {"notes-1.txt": "other\n", "notes-1.bak": ""}, "the quick brown fox jumps over a Lazy dog, 10 times"
    age = "touch -d '-2 hours' Makefile *.txt; find . -type f -mmin -60 -exec touch -d '-1 hour' {} +"
    goal = pick(rng, "`make` fails here.", "The build is broken.", "Someone's editor mangled the Makefile.")
    return Draft(
        instruction=f"{goal} Repair the Makefile, so that `make` builds {book}.out: {first}.txt and then "
        f"{second}.txt, in upper case. It must rebuild when one of them changes, and only then. `make clean` "
        f"removes what was built, and nothing else. {common.UNPRIVILEGED}",
        files={"Makefile": broken} | words.filled(rng, list(fresh)),
        steps=["cat -A Makefile", f"cat > Makefile <<'EOF'\n{good}EOF"],
        checks=[
            f"with scratch({fresh | others!r}, 'Makefile') as sh:\n"
            f"    assert sh('make')[0] == 0 and read('{book}.out') == {''.join(fresh.values()).upper()!r}\n"
            f"    assert sh({f'{age}; make > /dev/null && find {book}.out -mmin -30'!r}) == (0, '')\n"
            f"    texts = {fresh!r}\n"
            "    for name in texts:\n"
            f"        texts[name] += '{line}\\n'\n"
            f"        assert sh({age!r} + f'; echo {line} >> {{name}}; make')[0] == 0\n"
            f"        assert read('{book}.out') == ''.join(texts.values()).upper()\n"
            "    assert sh('make clean')[0] == 0\n"
            f"    assert tree('.') == texts | {others!r} | {{'Makefile': read('Makefile')}}"
        ],
        touches=["Makefile", "*.up", "*.out"],
    )


@family("repair", "medium")
def fix_python_bug(rng: Random) -> Draft:
    module, source, good, shown, cases = f"{rng.choice(words.WORDS)}_utils", [], [], [], dict[str, object]()
    for number, (signature, promise, body, bug, results) in enumerate(rng.sample(FUNCTIONS, 3)):
        good.append(f'def {signature}:\n    """{promise}"""\n    {body}\n')
        source.append(good[-1].replace(*bug) if number != 1 else good[-1])
        name, apart = signature.partition("(")[0], copy(rng)  # so that these draws move no later one
        results = results | dict(DRAWS[name](apart) for _ in range(40))
        calls = {f"{module}.{name}({given})": result for given, result in results.items()}
        shown.append("assert {} == {!r}".format(*next(iter(calls.items()))))
        cases |= calls
    # A function that changes its list is caught by `kept`.
    asking = f"import json, {module}\ndef kept(function, *given):\n    before = repr(given)\n"
    asking += "    result = function(*given)\n    assert repr(given) == before\n    return result\n"
    asked = ", ".join(f"kept({call.replace('(', ', ', 1)}" for call in cases)
    asking += f"print()\nprint(json.dumps([{asked}]))\n"
    goal = pick(rng, "`python3 selftest.py` fails.", "The self-test, selftest.py, has started to fail.")
    return Draft(
        instruction=f"{goal} Fix the bugs in {module}.py, so that each function does what its docstring says for any "
        "input, and changes no argument. The test itself is right.",
        files={f"{module}.py": "\n\n".join(source), "selftest.py": common.text([f"import {module}", "", *shown])},
        steps=[f"cat selftest.py {module}.py", f"cat > {module}.py <<'EOF'\n" + "\n\n".join(good) + "EOF"],
        checks=[
            f"with scratch({{'ask.py': {asking!r}}}, '{module}.py') as sh:\n"
            "    code, printed = sh('python3 -B ask.py')\n"
            f"assert code == 0 and json.loads(printed.splitlines()[-1]) == {list(cases.values())!r}"
        ],
        touches=[f"{module}.py"],
    )


@family("repair", "medium")
def fix_shell_script(rng: Random) -> Draft:
    script, suffix = f"collect-{rng.choice(words.WORDS)}.sh", rng.choice(words.EXTENSIONS)
    good = broken = SCRIPT.format(suffix)
    for right, wrong in rng.sample(BUGS, 2):
        broken = broken.replace(right, wrong)
    wanted = words.filled(rng, [f"{common.phrase(rng)}.{suffix}", f"one.{suffix}"])
    wanted[f"two.words.{suffix}"] = ""
    wanted |= {f"{name}.{suffix}": f"{name}\n" for name in ("-n", "it's", "[a]", "a  b", "$c", "D", "e", "f")}
    source, old = (
        wanted | {"skip.bin": "", f"skip{suffix}": "", f"a.{suffix}.bin": "", f"in/a.{suffix}": ""},
        {f"old.{suffix}": "old\n"},
    )
    given = {f"my in/{name}": text for name, text in source.items()} | {
        "none/skip.bin": "",
        f"full/old.{suffix}": "old\n",
        f"full/one.{suffix}": "outdated\n",
    }
    goal = pick(rng, f"{script} is broken.", f"People report errors from {script}.", f"Debug {script}.")
    return Draft(
        instruction=f"{goal} Make it do what its comment says, also for names with spaces and when no file matches. "
        + common.UNPRIVILEGED,
        files={script: broken} | common.bystanders(rng),
        steps=[f"cat {script}", f"cat > {script} <<'EOF'\n{good}EOF"],
        checks=[
            f"with scratch({given!r}, {script!r}) as sh:\n"
            f"    for to, before in (('my out/new', {{}}), ('full', {old!r})):\n"
            f"""        assert sh(f"./{script} 'my in' '{{to}}'") == (0, '{len(wanted)}\\n')\n"""
            f"        assert tree(to) == before | {wanted!r} and os.stat(f'{{to}}/one.{suffix}').st_nlink == 1\n"
            f"        assert tree('my in') == {source!r}\n"
            f"    assert sh('./{script} none other') == (0, '0\\n') and not tree('other')"
        ],
        touches=[script],
    )
