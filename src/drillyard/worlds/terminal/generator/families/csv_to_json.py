import csv
import io
from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

CONVERT = """python3 - <<'EOF'
import csv, json
rows = [{{**r, "stock": int(r["stock"]), "note": r["note"] or None}} for r in csv.DictReader(open("{0}.csv"))]
json.dump(rows, open("{0}.json", "w"), indent=1)
EOF"""


def draft(rng: Random) -> Draft:
    name = kit.pick(rng, "inventory", "catalogue", "products", "warehouse")
    notes = kit.shuffled(rng, ["", 'the "large" one', f"{rng.choice(kit.CITIES)}, shelf 4", kit.phrase(rng), ""])
    rows = [{"sku": f"00{rng.randint(100, 999)}", "stock": rng.randint(0, 90), "note": note or None} for note in notes]
    sheet = io.StringIO()
    csv.writer(sheet, lineterminator="\n").writerows([list(rows[0]), *(row.values() for row in rows)])
    goal = kit.pick(rng, f"Convert {name}.csv to {name}.json", f"Our importer needs {name}.csv as {name}.json")
    return Draft(
        instruction=f"{goal}: an array with one object for each row, in order, keyed by the column names. The stock "
        "is a number, an empty note is null, and all else is a string.",
        files={f"{name}.csv": sheet.getvalue()} | kit.bystanders(rng),
        steps=[f"cat {name}.csv", CONVERT.format(name)],
        checks=[f"assert json.loads(read('{name}.json')) == {rows!r}"],
        touches=[f"{name}.json"],
    )


FAMILY = Family("data", "medium", draft)
