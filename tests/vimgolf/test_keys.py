import pytest
from hypothesis import given
from hypothesis import strategies as st

from drillyard.worlds.vimgolf.keys import from_notation, from_terminal, to_terminal
from drillyard.worlds.vimgolf.protocol import answer_of, answer_reply, termexec_of

NAMES = ["<Esc>", "<CR>", "<NL>", "<C-A>", "<C-@>", "<BS>", "<Del>", "<Up>", "<C-Right>", "<F1>", "<0xc3>", "<lt>"]
PIECES = st.lists(st.sampled_from([*NAMES, *"aZ :\\x1b<>é", "</termexec>", "<think>", "</think>"]))


@pytest.mark.parametrize(
    ("notation", "sent", "count"),
    [
        (":wq<CR>", b":wq\r", 4),
        ("V2<ZZ", b"V2<ZZ", 5),
        ("17Go<<Esc>", b"17Go<\x1b", 6),
        ("</files>", b"</files>", 8),
        ("<esc><ENTER><Space><lt>CR>", b"\x1b\r <CR>", 7),
        ("ié<0xc3><0xa9>", "iéé".encode(), 5),
        ("<Left><fd-56><ff-58>", b"\x1b[D\x1b[1;5C\0", 3),
        ("x<fd-62><fd-63><fd-2c>", b"x", 2),
    ],
)
def test_notation_is_read_and_counted_by_the_official_rules(notation, sent, count):
    keys = from_notation(notation)
    assert (b"".join(keys), len(keys)) == (sent, count)


@pytest.mark.parametrize("escape", ["\x1b", r"\x1b", r"\x1B", r"\033", r"\e", r"\u001b"])
def test_escapes_are_read_raw_or_spelt_out(escape):
    assert from_terminal(f"{escape}[A{escape}OA") == [b"\x1b[A", b"\x1b", b"O", b"A"]


def test_a_backslash_that_starts_no_escape_is_typed():
    assert b"".join(from_terminal(r":s/\(a\)/\1\\r\r")) == rb":s/\(a\)/\1\r" + b"\r"


@given(PIECES.map("".join))
def test_a_reference_reply_is_read_as_its_own_keys(notation):
    keys = from_notation(notation + "ZZ")
    assert from_terminal(termexec_of(f"<termexec>{to_terminal(keys)}</termexec>")) == keys
    assert from_notation(answer_of(answer_reply(notation + "ZZ"))) == keys


@given(st.text(st.characters(exclude_characters="<\\\x1b", codec="utf-8")))
def test_plain_text_is_one_keystroke_a_byte(text):
    assert from_notation(text) == from_terminal(text) == [bytes([byte]) for byte in text.encode()]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Delete it.\r\n\r\nddZZ\r\n\r\n", "ddZZ"),
        ("  xZZ", "  xZZ"),
        ("```vim\nddZZ\n```", "ddZZ"),
        ("`ddZZ`", "ddZZ"),
        ("``xZZ", "``xZZ"),
        ("<think>ddZZ</think>\n \n", None),
    ],
)
def test_the_answer_is_the_last_line(reply, answer):
    assert answer_of(reply) == answer


@pytest.mark.parametrize("reply", ["dd", "<termexec>dd", "</termexec>d<termexec>", "<termexec>d</termexec>" * 2])
def test_a_gym_reply_needs_exactly_one_block(reply):
    assert termexec_of(reply) is None
    assert termexec_of(f"<think>{reply}</think><termexec> x</termexec>") == " x"
