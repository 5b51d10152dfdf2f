"""What the three engines' checks share: scripted episodes, a scripted token server, and what our own loop gives."""

import asyncio
import json
import os
from functools import cache

import pyarrow.parquet
from support import make_task

from drillyard.cli.main import main
from drillyard.core.settings import ModelSettings
from drillyard.integrations.engine_settings import PRESETS, EngineSettings
from drillyard.integrations.engines import NO_TELEMETRY, Launch, read_overrides
from drillyard.policies.model import Model
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import TaskSet
from drillyard.train.demonstrations import TokenizedScript
from drillyard.train.samples import samples_of
from drillyard.train.settings import TrainSettings
from drillyard.worlds.android import generator as phone
from drillyard.worlds.android.actions import spell_out
from drillyard.worlds.vimgolf.challenge import Challenge

os.environ.update(NO_TELEMETRY)
MODEL = os.environ["TINY_MODEL"]
LIMITS = {"max_turns": 4, "max_tokens": 64, "retries": 0}
DONE = "<action>done</action>"
SOLVES = ("<command>echo é; ls /nowhere</command>", "<command>touch /tmp/done</command>", DONE)
NEVER_ENDS = ("<command>true</command>",) * 9
FLOODS = ("<command>touch /tmp/done; seq 2000</command>", DONE)
DIES = ("<command>true</command>", None)
TERMINAL = make_task()
PHONE = phone.make_task("favourite_shown", 0)
PHONE_SOLVES = tuple(map(spell_out, ("wait", "click 0", "done")))


def golf(env):
    return Challenge(input="one\ntwo\n", target="two\n").to_task("golf", env, {})


# A task, a script that passes and one that does not.
SCENES = {
    "terminal": (TERMINAL, SOLVES, NEVER_ENDS),
    "vimgolf-single-turn": (golf("vimgolf-single-turn"), ("ddZZ",), ("xZZ",)),
    "vimgolf-multi-turn": (golf("vimgolf-multi-turn"), ("xZZ", "ddZZ"), ("xZZ",) * 9),
    "vimgolf-gym": (golf("vimgolf-gym"), ("<termexec>dd</termexec>", "<termexec>ZZ</termexec>"), ("no",) * 9),
}


@cache
def model():
    return Model(ModelSettings(model=MODEL))


class Server:
    """Gives each new session the next script. At a reply of None it fails."""

    def __init__(self, *scripts, chat=None):
        self.scripts, self.sessions, self.chat = list(scripts), {}, chat or model().chat

    def sample(self, session):
        if session not in self.sessions:
            self.sessions[session] = iter(self.scripts.pop(0))
        if (text := next(self.sessions[session])) is None:
            raise ConnectionError("The server is down.")
        ids = [*self.chat.encode(text), self.chat.tokenizer.eos_token_id]
        return text, ids, [-0.5] * len(ids)


def own_episodes(task, *scripts, limits=None, **settings):
    """From the embedded trainer's model and loop, which share no adapter code."""
    settings = TrainSettings(model=MODEL, limits=LIMITS | (limits or {}), **settings)
    return [asyncio.run(run_episode(task, TokenizedScript(Script(*s), model()), settings=settings)) for s in scripts]


def own_rows(episode, merge=True):
    """The ids and loss mask of each sample."""
    samples = samples_of(episode, merge=merge)
    return [(list(s.ids), [int(at in s.positions) for at in range(len(s.ids))]) for s in samples]


def row(prompt, response, mask):
    return [*prompt, *response], [0] * len(prompt) + list(mask)


def launched(trainer, task, folder, *, limits=None, **settings):
    """What the entry point is given by `train`: the overrides on its command line, and the rows on disk."""
    values = {"model": MODEL, "tasks_per_step": 1, "gpus": 2, "context_tokens": 2048, **settings}
    launch = Launch(TaskSet((task,)), EngineSettings(trainer=trainer, limits=LIMITS | (limits or {}), **values), folder)
    launch.write_rows()
    return read_overrides(launch.command()[3:]), pyarrow.parquet.read_table(launch.plan.data("train")).to_pylist()


def presets(trainer):
    return [name for name, preset in PRESETS.items() if preset["trainer"] == trainer]


def dry_run(folder, capsys, *flags, code=0, tasks=None):
    """The engine's configuration as `train --dry-run` prints it, or the complaint."""
    lines = (json.dumps({"id": f"c{n}", "input": f"{n}\n", "target": f"{n}!\n"}) for n in range(60))
    (folder / "golf.jsonl").write_text("\n".join(lines))
    command = ["train", tasks or folder / "golf.jsonl", "--out-dir", folder / "run", "--dry-run", "--json", *flags]
    capsys.readouterr()
    status, printed = main(list(map(str, command))), capsys.readouterr()
    assert status == code, printed.err
    assert not (folder / "run").exists()
    if code:
        return printed.err
    assert json.loads(printed.out)["validated"]
    return json.loads(printed.out)["config"]
