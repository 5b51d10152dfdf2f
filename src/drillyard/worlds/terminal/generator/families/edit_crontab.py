from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")


def draft(rng: Random) -> Draft:
    retired, moved, added, kept = (f"/opt/jobs/{noun}.sh" for noun in kit.nouns(rng, 4))
    hour, minute, day = rng.randint(13, 23), rng.choice((10, 15, 30, 45)), rng.randrange(6)
    lines = ["MAILTO=ops", *kit.shuffled(rng, [f"0 1 * * * {retired}", f"20 3 1 * * {moved}", f"*/5 * * * * {kept}"])]
    new = f"{minute} {hour} * * {day + 1} {added}"
    wanted = ["MAILTO=ops", f"20 {hour - 9} 1 * * {moved}", f"*/5 * * * * {kept}", new]
    goal = kit.pick(rng, "Edit the crontab in the file jobs.cron.", "jobs.cron, a user crontab, needs three changes.")
    return Draft(
        instruction=f"{goal} Stop running {retired}. Move {moved} to {hour - 9}:20 in the morning, on the same days. "
        f"Run {added} every {DAYS[day]} at {hour - 12}:{minute} pm. Write the fields as plain numbers.",
        files={"jobs.cron": kit.text(lines)} | kit.bystanders(rng),
        steps=["cat jobs.cron", f"sed -i -e '$a {new}' -e '\\|{retired}|d' -e 's/^20 3 /20 {hour - 9} /' jobs.cron"],
        checks=[
            "active = [' '.join(line.split()) for line in lines('jobs.cron') if line[:1] not in '#']\n"
            f"assert sorted(active) == {sorted(wanted)!r}"
        ],
        touches=["jobs.cron"],
    )


FAMILY = Family("configuration", "medium", draft)
