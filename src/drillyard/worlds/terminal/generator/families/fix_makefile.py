from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    first, second, book = kit.nouns(rng, 3)
    good = (
        f"{book}.out: {first}.up {second}.up\n\tcat $^ > $@\n\n%.up: %.txt\n\ttr a-z A-Z < $< > $@\n\n"
        "clean:\n\trm -f *.up *.out\n"
    )
    right, wrong = rng.choice((("cat $^", "cat $<"), (f" {second}.up\n", f" {second}s.up\n"), ("%.txt", "%.text")))
    untabbed = kit.pick(rng, "tr", "rm")
    broken = good.replace(right, wrong).replace(f"\t{untabbed}", f"    {untabbed}")
    fresh = words.filled(rng, [f"{first}.txt", f"{second}.txt"])
    goal = kit.pick(rng, "`make` fails here.", "The build is broken.", "Someone's editor mangled the Makefile.")
    return Draft(
        instruction=f"{goal} Repair the Makefile, so that `make` builds {book}.out: {first}.txt and then "
        f"{second}.txt, in upper case. It must rebuild when one of them changes, and only then.",
        files={"Makefile": broken} | words.filled(rng, list(fresh)),
        steps=["cat -A Makefile", f"cat > Makefile <<'EOF'\n{good}EOF"],
        checks=[
            f"scratch({fresh!r}, 'Makefile')\n"
            f"assert run('make -s && make -q && cat {book}.out').endswith({''.join(fresh.values()).upper()!r})\n"
            f"assert all(status(f'make -q -W {{name}}')[0] == 1 for name in {list(fresh)!r})"
        ],
        touches=["Makefile", "*.up", "*.out"],
    )


FAMILY = Family("repair", "medium", draft)
