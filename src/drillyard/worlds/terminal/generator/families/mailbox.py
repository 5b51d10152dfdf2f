from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.compose import compose, draw_parts
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    parts = draw_parts(rng)
    senders = rng.sample(kit.LOGINS, len(parts))
    mails = [
        f"From: {sender}\nSubject: {part.folder}\n\n{part.draft.instruction}\n"
        for sender, part in zip(senders, parts, strict=True)
    ]
    for sender, part in zip(senders, parts, strict=True):
        if not part.wanted:
            reply = kit.pick(rng, "Please ignore my request.", "Change of plan: leave that folder as it is.")
        elif rng.random() < 0.4:
            reply = kit.pick(rng, "Any news? I still need this.", "Ignore the rumours, this is still on.")
        else:
            continue
        mails.append(f"From: {sender}\nSubject: Re: {part.folder}\n\n{reply}\n")
    helped = sorted(sender for sender, part in zip(senders, parts, strict=True) if part.wanted)
    goal = kit.pick(rng, "Requests have piled up in mail/ over the holidays.", "You are on support duty; see mail/.")
    frame = Draft(
        instruction=f"{goal} Read all of it first, because people change their minds, and then do what is still "
        "wanted. A request's subject names the folder that its paths are relative to. Finally, list the senders whose "
        "requests you carried out in notify.txt, sorted, one a line.",
        files={f"mail/{number:02}.eml": mail for number, mail in enumerate(mails, 1)},
        steps=["cat mail/*", f"printf '%s\\n' {' '.join(helped)} > notify.txt"],
        checks=[kit.holds("notify.txt", helped)],
        touches=["notify.txt"],
    )
    return compose(frame, parts)


FAMILY = Family("composed", "hard", draft)
