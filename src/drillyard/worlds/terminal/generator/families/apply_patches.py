from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    name, lines = f"{rng.choice(words.WORDS)}.conf", [f"{noun} = {rng.randint(1, 99)}" for noun in kit.nouns(rng, 7)]
    files = {f"vendor/{name}": kit.text(lines)}
    patches, row = [f"{noun}.patch" for noun in kit.nouns(rng, 3)], rng.randint(1, 5)
    for number, patch in enumerate(patches):
        new = f"{lines[row].split()[0]} = {100 * (number + 1) + rng.randint(0, 99)}"
        hunk = [f"@@ -{row},3 +{row},3 @@", f" {lines[row - 1]}", f"-{lines[row]}", f"+{new}", f" {lines[row + 1]}"]
        files[f"patches/{patch}"] = kit.text([f"--- a/{name}", f"+++ b/{name}", *hunk])
        lines[row] = new if number < 2 else lines[row]
    files["patches/series"] = kit.text([*patches[:2], f"# {patches[2]}"])
    goal = kit.pick(
        rng, "We have re-imported vendor/, so our fixes are gone.", "vendor/ still lacks our local changes."
    )
    return Draft(
        instruction=f"{goal} Apply the patches that patches/series lists, in its order, skipping any that is "
        "commented out. Leave no .orig or .rej file.",
        files=files,
        steps=["head patches/*", "for p in $(grep -v '^#' patches/series); do patch -d vendor -p1 < patches/$p; done"],
        checks=[kit.holds(f"vendor/{name}", lines)],
        touches=[f"vendor/{name}"],
    )


FAMILY = Family("repair", "medium", draft)
