from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    verb, (noun, better, *modules) = kit.pick(rng, "load", "fetch", "parse"), kit.nouns(rng, 6)
    old, new = f"{verb}_{noun}", f"read_{better}"

    def source(name: str) -> dict[str, str]:
        return {
            f"src/{modules[0]}.py": f"def {name}(path):\n    return path\n\n\ndef {old}_cached():\n    return []\n",
            f"src/{modules[1]}.py": f"from {modules[0]} import {name}\n\nBOTH = {name}('a') + {name}('b')\n",
            f"src/jobs/{modules[2]}.py": f"import {modules[0]}\n\npre{old} = {modules[0]}.{name}('c')\n",
        }

    goal = kit.pick(
        rng,
        f"Rename the function {old} to {new} throughout src/.",
        f"In src/, {old} should be called {new}, where it is defined and wherever it is used.",
    )
    return Draft(
        instruction=f"{goal} Longer names that contain it stay as they are, and so does vendor/.",
        files=source(old) | {f"vendor/{modules[3]}.py": f"def {old}():\n    pass\n"},
        steps=[f"grep -rn {old} .", f"grep -rlw {old} src | xargs sed -i 's/\\b{old}\\b/{new}/g'"],
        checks=[f"assert read({path!r}) == {text!r}" for path, text in source(new).items()],
        touches=list(source(old)),
    )


FAMILY = Family("text", "medium", draft)
