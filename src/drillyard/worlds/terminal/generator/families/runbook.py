from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.compose import compose, draw_parts
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    parts, (mine, other) = draw_parts(rng), rng.sample(("web", "database", "build", "storage"), 2)
    sections = [
        f"## Step {number}\nRoles: {kit.pick(rng, mine, 'all', f'{other}, {mine}') if part.wanted else other}\n"
        f"Folder: {part.folder}\n\n{part.draft.instruction}\n"
        for number, part in enumerate(parts, 1)
    ]
    done = [number for number, part in enumerate(parts, 1) if part.wanted]
    log = kit.pick(rng, "completed.txt", "signoff.txt")
    goal = kit.pick(rng, "It is maintenance night.", "This machine is due for its quarterly maintenance.")
    frame = Draft(
        instruction=f"{goal} Carry out the steps of RUNBOOK.md that apply to its role, which is in host.conf. Paths "
        f"in a step are relative to that step's folder. Then write the numbers of the steps that you did to {log}, "
        "one a line, in order.",
        files={"RUNBOOK.md": "\n".join(sections), "host.conf": f"# role = {other}\nrole = {mine}\n"},
        steps=["cat host.conf RUNBOOK.md", f"printf '%s\\n' {' '.join(map(str, done))} > {log}"],
        checks=[kit.holds(log, done)],
        touches=[log],
    )
    return compose(frame, parts)


FAMILY = Family("composed", "hard", draft)
