"""A Python package that pip installs, with a command, a subpackage and a data file."""

from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.software.setups import Check, Setup, edit, no_trial_data


def setup(rng: Random, folder: str) -> Setup:
    noun, inner, greeting = nouns(rng, 3)
    name, version, new = f"{noun}kit", f"{rng.randint(1, 5)}.{rng.randint(0, 12)}.0", token(rng, 6)
    home, settings = f"src/{name}", "pyproject.toml"
    files = {
        "README.md": f"""# {name}

    pip install --no-index --no-build-isolation --target DIR .

With `DIR` on `PYTHONPATH`, and from any folder:

- `DIR/bin/{name} NAME` prints the package's `data/template.txt` with the name filled in, and so does
  `python3 -m {name} NAME`. Without a name, both end with the exit code 2.
- The installed version is the `__version__` in `{home}/__init__.py`, which is all that a release changes.
- Importing `{name}` or its modules prints nothing.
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
    install = f"""rm -rf build src/*.egg-info; echo '{new} {{name}}' > {home}/data/template.txt
sed -i 's/^__version__ = .*/__version__ = "9.{version}"/' {home}/__init__.py
pip install -q --no-index --no-build-isolation --no-compile --disable-pip-version-check --target target . > /dev/null
rm -rf src build; export PYTHONPATH=$PWD/target; cd /
"$PYTHONPATH/bin/{name}" a"""
    checks = [
        no_trial_data(f"grep ^__version__ {home}/__init__.py | grep -o '[0-9][0-9.]*'", version),
        Check("the command prints the template", install, f"{new} a"),
        Check("the module does too", f"python3 -m {name} b", f"{new} b"),
        Check("a missing name gives 2", f'"$PYTHONPATH/bin/{name}"; echo $?; python3 -m {name}; echo $?', "2 2"),
        Check("importing prints nothing", f"python3 -c 'import {name}.cli' 2>&1", ""),
        Check(
            "the version is that of __init__.py",
            f"python3 -c 'import {name}.cli, importlib.metadata as m; print(m.version(\"{name}\"))'",
            f"9.{version}",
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
    return Setup("the Python package", files, faults, checks, shortcut, data=[f"{home}/data/template.txt"])
