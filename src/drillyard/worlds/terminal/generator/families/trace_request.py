from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    services, requests = rng.sample(kit.SERVICES, 3), [kit.token(rng, 8) for _ in range(6)]
    orders = rng.sample(range(1000, 9999), 6)
    logs: dict[str, list[str]] = {service: [] for service in services}
    wanted = []
    for number, time in enumerate(kit.times(rng, 42)):
        which = number % 6 if number < 18 else rng.randrange(6)
        what = f"received order={orders[which]}" if number < 6 else kit.phrase(rng)
        line = f"{time} req={requests[which]} {what}"
        logs[services[number // 6] if number < 18 else rng.choice(services)].append(line)
        wanted += [line] if which == 3 else []
    report = kit.pick(rng, "trace.txt", "timeline.txt", "request.txt")
    goal = kit.pick(rng, f"A customer complains about order {orders[3]}.", f"Order {orders[3]} never shipped.")
    return Draft(
        instruction=f"{goal} Find the id of the request that placed it, then gather every line of that request from "
        f"all files in logs/ into {report}, in order of time and without file names.",
        files={f"logs/{service}.log": kit.text(lines) for service, lines in logs.items()},
        steps=[f"grep order={orders[3]} logs/*", f"grep -h req={requests[3]} logs/* | sort > {report}"],
        checks=[kit.holds(report, wanted)],
        touches=[report],
    )


FAMILY = Family("logs", "medium", draft)
