from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    suffix, folder = kit.pick(rng, "tmp", "part", "bak"), kit.pick(rng, "spool", "staging", "var")
    days = kit.days(rng, 9)
    suffixes = ["dat", *[suffix] * 8]
    nouns = kit.nouns(rng, 9)
    paths = [f"{folder}/{kit.pick(rng, '', 'a/', 'b/c/')}{n}.{s}" for n, s in zip(nouns, suffixes, strict=True)]
    cut = rng.randint(3, 6)
    files = words.filled(rng, paths)
    del days[cut], files[paths.pop(cut)]
    limit = f"{days[cut]}"
    goal = kit.pick(
        rng,
        f"Delete the .{suffix} files anywhere under {folder}/ that were last modified before {limit} (UTC).",
        f"Clean up {folder}/ and its subfolders: remove each *.{suffix} file whose modification date, in UTC, is "
        f"earlier than {limit}.",
    )
    return Draft(
        instruction=goal,
        files=files,
        setup=kit.text(f"touch -d '{day} 12:00 UTC' {path}" for day, path in zip(days, paths, strict=True)),
        steps=[f"ls -lR {folder}", f"find {folder} -name '*.{suffix}' ! -newermt '{limit} UTC' -delete"],
        checks=[f"assert not any(map(os.path.lexists, {paths[1:cut]!r}))"],
        touches=paths[1:cut],
    )


FAMILY = Family("files", "medium", draft)
