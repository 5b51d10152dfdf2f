"""Families in which a ticket, a mail or a runbook describes several tasks of other families."""

from random import Random

from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.compose import compose, draw_parts
from drillyard.worlds.terminal.generator.family import Draft, family


@family("composed", "hard")
def mailbox(rng: Random) -> Draft:
    parts = draw_parts(rng)
    senders = rng.sample(common.LOGINS, len(parts))
    mails = [
        f"From: {sender}\nSubject: {part.folder}\n\n{part.draft.instruction}\n"
        for sender, part in zip(senders, parts, strict=True)
    ]
    for sender, part in zip(senders, parts, strict=True):
        if not part.wanted:
            reply = pick(rng, "Please ignore my request.", "Change of plan: leave that folder as it is.")
        elif rng.random() < 0.4:
            reply = pick(rng, "Any news? I still need this.", "Ignore the rumours, this is still on.")
        else:
            continue
        mails.append(f"From: {sender}\nSubject: Re: {part.folder}\n\n{reply}\n")
    helped = sorted(sender for sender, part in zip(senders, parts, strict=True) if part.wanted)
    goal = pick(rng, "Requests have piled up in mail/ over the holidays.", "You are on support duty; see mail/.")
    frame = Draft(
        instruction=f"{goal} Read all of it first, because people change their minds, and then do what is still "
        "wanted. A request's subject names the folder that its paths are relative to. Finally, list the senders whose "
        "requests you carried out in notify.txt, sorted, one a line.",
        files={f"mail/{number:02}.eml": mail for number, mail in enumerate(mails, 1)},
        steps=["cat mail/*", f"printf '%s\\n' {' '.join(helped)} > notify.txt"],
        checks=[common.holds("notify.txt", helped)],
        touches=["notify.txt"],
    )
    return compose(frame, parts)


@family("composed", "hard")
def runbook(rng: Random) -> Draft:
    parts, (mine, other) = draw_parts(rng), rng.sample(("web", "database", "build", "storage"), 2)
    sections = [
        f"## Step {number}\nRoles: {pick(rng, mine, 'all', f'{other}, {mine}') if part.wanted else other}\n"
        f"Folder: {part.folder}\n\n{part.draft.instruction}\n"
        for number, part in enumerate(parts, 1)
    ]
    done = [number for number, part in enumerate(parts, 1) if part.wanted]
    log = pick(rng, "completed.txt", "signoff.txt")
    goal = pick(rng, "It is maintenance night.", "This machine is due for its quarterly maintenance.")
    frame = Draft(
        instruction=f"{goal} Carry out the steps of RUNBOOK.md that apply to its role, which is in host.conf. Paths "
        f"in a step are relative to that step's folder. Then write the numbers of the steps that you did to {log}, "
        "one a line, in order.",
        files={"RUNBOOK.md": "\n".join(sections), "host.conf": f"# role = {other}\nrole = {mine}\n"},
        steps=["cat host.conf RUNBOOK.md", f"printf '%s\\n' {' '.join(map(str, done))} > {log}"],
        checks=[common.holds(log, done)],
        touches=[log],
    )
    return compose(frame, parts)


@family("composed", "hard")
def ticket_queue(rng: Random) -> Draft:
    (me, other), parts = rng.sample(common.LOGINS, 2), draw_parts(rng)
    files, closed = {}, {}
    for number, part in zip(rng.sample(range(100, 999), len(parts)), parts, strict=True):
        owner, state = (me, "open") if part.wanted else rng.choice(((other, "open"), (me, "rejected")))
        ticket = f"Assignee: {owner}\nStatus: {{}}\nFolder: {part.folder}\n\n"
        files[f"tickets/{number}.txt"] = ticket.format(state) + f"{part.draft.instruction}\n"
        if part.wanted:
            closed[f"tickets/{number}.txt"] = ticket.format("done") + f"{part.draft.instruction}\n"
    goal = pick(
        rng,
        f"You are covering for {me}. Work through the open tickets in tickets/ that are assigned to {me}.",
        f"{me} is off sick. Resolve each ticket in tickets/ that has the status open and {me} as its assignee.",
    )
    frame = Draft(
        instruction=f"{goal} Paths in a ticket are relative to the folder that it names. When one is finished, "
        "change its Status line to `Status: done`.",
        files=files,
        steps=["tail -n +1 tickets/*", f"sed -i 's/^Status: open$/Status: done/' {' '.join(closed)}"],
        checks=[common.holds(path, text.splitlines()) for path, text in closed.items()],
        touches=list(closed),
    )
    return compose(frame, parts)
