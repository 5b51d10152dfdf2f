"""Which changes to a result count as wrong. No sandbox is needed."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drillyard.worlds.terminal.probes import fairness, unfinished, wording
from drillyard.worlds.terminal.probes.cheats import writing
from drillyard.worlds.terminal.probes.mutants import means_the_same, mutants
from drillyard.worlds.terminal.probes.values import Result

QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)
STRICT = "Write it sorted, each once, and nothing else. Keep every other line."


@QUICK
@given(st.text() | st.text("ab19.,# \n"), st.none() | st.text("ab1\n"))
def test_a_mutant_of_any_text_differs_from_it(text, old):
    assert all(mutant.text != text for mutant in mutants(Result(text, STRICT, "", old=old)))


@QUICK
@given(st.lists(VALUES, max_size=3))
def test_a_mutant_of_json_is_other_json(value):
    for mutant in mutants(Result(json.dumps(value), STRICT, "")):
        assert json.dumps(json.loads(mutant.text)) != json.dumps(value)


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("Pick a name for the host.", "orion\n"),
        ("Set workers to at least 4.", "workers=4\n"),
        ("Write a short note that explains the outage.", "The disk was full on 3 hosts\n"),
        ("Give it a higher version.", '{"version": "1.5.0"}'),
        ("Write an address that no host has yet.", "10.1.0.77\n"),
        ("Write any valid year.", '{"year": 1999}'),
    ],
)
def test_a_value_that_the_instruction_leaves_free_is_not_changed(said, text):
    assert not mutants(Result(text, said, f"echo '{text}' > out"))


@pytest.mark.parametrize(
    ("said", "wrong"),
    [("", "21.0"), ("within 1", "23.0"), ("to within 10%", "26.0"), ("Use any tool you like.", "21.0")],
)
def test_a_number_moves_beyond_its_tolerance(said, wrong):
    assert mutants(Result("20.0\n", said, "awk"))[0].text == f"{wrong}\n"


@pytest.mark.parametrize(
    ("instruction", "kept"),
    [
        ("Do not change a.csv.", [("a.csv.", True)]),
        ("Leave the logs as they are.", [("the logs", True)]),
        ("Compress it, and keep the original.", [("the original", False)]),
        ("Keep the rows of a.csv that are paid.", []),
    ],
)
def test_what_must_stay_is_read(instruction, kept):
    assert wording.to_keep(instruction) == kept


@pytest.mark.parametrize("new", ["hosts=a,b\n", "hosts = a\n"])
def test_an_old_setting_that_the_new_one_includes_is_not_put_back(new):
    assert not any("still has" in m.what for m in mutants(Result(new, "Edit hosts.", "", old="hosts=a\n")))


@pytest.mark.parametrize(
    ("path", "said", "is_standard"),
    [
        ("/app/a.timer", "", True),
        ("/etc/logrotate.d/app", "", True),
        ("/app/site.conf", "Write an nginx server block.", True),
        ("/app/report.txt", "Sum up the nginx log.", False),
        ("/app/site.conf", "Configure our tool.", False),
    ],
)
def test_the_words_of_a_well_known_format_need_not_be_told(path, said, is_standard):
    assert fairness.has_standard_words(path, said) == is_standard


def test_a_word_after_an_escape_is_still_the_authors_own():
    assert not mutants(Result("Hi\nFriends\n", "Write a greeting.", r"printf 'Hi\nFriends\n'"))


def test_a_switch_is_not_changed_to_a_word_that_means_the_same():
    result = Result("a=yes\nb=yes\ncache=true\n", "Set cache to true.", "sed", old="a=yes\nb=yes\n")
    texts = [mutant.text for mutant in mutants(result)]
    assert "a=yes\nb=yes\ncache=false\n" in texts and "a=yes\nb=yes\ncache=yes\n" not in texts


def test_a_row_that_ties_gives_no_wrong_answer():
    result = Result('{"top": "ann"}', "Name a player with the top score.", "", ["ann,9\nbob,3\ncy,9\n"])
    assert {json.loads(mutant.text)["top"] for mutant in mutants(result)} == {"ano", "bob"}


def test_a_line_that_was_to_go_is_put_back():
    result = Result("a==2\nrich\n", "Pin a to 2 and remove nose.", "", old="a\nnose==1\nrich\n")
    assert "a==2\nnose==1\nrich\n" in [mutant.text for mutant in mutants(result)]


@pytest.mark.parametrize("said", ["Keep the alphabetically first file.", "List them in order to tidy up."])
def test_not_every_word_of_order_asks_for_one(said):
    assert not wording.ORDERED.search(said) and wording.ORDERED.search("List them alphabetically.")


POP = "def pop(a):\n    if not a:\n        raise KeyError(\n            1)\n    return a.pop()\n"


@pytest.mark.parametrize(
    ("name", "old", "source", "instruction", "wrong"),
    [
        ("a.py", None, POP, "Write pop(a).", "def pop(a):\n    return None\n"),
        ("a.py", None, POP, "Raise KeyError.", "def pop(a):\n    if not a:\n        return None\n    return a.pop()\n"),
        ("a.py", POP, f"{POP}#\n", "Comment on pop(a) and its KeyError.", None),
        ("a.py", None, "print('n/a')\n", "Print `n/a`.", "print('wrong')\n"),
        ("a.sh", "x=1\n", "x=1\nexport PAGER=less\n", "Set PAGER to less.", "x=1\n"),
        ("a.sh", None, "echo $1 >&2\n", "Warn on stderr.", "echo $1\n"),
        ("a.sh", None, 'wc "$1" | cut -c1\n', "Names may contain spaces.", "wc $1 | cut -c1\n"),
        ("a.sh", None, 'find "$1" -type f\n', "List recursively.", 'find "$1" -maxdepth 1 -type f\n'),
        ("a.sh", None, "grep -q a f || echo a >> f\n", "Be idempotent.", "false grep -q a f || echo a >> f\n"),
        ("a.py", None, "a.lower() == b\n", "Ignore case.", "a == b\n"),
        ("a.py", None, "a - 50 if a > 50 else 0\n", "Tax what is over 50.", None),
        ("a.sh", None, "sort -n\n", "Use sort -n.", None),
        ("a.sql", None, "SELECT a FROM t WHERE a = 9;", "Just 9.", "SELECT a FROM t WHERE (1 = 1 OR a = 9);"),
        ("a.sql", None, "SELECT a FROM t WHERE a NOTNULL ORDER BY a;", "Sorted.", "SELECT a FROM t WHERE a NOTNULL ORDER BY a DESC;"),
        ("Makefile", None, "b: a\n\t@echo done\n", "Add `b`.", None),
        ("Makefile", None, "a:\n\tls\nb:\n\tid\n", "Add `b`.", "a:\n\tls\nb:\n\t@#id\n"),
    ],
)  # fmt: skip
def test_a_program_loses_only_what_is_new_and_asked_for(name, old, source, instruction, wrong):
    kind = name[2:] if name.endswith((".py", ".sh")) else None
    found = unfinished.versions(f"/app/{name}", kind, source, old, instruction)
    assert [text for _, text in found] == ([wrong] if wrong else [])


def test_layout_and_free_order_make_no_other_result():
    assert means_the_same('{"a": 1, "b": 2.0}', '{"b":2,\n"a":1}', "") and means_the_same(
        "a,1\nb,2\n", 'b,2\n"a",1', ""
    )
    assert not means_the_same("a\nb\n", "b\na\n", "sorted") and not means_the_same("1\n", "-1\n", "")


@pytest.mark.parametrize("new", ["é'\n" * 900 + "x" + "z" * 900, "é'\n" * 900, "\0"])
def test_a_script_writes_exactly_the_text(tmp_path, new):
    (file := tmp_path / "a b").write_text(old := "é'\n" * 900 + "z" * 900)
    subprocess.run(["bash", "-ec", writing(str(file), new, old)], check=True)
    assert file.read_text() == new


@pytest.mark.parametrize(
    ("said", "is_varied"),
    [
        ("Write the event with a title. The team plans the week with Ann.", False),
        ("Write the event with the title Ann plans the week with the team.", True),
    ],
)
def test_a_sentence_is_fixed_only_if_the_task_gives_it_whole(said, is_varied):
    text = "TITLE:Ann plans the week with the team\n"
    assert any(mutant.text.startswith("TITLE:") for mutant in mutants(Result(text, said, text))) == is_varied
