import hashlib
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    tool = kit.pick(rng, "sha256", "sha1", "md5")
    manifest, report = f"{tool.upper()}SUMS", kit.pick(rng, "damaged.txt", "refetch.txt", "bad-files.txt")
    files = words.filled(rng, [f"payload/{name}" for name in words.names(rng, rng.randint(7, 11))])
    sums = kit.text(f"{hashlib.new(tool, text.encode()).hexdigest()}  {path}" for path, text in files.items())
    missing, *changed = rng.sample(sorted(files), rng.randint(2, 4))
    files |= {path: files[path][1:] for path in changed}
    del files[missing]
    goal = kit.pick(
        rng,
        f"A transfer went wrong. Check payload/ against {manifest}",
        f"Verify the download in payload/ with the checksums in {manifest}",
        f"I do not trust the files in payload/. Compare them with {manifest}",
    )
    return Draft(
        instruction=f"{goal}, and write the paths of those that are damaged or missing to {report}: one a line, "
        "sorted, and spelled as in the checksum file.",
        files=files | {manifest: sums},
        steps=[f"{tool}sum -c {manifest} 2>/dev/null | grep FAILED | cut -d: -f1 | sort > {report}"],
        checks=[kit.holds(report, sorted([missing, *changed]))],
        touches=[report],
    )


FAMILY = Family("files", "medium", draft)
