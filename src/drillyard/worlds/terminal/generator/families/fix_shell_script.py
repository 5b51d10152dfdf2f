from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

SCRIPT = """#!/bin/bash
# Copies each .{0} file in the folder $1 to the folder $2, which may be new, and prints how many it copied.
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


def draft(rng: Random) -> Draft:
    script, suffix = f"collect-{rng.choice(words.WORDS)}.sh", rng.choice(words.EXTENSIONS)
    good = broken = SCRIPT.format(suffix)
    for right, wrong in rng.sample(BUGS, 2):
        broken = broken.replace(right, wrong)
    wanted = words.filled(rng, [f"{kit.phrase(rng)}.{suffix}", f"one.{suffix}"])
    given = {f"in/{name}": text for name, text in wanted.items()} | {"in/skip.bin": "", "none/skip.bin": ""}
    goal = kit.pick(rng, f"{script} is broken.", f"People report errors from {script}.", f"Debug {script}.")
    return Draft(
        instruction=f"{goal} Make it do what its comment says, also for names with spaces and when no file matches.",
        files={script: broken} | kit.bystanders(rng),
        steps=[f"cat {script}", f"cat > {script} <<'EOF'\n{good}EOF"],
        checks=[
            f"scratch({given!r}, {script!r})\n"
            f"assert run('./{script} in out/new') == '2\\n' and tree('out/new') == {wanted!r}\n"
            f"assert run('./{script} none other') == '0\\n'"
        ],
        touches=[script],
    )


FAMILY = Family("repair", "medium", draft)
