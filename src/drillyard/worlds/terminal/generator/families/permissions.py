"""Families in which the modes of files and folders are changed."""

from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family


@family("permissions", "medium")
def fix_world_writable(rng: Random) -> Draft:
    root, report = pick(rng, "app", "webroot", "deploy"), pick(rng, "changed.txt", "audit.txt")
    paths = [f"{root}/{pick(rng, '', 'lib/', 'bin/')}{name}" for name in words.names(rng, 8)]
    given = ["666", "777", *rng.choices(("646", "662", "664", "640", "755", "775"), k=6)]
    modes = dict(zip(paths, given, strict=True))
    wanted = {path: f"{int(mode, 8) & ~2:o}" for path, mode in modes.items()}
    goal = pick(
        rng,
        f"Some files under {root}/ are world-writable. Take that one permission away and keep their other bits",
        f"Remove write access for 'others' from all files below {root}/, without touching any other permission",
    )
    return Draft(
        instruction=f"{goal}. List the files that you changed in {report}, sorted, as paths like {root}/a/b.txt.",
        files=words.filled(rng, paths),
        setup=common.text(f"chmod {mode} {path}" for path, mode in modes.items()),
        steps=[f"find {root} -type f -perm -o+w | sort > {report}", f"xargs chmod o-w < {report}"],
        checks=[
            f"assert {{path: mode(path) for path in {paths!r}}} == {wanted!r}",
            common.holds(report, sorted(path for path in paths if modes[path] != wanted[path])),
        ],
        touches=[report],
        chmods=paths,
    )


@family("permissions", "medium")
def lock_down_keys(rng: Random) -> Draft:
    folder, private = pick(rng, "keys", "certs", "tls"), pick(rng, "600", "400")
    names = [f"{folder}/{service}.pem" for service in rng.sample(common.SERVICES, 6)]
    secret = set(rng.sample(names, rng.randint(2, 4)))
    kinds = {name: "PRIVATE KEY" if name in secret else "CERTIFICATE" for name in names}
    modes = {name: private if name in secret else "644" for name in names} | {folder: "750"}
    goal = pick(
        rng,
        f"An audit found private keys in {folder}/ that anyone can read.",
        f"{folder}/ mixes certificates and private keys, and the names do not say which is which.",
    )
    return Draft(
        instruction=f"{goal} Give each private key the mode {private} and the folder itself 750. Certificates keep "
        "their mode.",
        files={name: f"-----BEGIN {k}-----\n{common.token(rng, 48)}\n-----END {k}-----\n" for name, k in kinds.items()},
        steps=[f"head -n 1 {folder}/*", f"chmod {private} $(grep -l PRIVATE {folder}/*) && chmod 750 {folder}"],
        checks=[f"assert {{path: mode(path) for path in {list(modes)!r}}} == {modes!r}"],
        chmods=list(modes),
    )


@family("permissions", "easy")
def make_executable(rng: Random) -> Draft:
    script, other = (f"{noun}-job" for noun in common.nouns(rng, 2))
    instruction = pick(
        rng,
        f"Make {script} executable.",
        f"Running ./{script} gives 'Permission denied'. Fix that.",
        f"Set the execute permission on the file {script}.",
    )
    files = {name: f"#!/bin/sh\necho {common.phrase(rng)}\n" for name in (script, other)} | common.bystanders(rng)
    return Draft(
        instruction=instruction,
        files=files,
        steps=[f"chmod +x {script}"],
        checks=[
            f"assert os.stat({script!r}).st_mode & 0o7502 == 0o500  # its owner can run it, and no stranger change it",
            f"assert [name for name in {list(files)!r} if os.stat(name).st_mode & 0o111] == [{script!r}]",
        ],
        chmods=[script],
    )


@family("permissions", "medium")
def shared_folder(rng: Random) -> Draft:
    folder = f"team-{common.nouns(rng, 1)[0]}"
    group, gid = rng.choice((("staff", 50), ("users", 100), ("backup", 34), ("www-data", 33)))
    paths = [f"{folder}/{where}{name}" for where, name in zip(("", "", "old/"), words.names(rng, 3), strict=True)]
    folders = [folder, f"{folder}/old"]
    goal = pick(rng, f"Share {folder}/ with the group {group}.", f"The group {group} is taking over {folder}/.")
    return Draft(
        instruction=f"{goal} It and all that is in it must belong to that group. Owner and group can read and write "
        "every file and enter every folder, no file is executable, and others have no access. What is created in any "
        "of the folders later must inherit the group.",
        files=words.filled(rng, paths) | common.bystanders(rng),
        steps=[
            f"chgrp -R {group} {folder}",
            f"find {folder} -type d -exec chmod 2770 {{}} + -o -exec chmod 660 {{}} +",
        ],
        checks=[
            f"assert {{os.stat(path).st_gid for path in {paths + folders!r}}} == {{{gid}}}",
            f"assert {{os.stat(path).st_mode & 0o4777 for path in {paths!r}}} == {{0o660}}",
            f"assert {{os.stat(path).st_mode & 0o2117 for path in {folders!r}}} == {{0o2110}}",
        ],
        chmods=paths + folders,
    )
