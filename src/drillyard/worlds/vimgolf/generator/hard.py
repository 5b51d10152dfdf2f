"""Groups, expressions and several commands in a row. The detail says little, as on the VimGolf site."""

from random import Random

from drillyard.worlds.vimgolf.generator import medium
from drillyard.worlds.vimgolf.generator.edit import Edit, phrases


def _rows(rng: Random, width: int) -> list[list[str]]:
    return [line.split() for line in phrases(rng, rng.randint(5, 10), width)]


def reorder_columns(rng: Random) -> Edit:
    rows, order = _rows(rng, 3), rng.sample(range(3), 3)
    keys = r":%s/\v(.*),(.*),(.*)/" + ",".join(rf"\{column + 1}" for column in order) + "<CR>"
    after = [",".join(row[column] for column in order) for row in rows]
    return Edit(
        [",".join(row) for row in rows], after, keys, ("The columns are in the wrong order.", "Mend the table.")
    )


def camel_case(rng: Random) -> Edit:
    rows = [(row[: rng.randint(2, 3)], rng.randint(0, 999)) for row in _rows(rng, 3)]
    before = [f"{'_'.join(words)} = {value}" for words, value in rows]
    after = [f"{words[0]}{''.join(map(str.title, words[1:]))} = {value}" for words, value in rows]
    return Edit(before, after, r":%s/_\(.\)/\u\1/g<CR>", ("Rename to camel case.", "The style guide has changed."))


def number_lines(rng: Random) -> Edit:
    lines, mark = [" ".join(row) for row in _rows(rng, 2)], rng.choice(".):")
    after = [f"{number}{mark} {line}" for number, line in enumerate(lines, 1)]
    return Edit(lines, after, rf":%s/^/\=line('.').'{mark} '<CR>", ("Number the lines.", "Make a numbered list."))


def settings_to_json(rng: Random) -> Edit:
    rows = _rows(rng, 2)
    members = ",\n".join(f'  "{key}": "{value}"' for key, value in rows).split("\n")
    keys = r':%s/\v(.*)\=(.*)/  "\1": "\2",<CR>$xo<C-D>}<Esc>ggO<C-D>{<Esc>'
    details = "Turn the settings into JSON.", "The new parser wants a JSON object."
    return Edit(["=".join(row) for row in rows], ["{", *members, "}"], keys, details)


def raise_numbers(rng: Random) -> Edit:
    rows, more = [(row[0], rng.randint(1, 500)) for row in _rows(rng, 1)], rng.randint(2, 40)
    before, after = ([f"{name}: {value + step}" for name, value in rows] for step in (0, more))
    return Edit(before, after, f"VG{more}<C-A>", ("Every figure has gone up.", "Bring the counts up to date."))


def three_edits(rng: Random) -> Edit:
    before = lines = medium.text(rng)
    keys = ""
    for family in rng.sample(medium.FAMILIES, 3):
        edit = family(rng, lines)
        if len(edit.after) >= 2:  # what follows needs two lines
            lines, keys = edit.after, keys + edit.keys
    return Edit(before, lines, keys, ("Several things are wrong here.", "Tidy the notes."))


FAMILIES = (reorder_columns, camel_case, number_lines, settings_to_json, raise_numbers, three_edits)
