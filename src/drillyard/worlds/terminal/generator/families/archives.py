"""Families in which files are packed, unpacked or restored."""

from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family


@family("archives", "medium")
def compress_logs(rng: Random) -> Draft:
    services = rng.sample(common.SERVICES, 2)
    rotated = words.filled(
        rng, [f"logs/{rng.choice(services)}.log.{day}" for day in common.days(rng, rng.randint(2, 4))]
    )
    goal = pick(
        rng,
        "Compress the rotated logs in logs/, those with a date in their name, with gzip.",
        "To save space, gzip each file in logs/ whose name ends in a date.",
    )
    return Draft(
        instruction=f"{goal} Each becomes its own .gz file, in place of the original. The live logs are still in use.",
        files=rotated | words.filled(rng, [f"logs/{service}.log" for service in services]),
        steps=["ls logs", "gzip logs/*.log.20*"],
        checks=[
            f"for path, text in {rotated!r}.items():\n"
            "    assert gzip.decompress(data(f'{path}.gz')).decode() == text and not os.path.lexists(path)"
        ],
        touches=[*rotated, *(f"{path}.gz" for path in rotated)],
        carried=[f"{path}.gz" for path in rotated],
    )


@family("archives", "medium")
def pack_release(rng: Random) -> Draft:
    project, (first, second, third) = rng.choice(common.SERVICES), common.nouns(rng, 3)
    version, junk = f"{rng.randint(0, 4)}.{rng.randint(0, 20)}", pick(rng, "tmp", "orig", "swp")
    shipped = words.filled(rng, [f"{project}/{first}.txt", f"{project}/lib/{second}.txt", f"{project}/.settings"])
    shipped[f"{project}/VERSION"] = f"{version}\n"
    left = words.filled(rng, [f"{project}/lib/{third}.{junk}", f"{project}/.cache/{third}.txt"])
    archive = f"{project}-{version}.tar.gz"
    goal = pick(rng, f"Pack the folder {project} for release as", f"Make a source archive of {project}/, named")
    return Draft(
        instruction=f"{goal} {project}-<version>.tar.gz, taking the version from its VERSION file. Paths in the "
        f"archive start with {project}/. Leave out the .cache folder and all *.{junk} files.",
        files=shipped | left,
        steps=[f"cat {project}/VERSION", f"tar -czf {archive} --exclude=.cache --exclude='*.{junk}' {project}"],
        checks=[f"assert packed(data({archive!r}), 'r:gz') == {shipped!r}"],
        touches=[archive],
    )


@family("archives", "medium")
def restore_from_backup(rng: Random) -> Draft:
    lost, other = (f"{noun}.conf" for noun in common.nouns(rng, 2))
    days, last = common.days(rng, 4), rng.randint(1, 2)
    versions = [words.prose(rng) for _ in days]
    setup = "mkdir -p backups /tmp/stage/conf\n" + common.put(f"/tmp/stage/conf/{other}", "outdated\n")
    for number, day in enumerate(days):
        stage = f"/tmp/stage/conf/{lost}"
        setup += common.put(stage, versions[number]) if number <= last else f"rm -f {stage}\n"
        setup += f"tar -czf backups/{day}.tgz -C /tmp/stage conf\n"
    backups = [
        {f"conf/{other}": "outdated\n"} | ({f"conf/{lost}": text} if number <= last else {})
        for number, text in enumerate(versions)
    ]
    goal = pick(rng, f"Someone deleted conf/{lost} a while ago.", f"conf/{lost} has gone missing.")
    return Draft(
        instruction=f"{goal} Restore that file alone, from the latest archive in backups/ that still has it.",
        files=words.filled(rng, [f"conf/{other}"]),
        setup=f"{setup}rm -r /tmp/stage",
        steps=[
            "; ".join(f"echo {day}; tar -tf backups/{day}.tgz" for day in days),
            f"tar -xf backups/{days[last]}.tgz conf/{lost}",
        ],
        checks=[
            f"assert read('conf/{lost}') == {versions[last]!r}",
            f"assert [packed(data(f'backups/{{day}}.tgz')) for day in {days!r}] == {backups!r}",
        ],
        touches=[f"conf/{lost}", *(f"backups/{day}.tgz" for day in days)],
        carried=[f"conf/{lost}", *(f"backups/{day}.tgz" for day in days)],
    )


@family("archives", "medium")
def unpack_nested(rng: Random) -> Draft:
    inner, outer = (f"{noun}.{pick(rng, 'bin', 'dat', 'download')}" for noun in common.nouns(rng, 2))
    flag, target = pick(rng, "z", "j"), pick(rng, "unpacked", "received", "delivery")
    contents = words.filled(rng, words.names(rng, 2))
    setup = "mkdir /tmp/stage\n" + "".join(common.put(f"/tmp/stage/{name}", text) for name, text in contents.items())
    setup += f"tar -c{flag}f /tmp/{inner} -C /tmp/stage .\nzip -qjm {outer} /tmp/{inner}\nrm -r /tmp/stage"
    goal = pick(rng, f"A partner sent us {outer}.", f"Nobody here can open {outer}.")
    return Draft(
        instruction=f"{goal} It is an archive with another archive inside, whatever the names say. Put the innermost "
        f"files, and nothing else, directly in a new folder {target}/. Keep {outer}.",
        files=common.bystanders(rng),
        setup=setup,
        steps=[f"file {outer}; unzip -l {outer}", f"mkdir {target} && unzip -p {outer} | tar -x{flag}C {target}"],
        checks=[
            f"assert tree({target!r}) == {contents!r}",
            f"outer = zipfile.ZipFile(io.BytesIO(data({outer!r})))\n"
            f"assert outer.namelist() == [{inner!r}] and packed(outer.read({inner!r})) == {contents!r}",
        ],
        touches=[outer, f"{target}/*"],
        carried=[outer],
    )
