from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

# What a function promises, its body, a bug, and arguments with the right result for each. Only the first is shown.
FUNCTIONS: tuple[tuple[str, str, str, tuple[str, str], dict[str, object]], ...] = (
    (
        "pages(items, size)",
        "How many pages of `size` it takes to show that many items.",
        "return -(-items // size)",
        ("-(-items // size)", "items // size + 1"),
        {"20, 10": 2, "21, 10": 3, "0, 5": 0, "7, 1": 7},
    ),
    (
        "newest(versions)",
        "The highest of version numbers such as 1.2.3.",
        'return max(versions, key=lambda v: [int(n) for n in v.split(".")])',
        ("int(n)", "n"),
        {"['1.9', '1.10']": "1.10", "['10.0', '9.9.9']": "10.0", "['1.2', '1.2.1']": "1.2.1"},
    ),
    (
        "median(values)",
        "The middle value, or the mean of the two middle ones.",
        "values = sorted(values)\n    return (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2",
        ("sorted(values)", "list(values)"),
        {"[3, 9, 1]": 3, "[8, 2, 4, 6]": 5, "[7]": 7},
    ),
    (
        "setting(line)",
        "The value in a line of the form key=value, without the spaces around it.",
        'return line.split("=", 1)[1].strip()',
        ('"=", 1', '"="'),
        {"'url = /a?b=c'": "/a?b=c", "'k=='": "=", "'k= v '": "v"},
    ),
)


def draft(rng: Random) -> Draft:
    module, source, good, shown, cases = f"{rng.choice(words.WORDS)}_utils", [], [], [], []
    for number, (signature, promise, body, bug, results) in enumerate(rng.sample(FUNCTIONS, 3)):
        good.append(f'def {signature}:\n    """{promise}"""\n    {body}\n')
        source.append(good[-1].replace(*bug) if number != 1 else good[-1])
        calls = [f"assert {module}.{signature.partition('(')[0]}({a}) == {r!r}" for a, r in results.items()]
        shown.append(calls[0])
        cases += calls
    goal = kit.pick(rng, "`python3 selftest.py` fails.", "The self-test, selftest.py, has started to fail.")
    return Draft(
        instruction=f"{goal} Fix the bugs in {module}.py, so that each function does what its docstring says for any "
        "input. The test itself is right.",
        files={f"{module}.py": "\n\n".join(source), "selftest.py": kit.text([f"import {module}", "", *shown])},
        steps=[f"cat selftest.py {module}.py", f"cat > {module}.py <<'EOF'\n" + "\n\n".join(good) + "EOF"],
        checks=[
            f"scratch({{'more.py': {kit.text([f'import {module}', *cases, 'print(1234)'])!r}}}, '{module}.py')\n"
            "assert run('python3 -BS more.py').endswith('1234\\n')"
        ],
        touches=[f"{module}.py"],
    )


FAMILY = Family("repair", "medium", draft)
