import pytest
from hypothesis import given
from hypothesis import strategies as st

from drillyard.core.errors import DrillyardError, UsageError
from drillyard.core.files import Journal, decode, read_jsonl
from drillyard.core.settings import EnvSettings, resolve


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff"))),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_saved_text_reads_like_clean_text(lines, newline, encoding):
    assert decode(newline.join(lines).encode(encoding)) == "\n".join(lines)


def test_a_journal_torn_at_any_byte_keeps_its_whole_lines(tmp_path):
    path, whole = tmp_path / "journal", b'{"n":0}\n{"n":1}\n'
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        Journal(path).append("next")
        assert list(Journal(path)) == [*[{"n": 0}, {"n": 1}][: size // 8], "next"]


def test_bad_json_is_named_by_file_and_line(tmp_path):
    (tmp_path / "rows.jsonl").write_text("1\n\n{oops\n")
    with pytest.raises(DrillyardError, match=r"rows\.jsonl, line 3"):
        list(read_jsonl(tmp_path / "rows.jsonl"))


def test_flags_override_the_settings_file(tmp_path):
    (tmp_path / "s.toml").write_bytes(b"\xef\xbb\xbf[limits]\r\nmax_turns = 3\r\n\r\nmax_tokens = 7\r\n")
    limits = resolve(EnvSettings, tmp_path / "s.toml", {"limits.max_turns": 5}).limits
    assert (limits.max_turns, limits.max_tokens) == (5, 7)


@pytest.mark.parametrize("key", ["limits.max_turn", "max_turns"])
def test_an_unknown_setting_suggests_the_nearest(key):
    with pytest.raises(UsageError, match=r"Did you mean 'limits\.max_turns'"):
        resolve(EnvSettings, None, {key: 5})
