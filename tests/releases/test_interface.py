"""Every name, argument, flag, setting and route of a release is still there. `<commit>.json` lists a release's."""

import argparse
import ast
import inspect
import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, make_task

import drillyard
from drillyard.cli.main import build_parser
from drillyard.core.generation import GenerateSettings
from drillyard.core.settings import CheckSettings, _keys
from drillyard.evaluate.evaluation import EvalSettings
from drillyard.policies.scripted import Script
from drillyard.serve.app import make_app
from drillyard.serve.catalog import Catalog
from drillyard.serve.pool import Pool
from drillyard.serve.settings import ServeSettings
from drillyard.train.settings import TrainSettings
from drillyard.worlds import registry

ADAPTERS = {
    "harbor/__init__.py": ("Agent", "Environment"),
    "skyrl/generator.py": ("Generator",),
    "skyrl/env.py": ("register",),
}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem)
def release(request):
    return json.loads(request.param.read_text())


def test_public_names_keep_their_arguments_in_order(release):
    for name, arguments in release["names"].items():
        assert name in drillyard.__all__
        found = getattr(drillyard, name)
        if hasattr(found, "model_fields"):
            assert set(arguments) <= set(found.model_fields), name
        elif arguments:
            now = inspect.signature(found).parameters
            by_position = [key for key in now if now[key].kind == now[key].POSITIONAL_OR_KEYWORD]
            assert set(arguments) <= set(now), name
            assert all(old == new for old, new in zip(arguments, by_position, strict=False)), name
            assert all(now[key].default is not now[key].empty for key in now.keys() - arguments), name


def flags_of(parser, command=""):
    yield command, {flag for action in parser._actions for flag in action.option_strings}
    for action in parser._actions:
        for name, inner in action.choices.items() if isinstance(action, argparse._SubParsersAction) else ():
            yield from flags_of(inner, f"{command} {name}".strip())


def test_commands_keep_their_flags(release):
    now = dict(flags_of(build_parser()))
    for command, flags in release["flags"].items():
        assert set(flags) <= now[command], command


def test_jobs_keep_their_settings(release):
    jobs = {
        "check_tasks": CheckSettings,
        "evaluate_model": EvalSettings,
        "train_model": TrainSettings,
        "generate_tasks": GenerateSettings,
    }
    for job, keys in release["settings"].items():
        assert set(keys) <= set(_keys(jobs[job])), job


def test_the_server_keeps_its_routes(release):
    settings = ServeSettings()
    paths = make_app(Catalog("tasks", {"": [make_task()]}, settings), Pool(settings), None).openapi()["paths"]
    assert set(release["routes"]) <= {f"{method.upper()} {path}" for path in paths for method in paths[path]}


def test_adapters_stay_where_the_manual_names_them():
    """Importing them takes their outside packages, which the slow tests have."""
    for path, names in ADAPTERS.items():
        tree = ast.parse((ROOT / "src/drillyard/integrations" / path).read_text())
        offered = {getattr(node, "name", None) or getattr(node, "value", None) for node in ast.walk(tree)}
        assert set(names) <= offered, path
    assert all(find_spec(f"drillyard.integrations.{engine}.__main__") for engine in ("skyrl", "areal", "verl"))


async def test_a_world_keeps_an_attribute_of_its_own_that_is_called_shared(monkeypatch):
    class Older(drillyard.Env):
        def __init__(self, task, settings):
            super().__init__(task, settings)
            self.shared = "a folder"

        async def reset(self):
            return [drillyard.Message.of("user", "Go.")]

        async def step(self, text):
            return drillyard.Step(done=True)

        async def grade(self):
            return drillyard.Grade(passed=self.shared == "a folder", reward=1)

    monkeypatch.setattr(registry, "world", lambda name: drillyard.World(env=Older, load=lambda path, split: None))
    assert (await drillyard.run_episode(make_task(), Script("x"))).passed
