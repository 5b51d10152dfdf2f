import json
from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    limit, report = rng.choice((200, 300, 500)), kit.pick(rng, "slow.txt", "over-budget.txt")
    shapes = [(1.2, 1.5, 1.9), (0.1, 0.2, 3.5), (0.1, 0.1, 2.2), (0.3, 0.5, 0.6), (1.1, 1.1, 0.2), (2, 2, 2)]
    took = {
        f"/{n}": [int(limit * f) + rng.randint(0, 9) for f in s] for n, s in zip(kit.nouns(rng, 6), shapes, strict=True)
    }
    lines = [json.dumps({"path": path, "ms": ms, "status": 200}) for path in took for ms in took[path]]
    lines += [json.dumps({"path": list(took)[3], "ms": 30000, "status": 504}), json.dumps({"event": "reload"})]
    goal = kit.pick(rng, "requests.jsonl is our request log.", "The site feels slow; see requests.jsonl.")
    program = f"map(select(.status == 200)) | group_by(.path)[] | select(map(.ms) | add / length > {limit})[0].path"
    return Draft(
        instruction=f"{goal} Counting only requests with status 200, find the paths whose mean time is above "
        f"{limit} ms. Write them to {report}, sorted, one a line.",
        files={"requests.jsonl": kit.text(kit.shuffled(rng, lines))} | kit.bystanders(rng),
        steps=["head -n 4 requests.jsonl", f"jq -rs '{program}' requests.jsonl > {report}"],
        checks=[kit.holds(report, sorted(path for path in took if sum(took[path]) > 3 * limit))],
        touches=[report],
    )


FAMILY = Family("logs", "medium", draft)
