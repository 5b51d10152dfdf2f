from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    inner, outer = (f"{noun}.{kit.pick(rng, 'bin', 'dat', 'download')}" for noun in kit.nouns(rng, 2))
    flag, target = kit.pick(rng, "z", "j"), kit.pick(rng, "unpacked", "received", "delivery")
    contents = words.filled(rng, words.names(rng, 2))
    setup = "mkdir /tmp/stage\n" + "".join(kit.put(f"/tmp/stage/{name}", text) for name, text in contents.items())
    setup += f"tar -c{flag}f /tmp/{inner} -C /tmp/stage .\nzip -qjm {outer} /tmp/{inner}\nrm -r /tmp/stage"
    goal = kit.pick(rng, f"A partner sent us {outer}.", f"Nobody here can open {outer}.")
    return Draft(
        instruction=f"{goal} It is an archive with another archive inside, whatever the names say. Put the innermost "
        f"files, and nothing else, directly in a new folder {target}/. Keep {outer}.",
        files=kit.bystanders(rng),
        setup=setup,
        steps=[f"file {outer}; unzip -l {outer}", f"mkdir {target} && unzip -p {outer} | tar -x{flag}C {target}"],
        checks=[
            f"assert tree({target!r}) == {contents!r}",
            f"assert zipfile.ZipFile({outer!r}).namelist() == [{inner!r}]",
        ],
        touches=[outer, f"{target}/*"],
    )


FAMILY = Family("archives", "medium", draft)
