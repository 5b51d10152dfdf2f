from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    folder = kit.pick(rng, "shared", "scans", "handover", "public")
    joiner, joiner_name = rng.choice((("_", "an underscore"), ("-", "a hyphen")))
    names = [f"{noun.title()} {rng.choice(kit.CITIES)} {rng.randint(1, 40)}.TXT" for noun in kit.nouns(rng, 4)]
    files = words.filled(rng, [*names, *words.names(rng, 2)])
    wanted = {name.lower().replace(" ", joiner): text for name, text in files.items()}
    goal = kit.pick(
        rng,
        f"The file names in {folder}/ break our scripts. Rename them",
        f"Make the names of the files in {folder}/ safe for URLs",
        f"Normalise every file name in {folder}/",
    )
    rename = f'n=${{f,,}}; n=${{n// /{joiner}}}; [ "$f" = "$n" ] || mv "$f" "$n"'
    return Draft(
        instruction=f"{goal}: all lower case, with {joiner_name} in place of each space.",
        files={f"{folder}/{name}": text for name, text in files.items()} | kit.bystanders(rng),
        steps=[f"ls {folder}", f"for f in {folder}/*; do {rename}; done"],
        checks=[f"assert tree({folder!r}) == {wanted!r}"],
        touches=[f"{folder}/*"],
    )


FAMILY = Family("files", "medium", draft)
