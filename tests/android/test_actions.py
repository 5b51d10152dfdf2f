import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drillyard.core.text import printable
from drillyard.worlds.android.actions import Action, Invalid, parse, reply_of, spell_out
from drillyard.worlds.android.drivers.inputs import inputs_of
from drillyard.worlds.android.drivers.uiautomator import elements_of
from drillyard.worlds.android.screen import Element, Screen

CLICK = '{"action_type": "click", "index": 3}'


@pytest.mark.parametrize(
    "reply",
    [
        f"Reason: it's the {{third}} one {{\nAction: {CLICK}",
        "Action: {'action_type': 'click', 'index': '3', 'text': None}",
        f'Reason: my last Action: {{"action_type": "wait"}} did nothing.\r\n**Action:** ```json\n{CLICK}\n```',
        f'Not {{"action_type": "wait"}}, it\'s {CLICK}.',
        f'<think>\nAction: {{"action_type": "wait"}}</think>Action: {CLICK}\nAction: {{"action_type": "wait"}}',
    ],
)
def test_replies_as_models_write_them(reply):
    assert parse(reply) == Action(action_type="click", index=3)


@pytest.mark.parametrize(
    ("action", "feedback"),
    [
        ("click 3", "holds no action"),
        ("{click}", "not valid JSON"),
        ("{" * 3000 + "}" * 3000, "not valid JSON"),
        ("{1, 2}", "dictionary"),
        ('{"action_type": "clik"}', "Did you mean 'click'"),
        ('{"action_type": "click"}', "needs 'index'"),
        ('{"action_type": "click", "index": -1}', "'index'"),
        ('{"action_type": "click", "index": 1, "x": 2, "y": 3}', "either"),
        ('{"action_type": "click", "x": NaN, "y": 3}', "'x'"),
        ('{"action_type": "scroll", "direction": "north"}', "'direction'"),
        ('{"action_type": "wait", "seconds": 3}', "'seconds'"),
        ('{"action_type": "wait", "\\ud800": 3}', "string"),
        (json.dumps({"action_type": "answer", "text": "a" * 1001}), "1000"),
    ],
)
def test_a_bad_action_is_told_what_is_wrong(action, feedback):
    with pytest.raises(Invalid, match=feedback):
        parse(f"Action: {action}")


@given(st.text(min_size=1).filter(lambda text: printable(text) and "think>" not in text))
def test_any_text_survives_a_reply(text):
    assert parse(reply_of("answer", text=text)).text == printable(text)


@given(st.lists(st.sampled_from([*"{}[]\"':,\\ 1", "Action:", '"action_type"', '"click"', '"index"', "1e999", "None"])))
def test_nothing_but_invalid_is_raised(pieces):
    with suppress(Invalid):
        assert parse("".join(pieces)).action_type == "click"


@given(st.text("a %s'$\\", min_size=1))
def test_android_types_back_exactly_the_text(text):
    calls = inputs_of(Action(action_type="input_text", text=text), (360, 800), 0)
    assert "".join(call[2].replace("%s", " ") for call in calls if call[1] == "text") == text


@pytest.mark.parametrize(
    ("kind", "fields", "sent"),
    [
        ("click", {"index": 0}, "tap 40 700"),
        ("double_tap", {"x": 1, "y": 2}, "tap 1 2; tap 1 2"),
        ("long_press", {"index": 0}, "swipe 40 700 40 700 1000"),
        ("swipe", {"direction": "down"}, "swipe 50 0 50 1000 500"),
        ("swipe", {"direction": "up", "index": 0}, "swipe 50 1000 50 0 500"),
        ("swipe", {"direction": "left"}, "swipe 0 500 100 500 500"),
        ("swipe", {"direction": "right"}, "swipe 100 500 0 500 500"),
        ("scroll", {"direction": "down"}, "swipe 50 500 50 0"),
        ("scroll", {"direction": "up"}, "swipe 50 500 50 1000"),
        ("scroll", {"direction": "left"}, "swipe 50 500 100 500"),
        ("scroll", {"direction": "right"}, "swipe 50 500 0 500"),
        ("scroll", {"direction": "down", "index": 0}, "swipe 40 700 40 600"),
        ("scroll", {"direction": "left", "index": 0}, "swipe 40 700 70 700"),
        (
            "input_text",
            {"index": 0, "text": "a", "clear_text": True},
            "tap 40 700; sleep 1; keycombination KEYCODE_CTRL_LEFT KEYCODE_A; keyevent KEYCODE_DEL; sleep 1; text a; "
            "keyevent KEYCODE_ENTER",
        ),
        ("keyboard_enter", {}, "keyevent KEYCODE_ENTER"),
        ("navigate_back", {}, "keyevent KEYCODE_BACK"),
        ("navigate_home", {}, "keyevent KEYCODE_HOME"),
        ("wait", {}, "sleep 1"),
    ],
)
def test_each_action_sends_what_android_world_sends(kind, fields, sent):
    action = parse(reply_of(kind, **fields)).aimed_at(Screen(100, 1000, [Element("list", "", (10, 600, 70, 800))]))
    assert "; ".join(" ".join(call).removeprefix("input ") for call in inputs_of(action, (100, 1000), 1)) == sent


def test_short_forms_for_people():
    assert parse(spell_out("replace 2 a b")) == Action(action_type="input_text", index=2, text="a b", clear_text=True)
    assert parse(spell_out(" Tap 10 20")).point == (10, 20)
    assert spell_out(CLICK) == CLICK


def test_a_dump_keeps_what_can_be_read_or_touched_on_the_screen():
    dump = """noise<hierarchy><node bounds="[0,0][100,200]">
      <node text="a&#3;b" bounds="[-10,0][50,20]"/><node text="gone" bounds="[0,200][50,220]"/>
      <node class="android.widget.EditText" text="Ada" hint="Name" focused="true" bounds="[0,20][50,40]"/>
      <node resource-id="app:id/toggle" checkable="true" checked="true" bounds="[0,40][50,60]"/>
    </node></hierarchy>noise"""
    assert elements_of(dump, 100, 200) == [
        Element("text", "a b", (0, 0, 50, 20)),
        Element("field", "Name", (0, 20, 50, 40), "Ada", focused=True),
        Element("switch", "toggle", (0, 40, 50, 60), checked=True),
    ]
