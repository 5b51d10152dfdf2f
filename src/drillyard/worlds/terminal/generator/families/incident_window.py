from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    log, report = f"{rng.choice(kit.SERVICES)}.log", kit.pick(rng, "incident.log", "excerpt.log", "outage.log")
    times, levels = kit.times(rng, 50), rng.choices(("INFO", "INFO", "WARN", "ERROR"), k=50)
    first, last = rng.randint(5, 15), rng.randint(30, 44)
    levels[first] = levels[last] = levels[1] = levels[48] = "ERROR"
    entries = [
        f"{time} {level} {kit.phrase(rng)}\n  at {rng.choice(words.WORDS)}.py:{rng.randint(1, 400)}"
        if level == "ERROR"
        else f"{time} {level} {kit.pick(rng, kit.phrase(rng), 'recovered from ERROR state')}"
        for time, level in zip(times, levels, strict=True)
    ]
    wanted = "\n".join(entries[n] for n in range(first, last + 1) if levels[n] == "ERROR")
    goal = kit.pick(rng, "For the post-mortem, copy", "We had an outage. Extract", "To attach to a ticket, save")
    keep = f'$2 == "ERROR" && $1 >= "{times[first]}" && $1 <= "{times[last]}"'
    return Draft(
        instruction=f"{goal} the entries of level ERROR in {log} from {times[first]} to {times[last]}, both included, "
        f"to {report}. An entry's indented lines belong to it.",
        files={log: kit.text(entries)} | kit.bystanders(rng),
        steps=[f"head {log}", f"awk '/^[0-9]/ {{keep = {keep}}} keep' {log} > {report}"],
        checks=[kit.holds(report, wanted.splitlines())],
        touches=[report],
    )


FAMILY = Family("logs", "medium", draft)
