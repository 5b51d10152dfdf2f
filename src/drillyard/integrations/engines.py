"""`train --trainer`: has the engine check its configuration, writes the tasks as rows, and runs its entry point.

An engine is a package here. Its `config` module needs no engine until `resolve` is called, and its `__main__` takes
the engine's own keys as KEY=JSON.
"""

import asyncio
import importlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, cast

from pydantic import JsonValue

from drillyard.core.errors import DrillyardError, UsageError, cause_of
from drillyard.core.progress import log
from drillyard.core.records import Frozen
from drillyard.core.settings import EnvSettings
from drillyard.core.text import seed_of
from drillyard.export.exporting import ExportSettings, export
from drillyard.export.splits import split
from drillyard.integrations.engine_settings import EnginePlan, EngineSettings
from drillyard.integrations.installing import Install
from drillyard.integrations.recording import collecting
from drillyard.rollout.models import resolve_model
from drillyard.rollout.run_folder import RunFolder
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet, load_tasks

NO_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_ERROR_REPORTING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
_MAY_CHANGE = ("steps", "passes", "loggers", "eval_every", "checkpoint_every", "limits.retries")
_COLLECT_EVERY_S, _CLOSE_S = 2, 60


class EngineConfig(Protocol):
    NAME: str
    INSTALL: Install
    MODELS: str
    """Matches the Hugging Face folders that it saves in the run folder. The last number in a match is its step."""

    def overrides(self, plan: EnginePlan) -> dict[str, Any]: ...

    def resolve(self, overrides: Mapping[str, Any]) -> Any:
        """The engine's configuration object, once it has passed the engine's own checks."""

    def as_dict(self, config: Any) -> dict[str, Any]: ...


class DryRun(Frozen):
    trainer: str
    config: Mapping[str, JsonValue]
    validated: bool
    """False if the engine is not installed. `config` then holds only the keys that we set."""
    command: tuple[str, ...]


class EngineReport(Frozen):
    steps: int
    model: str


class Launch:
    def __init__(self, tasks: TaskSet, settings: EngineSettings, out_dir: Path) -> None:
        for name, value in NO_TELEMETRY.items():
            os.environ.setdefault(name, value)
        if (out_dir / "run.json").is_file():
            settings = settings.resuming(RunFolder(out_dir).header["settings"])
        settings = settings.model_copy(update={"model": resolve_model(settings.model)})
        self._package = f"{__package__}.{settings.trainer}"
        self._engine = cast(EngineConfig, importlib.import_module(f"{self._package}.config"))
        self._tasks, self._held_out = tasks, TaskSet(())
        if source := settings.eval_tasks:
            self._held_out = load_tasks(source.path, env=source.env or settings.env, split=source.split)
        Runner().check([*tasks.tasks, *self._held_out.tasks], settings)
        shared = settings.model_dump(include={*EnvSettings.model_fields, "seed", "train_ratio"})
        self._exporting = ExportSettings(format="parquet", **shared)
        sides = split(tasks.tasks, self._exporting, validation=self._held_out.tasks)
        self.plan = EnginePlan(settings, out_dir.absolute(), len(sides["train"]), len(sides["validation"]))

    def overrides(self) -> dict[str, Any]:
        plan, settings = self.plan, self.plan.settings
        if plan.training_tasks < settings.tasks_per_step:
            raise UsageError(
                f"A step takes {settings.tasks_per_step} tasks, and there are {plan.training_tasks} to train on. "
                "Add tasks, or lower it with --set tasks_per_step=N."
            )
        return self._engine.overrides(plan) | dict(_flat(getattr(settings, settings.trainer)))

    def command(self) -> tuple[str, ...]:
        pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.overrides().items())
        return (sys.executable, "-m", self._package, *pairs)

    def dry_run(self) -> DryRun:
        """Writes nothing and starts nothing."""
        config = self.overrides()
        if missing := self._missing():
            log.warning("%s\nUntil then, these are only the keys that drillyard sets, unchecked.", missing)
        else:
            config = json.loads(json.dumps(self._checked(), default=str))
        return DryRun(trainer=self.plan.settings.trainer, config=config, validated=not missing, command=self.command())

    def write_rows(self) -> None:
        job = export(self._tasks, self._exporting, self.plan.folder / "data", validation=self._held_out)
        report = asyncio.run(job)
        for name, reason in report.skipped.items():
            log.warning("Skipping %s: %s", name, reason)
        if report.error:
            raise DrillyardError(report.error)
        self.plan = replace(self.plan, training_tasks=report.train, held_out_tasks=report.validation)

    def train(self) -> EngineReport:
        if missing := self._missing():
            raise DrillyardError(missing)
        self._checked()
        settings, folder, name = self.plan.settings, self.plan.folder, self._engine.NAME
        saved = settings.model_dump(mode="json", exclude={"skyrl", "areal", "verl"})
        saved["tasks"] = f"{seed_of(*(task.digest for task in self._tasks.tasks)):016x}"
        with RunFolder.writing(folder, f"train --trainer {settings.trainer}", saved, may_change=_MAY_CHANGE) as run:
            run.record(
                TaskSet(
                    (*self._tasks.tasks, *self._held_out.tasks), (), (*self._tasks.sources, *self._held_out.sources)
                )
            )
            self.write_rows()
            (folder / "engine.json").write_text(json.dumps(self._checked(), indent=2, default=str))
            if code := self._run_engine(run):
                raise DrillyardError(f"{name} stopped with exit code {code}; its log is above. Run again to resume.")
            return EngineReport(steps=self.plan.steps, model=str(link_model(folder, self._engine.MODELS)))

    def _run_engine(self, run: RunFolder) -> int:
        # An engine starts its workers as `python`, which must be this one even if its environment is not activated.
        env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}
        most_faults = max(32, 2 * self.plan.settings.tasks_per_step * self.plan.settings.group_size)
        with (
            collecting(run, self._tasks.tasks, self.plan.held_out_tasks) as collector,
            subprocess.Popen(self.command(), stdout=sys.stderr, env=env) as engine,
        ):
            try:
                while engine.poll() is None:
                    with suppress(subprocess.TimeoutExpired):
                        engine.wait(_COLLECT_EVERY_S)
                    collector.collect()
                    if len(faults := collector.faults_in_a_row) >= most_faults:  # AReaL would sample for ever
                        raise DrillyardError(
                            f"The last {len(faults)} episodes were all faults. One: {faults[-1]}\n"
                            "Mend that and run the same command to resume."
                        )
            except BaseException as error:
                if not isinstance(error, KeyboardInterrupt):  # the terminal has sent it that already
                    engine.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    engine.wait(_CLOSE_S)
                engine.kill()
                raise
        return engine.returncode

    def _missing(self) -> str | None:
        if importlib.util.find_spec(self.plan.settings.trainer):
            return None
        return (
            f"{self._engine.NAME} is not installed. Install it beside drillyard, in a Python 3.12 environment of its "
            f"own:{self._engine.INSTALL}"
        )

    def _checked(self) -> dict[str, Any]:
        overrides, engine = self.overrides(), self._engine
        try:
            with redirect_stdout(sys.stderr):
                return engine.as_dict(engine.resolve(overrides))
        except ImportError as error:
            raise DrillyardError(f"{engine.NAME} cannot be imported: {error}. Mend it with:{engine.INSTALL}") from None
        except Exception as error:  # the engines check with assertions and with errors of many kinds
            raise UsageError(f"{engine.NAME} refuses these settings. Correct this: {cause_of(error)}") from None


def link_model(folder: Path, pattern: str) -> Path:
    """Point `model` in the run folder at the latest of the engine's Hugging Face folders."""
    found = [config.parent.relative_to(folder) for config in folder.glob(f"{pattern}/config.json")]
    if not found:
        raise DrillyardError(f"The run ended without a model in {folder / pattern}. Check the engine's saving keys.")
    link = folder / "model"
    link.unlink(missing_ok=True)
    link.symlink_to(max(found, key=lambda path: int(re.findall(r"\d+", str(path))[-1])))
    return link


def read_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    """The arguments of an entry point. A value that is not JSON is a string."""
    overrides = {}
    for key, _, value in (pair.partition("=") for pair in pairs):
        try:
            overrides[key] = json.loads(value)
        except json.JSONDecodeError:
            overrides[key] = value
    return overrides


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]
