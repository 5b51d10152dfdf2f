from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.compose import compose, draw_parts
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    (me, other), parts = rng.sample(kit.LOGINS, 2), draw_parts(rng)
    files, closed = {}, {}
    for number, part in zip(rng.sample(range(100, 999), len(parts)), parts, strict=True):
        owner, state = (me, "open") if part.wanted else rng.choice(((other, "open"), (me, "rejected")))
        ticket = f"Assignee: {owner}\nStatus: {{}}\nFolder: {part.folder}\n\n"
        files[f"tickets/{number}.txt"] = ticket.format(state) + f"{part.draft.instruction}\n"
        if part.wanted:
            closed[f"tickets/{number}.txt"] = ticket.format("done") + f"{part.draft.instruction}\n"
    goal = kit.pick(
        rng,
        f"You are covering for {me}. Work through the open tickets in tickets/ that are assigned to {me}.",
        f"{me} is off sick. Resolve each ticket in tickets/ that has the status open and {me} as its assignee.",
    )
    frame = Draft(
        instruction=f"{goal} Paths in a ticket are relative to the folder that it names. When one is finished, "
        "change its Status line to `Status: done`.",
        files=files,
        steps=["tail -n +1 tickets/*", f"sed -i 's/^Status: open$/Status: done/' {' '.join(closed)}"],
        checks=[kit.holds(path, text.splitlines()) for path, text in closed.items()],
        touches=list(closed),
    )
    return compose(frame, parts)


FAMILY = Family("composed", "hard", draft)
