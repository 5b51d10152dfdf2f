from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    inbox = kit.pick(rng, "inbox", "downloads", "incoming", "unsorted")
    loose = words.filled(rng, words.names(rng, rng.randint(4, 7)))
    plain = words.filled(rng, [noun.upper() for noun in kit.nouns(rng, 2)])
    wanted = {f"{name.rpartition('.')[2]}/{name}": text for name, text in loose.items()} | plain
    goal = kit.pick(
        rng,
        f"Tidy up {inbox}/: move each file into a subfolder of it that is named after the file's extension",
        f"{inbox}/ is a mess. Group its files into one subfolder for each extension",
        f"File everything in {inbox}/ by type, in subfolders that are called like the extensions",
    )
    return Draft(
        instruction=f"{goal}, so that a.pdf becomes {inbox}/pdf/a.pdf. Files with no extension stay where they are.",
        files={f"{inbox}/{name}": text for name, text in (loose | plain).items()} | kit.bystanders(rng),
        steps=[f"ls {inbox}", f'(cd {inbox} && for f in *.*; do mkdir -p "${{f##*.}}" && mv "$f" "${{f##*.}}"; done)'],
        checks=[f"assert tree({inbox!r}) == {wanted!r}"],
        touches=[f"{inbox}/*"],
    )


FAMILY = Family("files", "medium", draft)
