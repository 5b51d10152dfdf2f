"""What a training run writes down besides its episodes, and the loggers that get a copy of its metrics."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from drillyard.core.errors import DrillyardError
from drillyard.core.files import Journal
from drillyard.core.text import seed_of
from drillyard.evaluate.report import Report
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.train.credit import LossRow
from drillyard.train.figures import evaluation_line


def require_loggers(names: Sequence[str]) -> None:
    for name in names:
        if not find_spec(name):
            raise DrillyardError(f"The logger {name} is not installed. Run `pip install {name}`.")


class Logbook(ExitStack):
    def __init__(self, run: RunFolder, step: int, loggers: Sequence[str]) -> None:
        """Forgets the metrics and credit after `step`, which a resumed run is about to take again."""
        super().__init__()
        self._metrics, self._evaluations = run.metrics, Journal(run.path / "evaluations.jsonl")
        self._credit = Journal(run.path / "credit.jsonl")
        for journal in (self._metrics, self._evaluations):
            journal.path.touch()
            journal.cut_at(lambda line: line["step"] > step)
        self._credit.cut_at(lambda line: line["slot"]["step"] > step)
        self.evaluated = {line["step"]: line for line in self._evaluations}
        self.labelled = {line.get("label"): line for line in self._evaluations}
        self._loggers = [getattr(self, f"_{name}")(run, step) for name in loggers]

    def metrics(self, line: Mapping[str, Any]) -> None:
        self._metrics.append(line)
        self._send(line["step"], {name: value for name, value in line.items() if name != "step" and value is not None})

    def evaluation(self, step: int, report: Report, label: str | None = None) -> None:
        line = evaluation_line(step, report, label)
        self._evaluations.append(line)
        self.evaluated[step] = line
        self.labelled[label] = line
        if step == 0 and report.pass_at_k:  # later ones are part of their step's metrics
            self._send(0, {"eval_pass_rate": report.pass_at_k[1]})

    def credit(self, slots: Sequence[Slot], rows: Sequence[LossRow], chat: ChatTokens) -> None:
        """For each episode that was trained on: its turns' tokens as text, and the advantage of each."""
        episodes: defaultdict[int, dict[int, dict[str, list[Any]]]] = defaultdict(dict)
        for row in rows:
            for turn, position, advantage in zip(
                row.sample.turns, row.sample.positions, row.advantages or (), strict=False
            ):
                own = episodes[row.episode].setdefault(turn, {"tokens": [], "advantages": []})
                own["tokens"].append(chat.piece(row.sample.ids[position]))
                own["advantages"].append(round(advantage, 4))
        for index, turns in episodes.items():
            self._credit.append({"slot": slots[index].model_dump(), "turns": list(turns.values())})

    def _send(self, step: int, values: Mapping[str, float]) -> None:
        for logger in self._loggers:
            logger(step, values)

    def _tensorboard(self, run: RunFolder, step: int) -> Callable[[int, Mapping[str, float]], None]:
        from torch.utils.tensorboard import SummaryWriter

        writer = self.enter_context(SummaryWriter(str(run.path / "tensorboard"), purge_step=step + 1 if step else None))

        def write(step: int, values: Mapping[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)
            writer.flush()

        return write

    def _wandb(self, run: RunFolder, step: int) -> Callable[[int, Mapping[str, float]], None]:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        try:
            board = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "drillyard"),
                name=run.path.resolve().name,
                id=f"{seed_of(str(run.path.resolve()), run.header['settings']['tasks']):x}",
                resume="allow",
                dir=run.path,
                config=run.header["settings"],
            )
        except wandb.Error as error:
            raise DrillyardError(
                f"wandb did not start: {error}\nRun `wandb login`, or set WANDB_MODE=offline."
            ) from None
        self.callback(board.finish)
        board.define_metric("*", step_metric="step")  # wandb's own step cannot go back, as a resumed run does
        return lambda step, values: board.log({"step": step, **values})
