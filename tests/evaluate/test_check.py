from support import cli, write_task


def test_each_kind_of_broken_task_is_named(tmp_path):
    cases = {
        "good": ({}, "ok", "reference solution passes"),
        "unsolved": ({"solution": None}, "unproven", "no reference"),
        "already-solved": ({"setup": "RUN touch /tmp/done"}, "broken", "Doing nothing passes"),
        "wrong-solution": ({"solution": "true"}, "broken", "reference solution fails"),
        "needs-a-download": (
            {"tests": "import not_installed\ndef test_a(): pass"},
            "broken",
            "reference solution fails",
        ),
        "no-build": ({"setup": "RUN false"}, "broken", "does not build"),
        "bad-start": ({"more": {"tests/test_initial_state.py": "def test_a(): assert 0"}}, "broken", "initial tests"),
        "malformed": ({"toml": "="}, "broken", "TOML"),
    }
    for name, (parts, _, _) in cases.items():
        write_task(tmp_path / name, **parts)
    verdicts = cli("check", tmp_path, "--json", code=1).json["tasks"]
    for name, (_, status, reason) in cases.items():
        assert verdicts[name]["status"] == status and reason in verdicts[name]["reason"], name
