"""Families in which an answer is worked out from logs."""

import json
from collections import Counter
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family


@family("logs", "medium")
def incident_window(rng: Random) -> Draft:
    log, report = f"{rng.choice(common.SERVICES)}.log", pick(rng, "incident.log", "excerpt.log", "outage.log")
    times, levels = common.times(rng, 50), rng.choices(("INFO", "INFO", "WARN", "ERROR"), k=50)
    first, last = rng.randint(5, 15), rng.randint(30, 44)
    levels[first] = levels[last] = levels[1] = levels[48] = "ERROR"
    entries = [
        f"{time} {level} {common.phrase(rng)}\n  at {rng.choice(words.WORDS)}.py:{rng.randint(1, 400)}"
        if level == "ERROR"
        else f"{time} {level} {pick(rng, common.phrase(rng), 'recovered from ERROR state')}"
        for time, level in zip(times, levels, strict=True)
    ]
    wanted = "\n".join(entries[n] for n in range(first, last + 1) if levels[n] == "ERROR")
    goal = pick(rng, "For the post-mortem, copy", "We had an outage. Extract", "To attach to a ticket, save")
    keep = f'$2 == "ERROR" && $1 >= "{times[first]}" && $1 <= "{times[last]}"'
    return Draft(
        instruction=f"{goal} the entries of level ERROR in {log} from {times[first]} to {times[last]}, both included, "
        f"to {report}. An entry's indented lines belong to it.",
        files={log: common.text(entries)} | common.bystanders(rng),
        steps=[f"head {log}", f"awk '/^[0-9]/ {{keep = {keep}}} keep' {log} > {report}"],
        checks=[common.holds(report, wanted.splitlines())],
        touches=[report],
    )


@family("logs", "medium")
def slow_endpoints(rng: Random) -> Draft:
    limit, report = rng.choice((200, 300, 500)), pick(rng, "slow.txt", "over-budget.txt")
    shapes = [(1.2, 1.5, 1.9), (0.1, 0.2, 3.5), (0.1, 0.1, 2.2), (0.3, 0.5, 0.6), (1.1, 1.1, 0.2), (2, 2, 2)]
    took = {
        f"/{n}": [int(limit * f) + rng.randint(0, 9) for f in s]
        for n, s in zip(common.nouns(rng, 6), shapes, strict=True)
    }
    lines = [json.dumps({"path": path, "ms": ms, "status": 200}) for path in took for ms in took[path]]
    lines += [json.dumps({"path": list(took)[3], "ms": 30000, "status": 504}), json.dumps({"event": "reload"})]
    goal = pick(rng, "requests.jsonl is our request log.", "The site feels slow; see requests.jsonl.")
    program = f"map(select(.status == 200)) | group_by(.path)[] | select(map(.ms) | add / length > {limit})[0].path"
    return Draft(
        instruction=f"{goal} Counting only requests with status 200, find the paths whose mean time is above "
        f"{limit} ms. Write them to {report}, sorted, one a line.",
        files={"requests.jsonl": common.text(common.shuffled(rng, lines))} | common.bystanders(rng),
        steps=["head -n 4 requests.jsonl", f"jq -rs '{program}' requests.jsonl > {report}"],
        checks=[common.holds(report, sorted(path for path in took if sum(took[path]) > 3 * limit))],
        touches=[report],
    )


@family("logs", "medium")
def top_clients(rng: Random) -> Draft:
    status, top, clients = rng.choice((401, 403, 404, 429)), rng.randint(2, 4), common.addresses(rng, 7)
    counts = dict(zip(clients, sorted(rng.sample(range(1, 14), 7), reverse=True), strict=True))
    events = [f"{client} {status} {rng.randint(90, 900)}" for client in Counter(counts).elements()]
    events += [f"{rng.choice(clients[top:])} 200 {rng.choice((status, 512, 2048))}" for _ in range(30)]
    lines = [
        '{} - - [04/Mar/2024:{time} +0000] "GET /{page} HTTP/1.1" {} {}'.format(
            *e.split(), time=t, page=rng.choice(words.WORDS)
        )
        for e, t in zip(common.shuffled(rng, events), common.times(rng, len(events)), strict=True)
    ]
    report, half = pick(rng, "offenders.txt", "noisy.txt", "top-clients.txt"), len(lines) // 2
    goal = pick(
        rng,
        f"Which {top} clients got the most {status} responses?",
        f"Find the {top} addresses with the most requests that ended in status {status}.",
    )
    count = f"awk '$9 == {status} {{print $1}}' logs/access.log* | sort | uniq -c | sort -rn"
    return Draft(
        instruction=f"{goal} Use all the access logs in logs/, the rotated one too. Write lines of the form "
        f"`address count` to {report}, the highest count first.",
        files={"logs/access.log.1": common.text(lines[:half]), "logs/access.log": common.text(lines[half:])},
        steps=["head -n 2 logs/*", f"{count} | awk 'NR <= {top} {{print $2, $1}}' > {report}"],
        checks=[common.holds(report, [f"{client} {counts[client]}" for client in clients[:top]])],
        touches=[report],
    )


@family("logs", "medium")
def trace_request(rng: Random) -> Draft:
    services, requests = rng.sample(common.SERVICES, 3), [common.token(rng, 8) for _ in range(6)]
    orders = rng.sample(range(1000, 9999), 6)
    logs: dict[str, list[str]] = {service: [] for service in services}
    wanted = []
    for number, time in enumerate(common.times(rng, 42)):
        which = number % 6 if number < 18 else rng.randrange(6)
        what = f"received order={orders[which]}" if number < 6 else common.phrase(rng)
        line = f"{time} req={requests[which]} {what}"
        logs[services[number // 6] if number < 18 else rng.choice(services)].append(line)
        wanted += [line] if which == 3 else []
    report = pick(rng, "trace.txt", "timeline.txt", "request.txt")
    goal = pick(rng, f"A customer complains about order {orders[3]}.", f"Order {orders[3]} never shipped.")
    return Draft(
        instruction=f"{goal} Find the id of the request that placed it, then gather every line of that request from "
        f"all files in logs/ into {report}, in order of time and without file names.",
        files={f"logs/{service}.log": common.text(lines) for service, lines in logs.items()},
        steps=[f"grep order={orders[3]} logs/*", f"grep -h req={requests[3]} logs/* | sort > {report}"],
        checks=[common.holds(report, wanted)],
        touches=[report],
    )
