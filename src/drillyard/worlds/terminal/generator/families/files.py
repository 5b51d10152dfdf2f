"""Families in which files and folders are tidied, mirrored or verified."""

import hashlib
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family


@family("files", "medium")
def clean_by_age(rng: Random) -> Draft:
    suffix, folder = pick(rng, "tmp", "part", "bak"), pick(rng, "spool", "staging", "var")
    days = common.days(rng, 9)
    suffixes = ["dat", *[suffix] * 8]
    nouns = common.nouns(rng, 9)
    paths = [f"{folder}/{pick(rng, '', 'a/', 'b/c/')}{n}.{s}" for n, s in zip(nouns, suffixes, strict=True)]
    cut = rng.randint(3, 6)
    files = words.filled(rng, paths)
    del days[cut], files[paths.pop(cut)]
    limit = f"{days[cut]}"
    goal = pick(
        rng,
        f"Delete the .{suffix} files anywhere under {folder}/ that were last modified before {limit} (UTC).",
        f"Clean up {folder}/ and its subfolders: remove each *.{suffix} file whose modification date, in UTC, is "
        f"earlier than {limit}.",
    )
    return Draft(
        instruction=goal,
        files=files,
        setup=common.text(f"touch -d '{day} 12:00 UTC' {path}" for day, path in zip(days, paths, strict=True)),
        steps=[f"ls -lR {folder}", f"find {folder} -name '*.{suffix}' ! -newermt '{limit} UTC' -delete"],
        checks=[f"assert not any(map(os.path.lexists, {paths[1:cut]!r}))"],
        touches=paths[1:cut],
    )


@family("files", "medium")
def mirror_folder(rng: Random) -> Draft:
    source, mirror = rng.choice((("site", "www"), ("master", "replica"), ("local", "remote")))
    own = pick(rng, ".htaccess", ".mirror-id", ".keep")
    same, changed, added, removed, nested = words.names(rng, 5)
    current = words.filled(rng, [same, changed, added, f"sub/{nested}"])
    stale = {same: current[same]} | words.filled(rng, [changed, removed, own])
    goal = pick(
        rng,
        f"Bring {mirror}/ in line with {source}/: the same files with the same content, and no others",
        f"{mirror}/ should be an exact copy of {source}/, but has drifted. Synchronise it, deleting what is extra",
    )
    return Draft(
        instruction=f"{goal}. The one exception is {mirror}/{own}, which must stay as it is.",
        files={f"{source}/{p}": t for p, t in current.items()} | {f"{mirror}/{p}": t for p, t in stale.items()},
        steps=[f"diff -rq {source} {mirror}", f"rm {mirror}/{removed} && cp -r {source}/. {mirror}/"],
        checks=[f"assert tree({mirror!r}) == {current | {own: stale[own]}!r}"],
        touches=[f"{mirror}/{path}" for path in (*current, removed)],
        carried=[f"{mirror}/{path}" for path in current],
    )


@family("files", "medium")
def normalise_names(rng: Random) -> Draft:
    folder = pick(rng, "shared", "scans", "handover", "public")
    joiner, joiner_name = rng.choice((("_", "an underscore"), ("-", "a hyphen")))
    names = [f"{noun.title()} {rng.choice(common.CITIES)} {rng.randint(1, 40)}.TXT" for noun in common.nouns(rng, 4)]
    files = words.filled(rng, [*names, *words.names(rng, 2)])
    wanted = {name.lower().replace(" ", joiner): text for name, text in files.items()}
    goal = pick(
        rng,
        f"The file names in {folder}/ break our scripts. Rename them",
        f"Make the names of the files in {folder}/ safe for URLs",
        f"Normalise every file name in {folder}/",
    )
    rename = f'n=${{f,,}}; n=${{n// /{joiner}}}; [ "$f" = "$n" ] || mv "$f" "$n"'
    return Draft(
        instruction=f"{goal}: all lower case, with {joiner_name} in place of each space.",
        files={f"{folder}/{name}": text for name, text in files.items()} | common.bystanders(rng),
        steps=[f"ls {folder}", f"for f in {folder}/*; do {rename}; done"],
        checks=[f"assert tree({folder!r}) == {wanted!r}"],
        touches=[f"{folder}/*"],
        carried=[f"{folder}/{name}" for name in wanted],
    )


@family("files", "medium")
def prune_backups(rng: Random) -> Draft:
    pruned, other = common.nouns(rng, 2)
    keep = rng.randint(2, 5)
    dumps = [f"backups/{pruned}-{day}.sql" for day in common.days(rng, keep + rng.randint(2, 6))]
    others = [f"backups/{other}-{day}.sql" for day in common.days(rng, 6)]
    goal = pick(
        rng,
        f"The disk is filling up. Delete the old dumps of the {pruned} database in backups/",
        f"Apply the retention policy to the {pruned} dumps in backups/",
        f"Prune the backups of {pruned} under backups/",
    )
    policy = f"# newest dumps to keep, by the date in the name\n{other} = {keep + 1}\n{pruned} = {keep}\n"
    return Draft(
        instruction=f"{goal}. retention.conf says how many to keep.",
        files=words.filled(rng, dumps + others) | {"retention.conf": policy},
        steps=["cat retention.conf; ls backups", f"ls backups/{pruned}-*.sql | head -n -{keep} | xargs rm"],
        checks=[f"assert not any(map(os.path.lexists, {dumps[:-keep]!r}))"],
        touches=dumps[:-keep],
    )


@family("files", "medium")
def remove_duplicates(rng: Random) -> Draft:
    folder = pick(rng, "scans", "attachments", "uploads", "library")
    names = sorted(words.names(rng, 9))
    contents = [f"{words.prose(rng)}{common.token(rng)}\n" for _ in range(4)]
    near_copy = contents[0][:-2] + "x\n"  # the same size as another, so sizes do not settle it
    files = dict(zip(names, common.shuffled(rng, [*contents, near_copy, *rng.choices(contents, k=4)]), strict=True))
    first = rng.random() < 0.5
    survivors = {text: name for name, text in sorted(files.items(), reverse=first)}
    goal = pick(
        rng,
        f"Some files in {folder}/ have exactly the same content. Delete the extra copies",
        f"Free some space by removing byte-for-byte duplicates from {folder}/",
        f"Deduplicate {folder}/ by content",
    )
    order = "ls" if first else "ls -r"
    return Draft(
        instruction=f"{goal}. Of each set of identical files, keep the one whose name sorts "
        f"{'first' if first else 'last'}.",
        files={f"{folder}/{name}": text for name, text in files.items()} | common.bystanders(rng),
        steps=[f"ls -l {folder}", f"md5sum $({order} {folder}/*) | awk 'seen[$1]++ {{print $2}}' | xargs rm"],
        checks=[f"assert tree({folder!r}) == { {name: text for text, name in survivors.items()}!r}"],
        touches=[f"{folder}/*"],
    )


@family("files", "medium")
def sort_by_extension(rng: Random) -> Draft:
    inbox = pick(rng, "inbox", "downloads", "incoming", "unsorted")
    loose = words.filled(rng, words.names(rng, rng.randint(4, 7)))
    plain = words.filled(rng, [noun.upper() for noun in common.nouns(rng, 2)])
    wanted = {f"{name.rpartition('.')[2]}/{name}": text for name, text in loose.items()} | plain
    goal = pick(
        rng,
        f"Tidy up {inbox}/: move each file into a subfolder of it that is named after the file's extension",
        f"{inbox}/ is a mess. Group its files into one subfolder for each extension",
        f"File everything in {inbox}/ by type, in subfolders that are called like the extensions",
    )
    return Draft(
        instruction=f"{goal}, so that a.pdf becomes {inbox}/pdf/a.pdf. Files with no extension stay where they are.",
        files={f"{inbox}/{name}": text for name, text in (loose | plain).items()} | common.bystanders(rng),
        steps=[f"ls {inbox}", f'(cd {inbox} && for f in *.*; do mkdir -p "${{f##*.}}" && mv "$f" "${{f##*.}}"; done)'],
        checks=[f"assert tree({inbox!r}) == {wanted!r}"],
        touches=[f"{inbox}/{path}" for path in (*loose, *wanted) if path not in plain],
        carried=[f"{inbox}/{path}" for path in wanted],
    )


@family("files", "medium")
def switch_symlink(rng: Random) -> Draft:
    link = pick(rng, "current", "live", "active")
    major = rng.randint(1, 6)
    versions = [f"{major}.{minor}.{rng.randint(0, 9)}" for minor in (8, 9, 10, 11, 12)]
    good = rng.choice((2, 3))
    states = ["passed", "passed", *("passed" if n <= good else "failed" for n in (2, 3, 4))]
    goal = pick(
        rng,
        f"Point the symbolic link {link} at the highest version in releases/ whose STATUS file says passed.",
        f"The link {link} is out of date. It should lead to the highest version under releases/ with STATUS passed.",
        f"Deploy the highest version in releases/ that passed (see each STATUS) by switching the symlink {link}.",
    )
    return Draft(
        instruction=f"{goal} The link must be relative.",
        files={f"releases/{version}/STATUS": f"{state}\n" for version, state in zip(versions, states, strict=True)},
        setup=f"ln -s releases/{versions[0]} {link}",
        steps=["grep . releases/*/STATUS", f"ln -sfn releases/{versions[good]} {link}"],
        checks=[
            f"target = os.readlink({link!r})\n"
            f"assert not os.path.isabs(target) and os.path.relpath(target) == 'releases/{versions[good]}'"
        ],
        touches=[link],
    )


@family("files", "medium")
def verify_checksums(rng: Random) -> Draft:
    tool = pick(rng, "sha256", "sha1", "md5")
    manifest, report = f"{tool.upper()}SUMS", pick(rng, "damaged.txt", "refetch.txt", "bad-files.txt")
    files = words.filled(rng, [f"payload/{name}" for name in words.names(rng, rng.randint(7, 11))])
    sums = common.text(f"{hashlib.new(tool, text.encode()).hexdigest()}  {path}" for path, text in files.items())
    missing, *changed = rng.sample(sorted(files), rng.randint(2, 4))
    files |= {path: files[path][1:] for path in changed}
    del files[missing]
    goal = pick(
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
        checks=[common.holds(report, sorted([missing, *changed]))],
        touches=[report],
    )
