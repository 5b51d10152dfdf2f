"""Which changes to a result count as wrong. No sandbox is needed."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.cheats import writing
from drillyard.worlds.terminal.probes.mutants import Result, means_the_same, mutants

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
