from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

TEMPLATE = """server {
    server_name @NAME@.example.org;
    access_log /var/log/@NAME@/@NAME@.log;
    location / { proxy_pass http://127.0.0.1:@PORT@$request_uri; }
}
"""


def draft(rng: Random) -> Draft:
    sites = [(name, rng.randint(3000, 9000), "yes" if n % 2 else "no") for n, name in enumerate(kit.nouns(rng, 5))]
    folder = kit.pick(rng, "sites", "conf.d", "vhosts")
    wanted = {f"{n}.conf": TEMPLATE.replace("@NAME@", n).replace("@PORT@", str(p)) for n, p, on in sites if on == "yes"}
    goal = kit.pick(rng, "Generate the proxy's configuration.", "We are moving our sites behind a new proxy.")
    fill = f'sed "s/@NAME@/$name/g; s/@PORT@/$port/g" site.template > {folder}/$name.conf'
    return Draft(
        instruction=f"{goal} For each enabled site in sites.tsv, fill in the @...@ placeholders of site.template and "
        f"save the result as {folder}/<name>.conf.",
        files={"site.template": TEMPLATE, "sites.tsv": kit.table([("name", "port", "enabled"), *sites], "\t")},
        steps=[
            "cat site.template sites.tsv",
            f"mkdir {folder}; grep 'yes$' sites.tsv | while read name port _; do {fill}; done",
        ],
        checks=[f"assert tree({folder!r}) == {wanted!r}"],
        touches=[f"{folder}/*"],
    )


FAMILY = Family("configuration", "medium", draft)
