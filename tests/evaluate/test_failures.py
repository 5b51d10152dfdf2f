import pytest
from support import EXAMPLES, cli, make_task

from drillyard import Limits, run_episode
from drillyard.evaluate.failures import failure_kinds
from drillyard.policies.scripted import Script

LS, DONE = "<command>ls /nonesuch</command>", "<action>done</action>"


@pytest.mark.parametrize(
    ("replies", "kinds"),
    [
        ([LS, LS, DONE], ("wrong_done",)),
        ([LS] * 4, ("repeating", "out_of_turns")),
        (["<command>echo $((++n))</command>"] * 4, ("out_of_turns",)),
        (["ls", LS, "ls", DONE], ("wrong_done", "bad_format")),
        (["ls", LS, LS, DONE], ("wrong_done",)),
        ([LS, LS, LS, "<command>touch /tmp/done</command>"], ()),
    ],
)
async def test_failures_are_named(replies, kinds):
    assert failure_kinds(await run_episode(make_task(), Script(*replies), Limits(max_turns=4))) == kinds


def test_every_report_has_the_shares():
    failures = cli("eval", EXAMPLES, "--model", "nop", "--json").json["failures"]
    assert (failures["wrong_done"], failures["repeating"], failures["out_of_turns"], failures["bad_format"]) == (
        1,
        0,
        0,
        0,
    )
