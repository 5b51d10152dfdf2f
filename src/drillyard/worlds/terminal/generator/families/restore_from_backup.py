from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    lost, other = (f"{noun}.conf" for noun in kit.nouns(rng, 2))
    days, last = kit.days(rng, 4), rng.randint(1, 2)
    versions = [words.prose(rng) for _ in days]
    setup = "mkdir -p backups /tmp/stage/conf\n" + kit.put(f"/tmp/stage/conf/{other}", "outdated\n")
    for number, day in enumerate(days):
        stage = f"/tmp/stage/conf/{lost}"
        setup += kit.put(stage, versions[number]) if number <= last else f"rm -f {stage}\n"
        setup += f"tar -czf backups/{day}.tgz -C /tmp/stage conf\n"
    goal = kit.pick(rng, f"Someone deleted conf/{lost} a while ago.", f"conf/{lost} has gone missing.")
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
            f"assert all(tarfile.open(f'backups/{{day}}.tgz').getnames() for day in {days!r})",
        ],
        touches=[f"conf/{lost}", *(f"backups/{day}.tgz" for day in days)],
    )


FAMILY = Family("archives", "medium", draft)
