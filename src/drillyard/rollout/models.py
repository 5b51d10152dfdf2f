"""The models that a training run keeps, and what `--model RUN` means."""

import hashlib
import re
from pathlib import Path

from drillyard.core.errors import DrillyardError
from drillyard.core.files import Journal
from drillyard.rollout.run_folder import refuse_seeds

FOLDER = "checkpoints"


def saved_models(run: Path) -> dict[int, Path]:
    """By step, the earliest first."""
    folders = ((re.fullmatch(r"step-(\d+)", path.name), path) for path in (run / FOLDER).glob("step-*"))
    return dict(sorted((int(match[1]), path) for match, path in folders if match))


def best_step(run: Path, steps: set[int]) -> int | None:
    """Of these steps, the one with the highest held-out pass rate, and the later of two equal ones."""
    lines = (line for line in Journal(run / "evaluations.jsonl") if line.get("label") != "base")
    rates = {line["step"]: line["pass_rate"] for line in lines if line["pass_rate"] is not None}
    return max(steps & rates.keys(), key=lambda step: (rates[step], step), default=None)


def resolve_model(model: str) -> str:
    """A model's folder for `RUN`, `RUN:best`, `RUN:latest` or `RUN:STEP`. Any other name is left as it is."""
    run, which = Path(model), ""
    if not (run / "run.json").is_file():
        name, _, which = model.rpartition(":")
        if not (name and ((run := Path(name)) / "run.json").is_file()):
            refuse_seeds(Path(name or model))
            return model
    if not (saved := saved_models(run)):
        if (run / "model").is_dir() and which in ("", "latest"):
            return str(run / "model")
        advice = "Run its `train` command again" if (run / "checkpoint.pt").exists() else "Pass a run of `train`"
        raise DrillyardError(f"{run} holds no such model. {advice}, and let it reach a checkpoint.")
    best = best_step(run, set(saved))
    choices = {"": max(saved) if best is None else best, "latest": max(saved)} | {str(step): step for step in saved}
    choices |= {} if best is None else {"best": best}
    if which not in choices:
        raise DrillyardError(f"{run} has no model {which!r}. Choose from: {', '.join(filter(None, choices))}.")
    return str(saved[choices[which]])


def revision_of(model: str) -> str | None:
    """The commit of a model from the Hugging Face Hub, or a hash of a folder's weights. Ask once it has loaded."""
    if not Path(model).is_dir():
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(model, "config.json")
        return Path(config).parent.name if isinstance(config, str) else None
    digest = hashlib.sha256()
    for path in sorted([*Path(model).glob("*.safetensors"), *Path(model).glob("*.bin")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:24]}"
