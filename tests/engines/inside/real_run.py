"""Two steps of `drillyard train` on an engine's own trainer, and what must hold of them on every engine."""

import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from scenes import MODEL, own_rows
from support import write_task

from drillyard.cli.main import main
from drillyard.core.files import Journal
from drillyard.integrations.engines import Launch
from drillyard.rollout.run_folder import RunFolder

HERE = Path(__file__).parent
SHAPED = "def shaped(episode):\n    return 30 * episode.grade.reward - 1\n"


def train(trainer, folder, monkeypatch, *flags, script=None, per_turn=False):
    """Returns the rows that the trainer received, those that were recorded, and the metrics."""
    for name in ("tasks/a", "tasks/b", "held-out/c"):
        write_task(folder / name)
        (folder / name / "instruction.md").write_text(f"Make the file /tmp/done for {name}.")
    (folder / "reward.py").write_text(SHAPED)
    monkeypatch.setenv("STAND_IN_FOLDER", str(folder))
    if script:
        command = Launch.command
        monkeypatch.setattr(Launch, "command", lambda self: (sys.executable, str(HERE / script), *command(self)[3:]))
    run = folder / "run"
    settings = "tasks_per_step=2 group_size=4 learning_rate=0.01 context_tokens=1024 eval_every=1 limits.retries=0"
    words = ["train", folder / "tasks", "--trainer", trainer, "--model", MODEL, "--steps", 2, "--out-dir", run, *flags]
    words += ["--eval-tasks", folder / "held-out", "--reward", f"{folder}/reward.py:shaped", "--max-tokens", 64]
    words += [*(f"--set={setting}" for setting in settings.split()), *(["--per-turn"] if per_turn else [])]
    assert main(list(map(str, words))) == 0

    before, after = (load_file(Path(model, "model.safetensors")) for model in (MODEL, run / "model"))
    assert not any(torch.equal(before[name], after[name].float()) for name in before if "proj" in name)
    episodes = [episode for slot, episode in RunFolder(run).episodes() if slot.phase == "train" and episode.grade]
    assert {episode.grade.reward for episode in episodes} == {29, -1}
    recorded = Counter(str((row, e.grade.reward)) for e in episodes for row in own_rows(e, merge=not per_turn))
    rows = list(Journal(folder / "received.jsonl"))
    assert all((row["advantage"] > 0) == (row["reward"] == 29) for row in rows)
    assert max(row["gap"] for row in rows[: len(rows) // 2]) < 1e-3  # later ones may be from older weights
    metrics = list(Journal(run / "metrics.jsonl"))
    assert [line["step"] for line in metrics] == [1, 2]
    assert all(
        line["grad_norm"] > 0 and {"loss", "seconds_update", "eval_pass_rate"} <= line.keys() for line in metrics
    )
    assert metrics[0]["reward_mean"] == pytest.approx(30 * metrics[0]["pass_rate"] - 1)
    assert main(["compare", f"{run}:1", f"{run}:2"]) == 0
    return Counter(str(((row["ids"], row["mask"]), row["reward"])) for row in rows), recorded, metrics
