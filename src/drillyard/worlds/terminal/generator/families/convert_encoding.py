from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    legacy, wide, fine = (f"{noun}.txt" for noun in kit.nouns(rng, 3))
    places = ("Málaga", "Zürich", "Besançon", "Tromsø", "São Paulo", "Córdoba")
    texts = {
        f"texts/{n}": kit.text(f"{p} {kit.phrase(rng)}" for p in rng.sample(places, 3)) for n in (legacy, wide, fine)
    }

    def recode(name: str, old: str, new: str, crlf: str) -> str:
        return f"{crlf} texts/{name} | iconv -f {old} -t {new} > /tmp/recoded && mv /tmp/recoded texts/{name}"

    goal = kit.pick(
        rng,
        "The files in texts/ came from different systems: ISO-8859-1, UTF-16 and UTF-8.",
        "Accents in texts/ show up wrong, because it mixes UTF-8 with UTF-16 and ISO-8859-1.",
    )
    return Draft(
        instruction=f"{goal} Convert them in place, so that all are UTF-8 with LF line ends and no byte order mark.",
        files=texts,
        setup=kit.text([recode(legacy, "utf8", "latin1", r"sed 's/$/\r/'"), recode(wide, "utf8", "utf16", "cat")]),
        steps=["file texts/*", recode(legacy, "latin1", "utf8", r"tr -d '\r' <"), recode(wide, "utf16", "utf8", "cat")],
        checks=[f"assert tree('texts') == { {path.removeprefix('texts/'): text for path, text in texts.items()}!r}"],
        touches=[f"texts/{legacy}", f"texts/{wide}"],
    )


FAMILY = Family("text", "medium", draft)
