"""Make proven tasks for computer-using agents, run them in sandboxes, train and evaluate.

The names in `__all__` are the public API, described in docs/python.md. Every module path is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from drillyard.api import *  # noqa: F403

__all__ = [  # noqa: F405
    "ContextOverflow",
    "DrillyardError",
    "Env",
    "EnvSettings",
    "Episode",
    "ExportJob",
    "Exporter",
    "Fault",
    "FaultError",
    "File",
    "FunctionEnv",
    "Generator",
    "Grade",
    "Image",
    "Limits",
    "Message",
    "Policy",
    "Reply",
    "Runner",
    "Sandbox",
    "Shared",
    "Step",
    "Task",
    "TaskError",
    "Text",
    "Tokens",
    "ToolCall",
    "Unreadable",
    "Verdict",
    "World",
    "check_tasks",
    "check_world",
    "compare_runs",
    "evaluate_model",
    "export_tasks",
    "generate_tasks",
    "load_tasks",
    "open_sandbox",
    "read_episodes",
    "read_table",
    "regrade_run",
    "run_episode",
    "train_model",
]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `drillyard --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'drillyard' has no attribute {name!r}")
    return getattr(import_module("drillyard.api"), name)
