"""One command over a whole file. None depends on the cursor, so each family can also go on from `lines` in a chain."""

from random import Random

from drillyard.worlds.vimgolf.generator.edit import Edit, phrases, unused_word


def text(rng: Random) -> list[str]:
    """Lines of which some share a word."""
    lines = phrases(rng, rng.randint(5, 9), 3)
    shared = unused_word(rng, lines)
    for index in rng.sample(range(len(lines)), rng.randint(2, 3)):
        words = lines[index].split()
        words[rng.randrange(len(words))] = shared
        lines[index] = " ".join(words)
    return lines


def _commonest(lines: list[str]) -> str:
    words = [word for line in lines for word in line.split() if word.isalpha()]
    return max(words, key=words.count)


def replace_all(rng: Random, lines: list[str] | None = None) -> Edit:
    lines = lines or text(rng)
    old, new = _commonest(lines), unused_word(rng, lines)
    details = f"Replace every {old} with {new}.", f"Rename {old} to {new} throughout."
    return Edit(lines, [line.replace(old, new) for line in lines], f":%s/{old}/{new}/g<CR>", details)


def delete_matching(rng: Random, lines: list[str] | None = None) -> Edit:
    lines = lines or text(rng)
    word = _commonest(lines)
    details = f"Delete the lines that hold {word}.", f"No line that mentions {word} should stay."
    return Edit(lines, [line for line in lines if word not in line], f":g/{word}/d<CR>", details)


def reverse_lines(rng: Random, lines: list[str] | None = None) -> Edit:
    lines = lines or text(rng)
    return Edit(lines, lines[::-1], ":g/^/m0<CR>", ("Reverse the order of the lines.", "Turn the file upside down."))


def end_lines(rng: Random, lines: list[str] | None = None) -> Edit:
    lines = lines or text(rng)
    mark, name = rng.choice([(";", "a semicolon"), (",", "a comma"), (".", "a full stop")])
    details = f"End every line with {name}.", f"Append {name} to each line."
    return Edit(lines, [line + mark for line in lines], f":%s/$/{mark}<CR>", details)


def comment_range(rng: Random, lines: list[str] | None = None) -> Edit:
    lines = lines or text(rng)
    first, last = sorted(rng.sample(range(1, len(lines) + 1), 2))
    after = [f"# {line}" if first <= number <= last else line for number, line in enumerate(lines, 1)]
    details = f"Comment out lines {first} to {last}.", f"Put a hash before lines {first} through {last}."
    return Edit(lines, after, f":{first},{last}s/^/# <CR>", details)


def move_line(rng: Random, lines: list[str] | None = None) -> Edit:
    lines = lines or text(rng)
    number = rng.randint(1, len(lines) - 1)
    after = [*lines[: number - 1], *lines[number:], lines[number - 1]]
    details = f"Move line {number} to the end.", f"Line {number} belongs at the bottom."
    return Edit(lines, after, f":{number}m$<CR>", details)


FAMILIES = (replace_all, delete_matching, reverse_lines, end_lines, comment_range, move_line)
