from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    folder = kit.pick(rng, "scans", "attachments", "uploads", "library")
    names = sorted(words.names(rng, 9))
    contents = [f"{words.prose(rng)}{kit.token(rng)}\n" for _ in range(4)]
    near_copy = contents[0][:-2] + "x\n"  # the same size as another, so sizes do not settle it
    files = dict(zip(names, kit.shuffled(rng, [*contents, near_copy, *rng.choices(contents, k=4)]), strict=True))
    first = rng.random() < 0.5
    survivors = {text: name for name, text in sorted(files.items(), reverse=first)}
    goal = kit.pick(
        rng,
        f"Some files in {folder}/ have exactly the same content. Delete the extra copies",
        f"Free some space by removing byte-for-byte duplicates from {folder}/",
        f"Deduplicate {folder}/ by content",
    )
    order = "ls" if first else "ls -r"
    return Draft(
        instruction=f"{goal}. Of each set of identical files, keep the one whose name sorts "
        f"{'first' if first else 'last'}.",
        files={f"{folder}/{name}": text for name, text in files.items()} | kit.bystanders(rng),
        steps=[f"ls -l {folder}", f"md5sum $({order} {folder}/*) | awk 'seen[$1]++ {{print $2}}' | xargs rm"],
        checks=[f"assert tree({folder!r}) == { {name: text for text, name in survivors.items()}!r}"],
        touches=[f"{folder}/*"],
    )


FAMILY = Family("files", "medium", draft)
