"""One command on three short lines. Prompts and solutions are brief enough for a very small model to learn on a CPU."""

from random import Random

from drillyard.worlds.vimgolf.generator.edit import Edit, phrases, unused_word


def delete_first_line(rng: Random) -> Edit:
    a, b, c = phrases(rng, 3, 1)
    details = "Delete the first line.", "Remove the top line.", "Drop line one.", "The opening line has to go."
    return Edit([a, b, c], [b, c], "dd", details)


def delete_last_line(rng: Random) -> Edit:
    a, b, c = phrases(rng, 3, 1)
    details = "Delete the last line.", "Remove the bottom line.", "Drop the final line.", "The closing line has to go."
    return Edit([a, b, c], [a, b], "Gdd", details)


def duplicate_line(rng: Random) -> Edit:
    a, b, c = phrases(rng, 3, 1)
    details = "Duplicate the first line.", "Repeat the top line.", "Copy line one.", "Have the opening line twice."
    return Edit([a, b, c], [a, a, b, c], "Yp", details)


def swap_lines(rng: Random) -> Edit:
    a, b, c = phrases(rng, 3, 1)
    details = "Swap the first two lines.", "Exchange lines one and two.", "Move the top line down by one."
    return Edit([a, b, c], [b, a, c], "ddp", details)


def join_lines(rng: Random) -> Edit:
    a, b, c = phrases(rng, 3, 1)
    details = "Join the first two lines.", "Merge lines one and two.", "Pull the second line up beside the first."
    return Edit([a, b, c], [f"{a} {b}", c], "J", details)


def sort_lines(rng: Random) -> Edit:
    lines = phrases(rng, 3, 1)
    details = "Sort the lines.", "Put the lines in alphabetical order.", "Arrange the words from A to Z."
    return Edit(lines, sorted(lines), ":sort<CR>", details)


def upper_case_line(rng: Random) -> Edit:
    a, b, c = phrases(rng, 3, 1)
    details = "Make the first line upper case.", "Write the top line in capitals.", "Shout line one."
    return Edit([a, b, c], [a.upper(), b, c], "VU", details)


def indent_line(rng: Random) -> Edit:
    a, b, c = phrases(rng, 3, 1)
    details = "Indent the first line.", "Shift the top line to the right.", "Start line one with a tab."
    return Edit([a, b, c], [f"\t{a}", b, c], ">>", details)


def append_word(rng: Random) -> Edit:
    a, b, c = lines = phrases(rng, 3, 1)
    word = unused_word(rng, lines)
    details = f"Append {word} to the first line.", f"End the top line with {word}.", f"Add {word} after {a}."
    return Edit(lines, [f"{a} {word}", b, c], f"A {word}<Esc>", details)


def change_word(rng: Random) -> Edit:
    a, b, c = lines = phrases(rng, 3, 1)
    word = unused_word(rng, lines)
    details = f"Change the first word to {word}.", f"Replace {a} with {word}.", f"Make the top line say {word}."
    return Edit(lines, [word, b, c], f"C{word}<Esc>", details)


FAMILIES = (
    *(delete_first_line, delete_last_line, duplicate_line, swap_lines, join_lines),
    *(sort_lines, upper_case_line, indent_line, append_word, change_word),
)
