from collections import Counter
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    status, top, clients = rng.choice((401, 403, 404, 429)), rng.randint(2, 4), kit.addresses(rng, 7)
    counts = dict(zip(clients, sorted(rng.sample(range(1, 14), 7), reverse=True), strict=True))
    events = [f"{client} {status} {rng.randint(90, 900)}" for client in Counter(counts).elements()]
    events += [f"{rng.choice(clients[top:])} 200 {rng.choice((status, 512, 2048))}" for _ in range(30)]
    lines = [
        '{} - - [04/Mar/2024:{time} +0000] "GET /{page} HTTP/1.1" {} {}'.format(
            *e.split(), time=t, page=rng.choice(words.WORDS)
        )
        for e, t in zip(kit.shuffled(rng, events), kit.times(rng, len(events)), strict=True)
    ]
    report, half = kit.pick(rng, "offenders.txt", "noisy.txt", "top-clients.txt"), len(lines) // 2
    goal = kit.pick(
        rng,
        f"Which {top} clients got the most {status} responses?",
        f"Find the {top} addresses with the most requests that ended in status {status}.",
    )
    count = f"awk '$9 == {status} {{print $1}}' logs/access.log* | sort | uniq -c | sort -rn"
    return Draft(
        instruction=f"{goal} Use all the access logs in logs/, the rotated one too. Write lines of the form "
        f"`address count` to {report}, the highest count first.",
        files={"logs/access.log.1": kit.text(lines[:half]), "logs/access.log": kit.text(lines[half:])},
        steps=["head -n 2 logs/*", f"{count} | awk 'NR <= {top} {{print $2, $1}}' > {report}"],
        checks=[kit.holds(report, [f"{client} {counts[client]}" for client in clients[:top]])],
        touches=[report],
    )


FAMILY = Family("logs", "medium", draft)
