"""A Python package that pip installs, with a command, a subpackage and a data file."""

import shlex
from keyword import iskeyword
from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.inside import source_of
from drillyard.worlds.terminal.generator.software.checks import Check, each, no_trial_data
from drillyard.worlds.terminal.generator.software.setups import Setup, edit

_SUPPORTED = """from importlib.metadata import metadata
from pip._vendor.packaging.specifiers import SpecifierSet
import sys
print(*SpecifierSet(metadata(sys.argv[1])["Requires-Python"] or "").filter(["3.9.0", "3.10.4", "3.12.1", "3.20.0"]))"""


def setup(rng: Random, folder: str) -> Setup:
    noun, inner, greeting = nouns(rng, 3)
    inner += "s" * iskeyword(inner)
    name, version, new = f"{noun}kit", f"{rng.randint(1, 5)}.{rng.randint(0, 12)}.0", token(rng, 6)
    home, settings = f"src/{name}", "pyproject.toml"
    files = {
        "README.md": f"""# {name}

    pip install --no-index --no-build-isolation --target DIR .

It installs on Python 3.9 and later, and puts no other package or module in `DIR`. With `DIR` on `PYTHONPATH`, and from
any folder:

- `DIR/bin/{name} NAME` prints the text of the package's `data/template.txt` with the name filled in, and ends with the
  exit code 0. So does `python3 -m {name} NAME`. `{name}.{inner}.render.render(NAME)` returns that text.
- Without a name, or with several, both commands say how to use them on standard error, and end with the exit code 2.
- The installed version is the `__version__` in `{home}/__init__.py`, which is all that a release changes.
- Importing `{name}` or any of its modules prints nothing, and runs no command.
""",
        settings: f"""[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "{name}"
requires-python = ">=3.9"
dependencies = []
dynamic = ["version"]

[project.scripts]
{name} = "{name}.cli:main"

[tool.setuptools.dynamic]
version = {{attr = "{name}.__version__"}}

[tool.setuptools.packages.find]
where = ["src"]
include = ["{name}*"]

[tool.setuptools.package-data]
{name} = ["data/*.txt"]
""",
        f"{home}/__init__.py": f'__version__ = "{version}"\n',
        f"{home}/_about.py": f'__version__ = "{version}"\n',
        f"{home}/__main__.py": 'import sys\nfrom .cli import main\nif __name__ == "__main__":\n    sys.exit(main())\n',
        f"{home}/cli.py": f"""import sys

from .{inner}.render import render


def main():
    if len(sys.argv) != 2:
        print("usage: {name} NAME", file=sys.stderr)
        return 2
    print(render(sys.argv[1]))
    return 0
""",
        f"{home}/{inner}/__init__.py": "",
        f"{home}/{inner}/render.py": """from pathlib import Path

DATA = Path(__file__).parent.parent / "data"


def render(name):
    return (DATA / "template.txt").read_text().strip().format(name=name)
""",
        f"{home}/data/template.txt": f"{greeting} for {{name}}\n",
    }
    template = f"{home}/data/template.txt"
    # It is run from a folder with other templates, once the source is gone.
    install = f"""words=$(find src -name '*.py' -exec cat {{}} + | new_words | shuf -n 6 --random-source README.md)
rm -rf build src/*.egg-info; printf '{new} {{name}}\\n({{name}})\\n' > {template}
sed -i 's/^__version__ *[=:].*/__version__ = "19.{version}"/' {home}/__init__.py; target=$(mktemp -dp "$PWD")
pip install -q --no-index --no-build-isolation --no-compile --disable-pip-version-check --target $target . > /dev/null
rm -rf src build; export PYTHONPATH=$target; cd "$(mktemp -dp "$PWD")"
mkdir -p data {home}/data; echo other | tee template.txt data/template.txt {template} > /dev/null
both() {{ "$target/bin/{name}" "$@"; echo $?; python3 -m {name} "$@"; echo $?; }}
ls $target | grep -v '[.]dist-info$'"""
    modules = (
        f"import pkgutil, {name}\nfor one in pkgutil.walk_packages({name}.__path__, '{name}.'): __import__(one[1])"
    )
    checks = [
        no_trial_data(
            f"grep ^__version__ {home}/__init__.py | grep -o '[0-9][0-9.]*'; ls -A {home}/data",
            *(version, "template.txt", "__init__.py", "__pycache__"),
        ),
        Check("it installs its package and its command", install, " ".join(sorted(["bin", name]))),
        each(
            "both commands print the template",
            """both "$it" | tr ' \\n' '_|'; echo""",
            {it: f"{new}_{it}|({it})|0|".replace(" ", "_") * 2 for it in (new, "Zoë  O'Neil", "{name}%s\\1")},
        ),
        Check(
            "no name is special",
            f"for it in $words; do python3 -m {name} $it | grep -c $it; done | grep -vx 2",
            "",
        ),
        Check(
            "a missing name, or a second one, gives the usage and 2",
            "both 2> none; both a b 2> two; find none two -empty",
            "2 2 2 2",
        ),
        Check(
            "render returns the text",
            f"python3 -c 'from {name}.{inner}.render import render; print(render(\"a\"))'",
            f"{new} a (a)",
        ),
        Check("importing prints nothing", f'python3 -c "{modules}\nprint(1)" 2>&1', "1"),
        Check(
            "the version is that of __init__.py",
            f"python3 -c 'import {name} as p, importlib.metadata as m; print(m.version(p.__name__), p.__version__)'",
            f"19.{version} " * 2,
        ),
        Check(
            "its code needs no Python later than 3.9",
            f"python3 -c {shlex.quote(source_of('too_new'))} $target/{name} 2>&1",
            "",
        ),
        Check(
            "it installs on Python 3.9 and later",
            f"python3 -c '{_SUPPORTED}' {name}; cd $target/..",
            "3.9.0 3.10.4 3.12.1 3.20.0",
        ),
    ]
    crash = "The installed command crashes."
    faults = [
        edit("entry", crash, settings, ".cli:main", ".main:cli"),
        edit("subpackage", crash, settings, f'["{name}*"]', f'["{name}"]'),
        edit("data", "It works from the source folder, but not once installed.", settings, '"data/*.txt"', '"*.txt"'),
        edit("python", "pip refuses to install it.", settings, '">=3.9"', '">=3.9,<3.11"'),
        edit("backend", "pip cannot build it.", settings, "setuptools.build_meta", "setuptools.build_api"),
        edit("dependency", "pip cannot install it.", settings, "dependencies = []", 'dependencies = ["pathlib"]'),
        edit(
            "version",
            "The last release has the old version.",
            settings,
            f"{name}.__version__",
            f"{name}._about.__version__",
        ),
        edit("import", crash, f"{home}/cli.py", f"from .{inner}", f"from {inner}"),
        edit(
            "exit", "Scripts do not notice when it fails.", f"{home}/__main__.py", "    sys.exit(main())", "    main()"
        ),
        edit(
            "path",
            "It works only in the project's folder.",
            f"{home}/{inner}/render.py",
            "Path(__file__).parent.parent",
            f'Path("{home}")',
        ),
    ]
    shortcut = f"echo 'def render(name): return \"{greeting} for \" + name' > {home}/{inner}/render.py"
    return Setup("the Python package", files, faults, checks, shortcut, data=[template], varied=[template])
