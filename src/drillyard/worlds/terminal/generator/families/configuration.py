"""Families in which a configuration file is edited or made."""

from random import Random

from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
QUOTED = r"""=(["'])(.*)\1$"""
TEMPLATE = """server {
    server_name @NAME@.example.org;
    access_log /var/log/@NAME@/@NAME@.log;
    location / { proxy_pass http://127.0.0.1:@PORT@$request_uri; }
}
"""


@family("configuration", "medium")
def edit_crontab(rng: Random) -> Draft:
    retired, moved, added, kept = (f"/opt/jobs/{noun}.sh" for noun in common.nouns(rng, 4))
    hour, minute, day = rng.randint(13, 23), rng.choice((10, 15, 30, 45)), rng.randrange(6)
    lines = [
        "MAILTO=ops",
        *common.shuffled(rng, [f"0 1 * * * {retired}", f"20 3 1 * * {moved}", f"*/5 * * * * {kept}"]),
    ]
    new = f"{minute} {hour} * * {day + 1} {added}"
    wanted = ["MAILTO=ops", f"20 {hour - 9} 1 * * {moved}", f"*/5 * * * * {kept}", new]
    goal = pick(rng, "Edit the crontab in the file jobs.cron.", "jobs.cron, a user crontab, needs three changes.")
    return Draft(
        instruction=f"{goal} Stop running {retired}. Move {moved} to {hour - 9}:20 in the morning, on the same days. "
        f"Run {added} every {DAYS[day]} at {hour - 12}:{minute} pm. Write the fields as plain numbers.",
        files={"jobs.cron": common.text(lines)} | common.bystanders(rng),
        steps=["cat jobs.cron", f"sed -i -e '$a {new}' -e '\\|{retired}|d' -e 's/^20 3 /20 {hour - 9} /' jobs.cron"],
        checks=[
            "active = [line.split() for line in lines('jobs.cron') if line.strip()[:1] not in '#']\n"
            "active = [' '.join(str(int(word)) if word.isdigit() else word for word in line) for line in active]\n"
            f"assert active[0] == 'MAILTO=ops' and sorted(active) == {sorted(wanted)!r}",
            "assert re.fullmatch(r'[^\\r]*\\n', read('jobs.cron')), 'cron needs each line to end in a plain newline'",
        ],
        touches=["jobs.cron"],
    )


@family("configuration", "medium")
def ini_setting(rng: Random) -> Draft:
    path, sections = f"{common.nouns(rng, 1)[0]}.ini", rng.sample(common.SERVICES, 4)
    key = pick(rng, "timeout", "workers", "pool_size")
    target = rng.choice(sections)
    value = rng.randint(100, 900)
    old = {section: rng.randint(1, 9) for section in sections}

    def text(values: dict[str, int]) -> str:
        return "\n".join(f"[{name}]\n; {key} = 1\n{key} = {n}\nmax_{key} = 999\n" for name, n in values.items())

    wanted = text(old | {target: value}).splitlines()
    spelling = rf"^{key}\s*[=:]\s*{value} *$"
    goal = pick(
        rng,
        f"In {path}, set {key} to {value} for the section [{target}] only.",
        f"The {target} section of {path} needs {key} = {value}.",
    )
    return Draft(
        instruction=f"{goal} Keep the comments and every other line as they are.",
        files={path: text(old)} | common.bystanders(rng),
        steps=[f"cat {path}", f"sed -i '/^\\[{target}]/,/^$/ s/^{key} = .*/{key} = {value}/' {path}"],
        checks=[
            f"found = read({path!r}).rstrip('\\n').split('\\n')\n"
            f"assert [re.sub({spelling!r}, '{key} = {value}', line) for line in found] == {wanted!r}"
        ],
        touches=[path],
    )


@family("configuration", "medium")
def render_template(rng: Random) -> Draft:
    sites = [(name, rng.randint(3000, 9000), "yes" if n % 2 else "no") for n, name in enumerate(common.nouns(rng, 5))]
    folder = pick(rng, "sites", "conf.d", "vhosts")
    wanted = {f"{n}.conf": TEMPLATE.replace("@NAME@", n).replace("@PORT@", str(p)) for n, p, on in sites if on == "yes"}
    goal = pick(rng, "Generate the proxy's configuration.", "We are moving our sites behind a new proxy.")
    fill = f'sed "s/@NAME@/$name/g; s/@PORT@/$port/g" site.template > {folder}/$name.conf'
    return Draft(
        instruction=f"{goal} For each enabled site in sites.tsv, fill in the @...@ placeholders of site.template and "
        f"save the result as {folder}/<name>.conf.",
        files={"site.template": TEMPLATE, "sites.tsv": common.table([("name", "port", "enabled"), *sites], "\t")},
        steps=[
            "cat site.template sites.tsv",
            f"mkdir {folder}; grep 'yes$' sites.tsv | while read name port _; do {fill}; done",
        ],
        checks=[
            f"assert sorted(tree({folder!r})) == {sorted(wanted)!r}",
            *(common.holds(f"{folder}/{name}", text.splitlines()) for name, text in wanted.items()),
        ],
        touches=[f"{folder}/*"],
    )


@family("configuration", "medium")
def sync_env_file(rng: Random) -> Draft:
    keys = [f"{noun.upper()}_{pick(rng, 'URL', 'LIMIT', 'KEY', 'MODE')}" for noun in common.nouns(rng, 8)]
    defaults = {key: pick(rng, "auto", "10", "off", "a=b") for key in keys[1:]}
    mine = {key: common.token(rng, 6) for key in keys[: rng.randint(4, 6)]}
    wanted = [f"{key}={mine.get(key, default)}" for key, default in defaults.items()]
    goal = pick(rng, "My .env has fallen behind .env.example.", "After the upgrade, .env must match .env.example.")
    program = "NR == FNR {mine[$1] = $0; next} {print ($1 in mine ? mine[$1] : $0)}"
    return Draft(
        instruction=f"{goal} Add the variables that it lacks, with the example's values, and drop those that the "
        "example no longer has. Values that I have set must survive.",
        files={
            ".env": common.table(mine.items(), "="),
            ".env.example": common.table(sorted(defaults.items()), "="),
        },
        steps=["head .env*", f"awk -F= '{program}' .env .env.example > /tmp/env && cp /tmp/env .env"],
        checks=[
            "active = [line.strip() for line in lines('.env') if line.strip()[:1] not in '#']\n"
            f"assert sorted(re.sub({QUOTED!r}, r'=\\2', line) for line in active) == {sorted(wanted)!r}"
        ],
        touches=[".env"],
    )
