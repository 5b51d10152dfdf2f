"""One Harbor trial as one episode. A trial without a reward that Harbor vouches for is a fault."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from harbor.models.trial.config import AgentConfig, EnvironmentConfig, TaskConfig, TrialConfig
from harbor.models.trial.result import TrialResult
from harbor.trial.trial import Trial
from pydantic import ValidationError

from drillyard.core.errors import UsageError
from drillyard.core.protocols import AnyPolicy
from drillyard.core.records import Episode, Fault, Grade, Task
from drillyard.core.text import printable
from drillyard.integrations.harbor.agent import Agent, AgentSettings
from drillyard.integrations.harbor.environment import Environment
from drillyard.policies.choose import SCRIPTED

if TYPE_CHECKING:
    from drillyard.integrations.harbor.evaluation import HarborEvalSettings

_PACKAGE = "drillyard.integrations.harbor"
_EVIDENCE_BYTES = 4000


def environment_of(settings: "HarborEvalSettings") -> EnvironmentConfig:
    name, options = settings.harbor.env, dict(settings.harbor.options)
    try:
        if name == Environment.type():
            options = {**settings.sandbox.model_dump(), **options}
            Environment.parse_options(options)
            name = f"{_PACKAGE}:Environment"
        return EnvironmentConfig(**{"import_path" if ":" in name else "type": name}, kwargs=options)
    except ValidationError as error:
        raise UsageError(f"Harbor has no environment {name!r}. {error.errors()[0]['msg']}, or 'drillyard'.") from None
    except ValueError as error:
        raise UsageError(f"Setting 'harbor.options': {error}") from None


def _agent_of(settings: "HarborEvalSettings", seed: int) -> AgentConfig:
    if settings.model in SCRIPTED and not settings.base_url:
        return AgentConfig(name=settings.model)  # Harbor's own `oracle` or `nop`
    ours = {"model", "base_url", "extra_body", "headers", "reward"}  # the policy and the reward are given, not rebuilt
    kwargs = settings.model_dump(mode="json", include=set(AgentSettings.model_fields) - ours)
    return AgentConfig(import_path=f"{_PACKAGE}:Agent", model_name=settings.model, kwargs={**kwargs, "seed": seed})


async def run_trial(
    task: Task, folder: Path, policy: AnyPolicy, settings: "HarborEvalSettings", seed: int, trials_dir: Path
) -> Episode:
    config = TrialConfig(
        task=TaskConfig(path=folder),
        trials_dir=trials_dir,
        agent=_agent_of(settings, seed),
        environment=environment_of(settings),
    )
    try:
        trial = await Trial.create(config)
        agent = trial.agent if isinstance(trial.agent, Agent) else None
        if agent:
            agent.policy = policy
        result = await trial.run()
    except Exception as error:  # Harbor refuses a task that its environment cannot run
        return Episode(task=task, stop="fault", outcome=Fault(error=f"{type(error).__name__}: {error}", retry=False))
    played = agent.episode if agent else None
    outcome = played.outcome if played else None
    if not isinstance(outcome, Fault):
        outcome = _outcome(result, trial.paths.test_stdout_path)
    if played and played.stop == "wrecked" and isinstance(outcome, Fault):
        outcome = Grade(passed=False, reward=0, evidence=f"The agent left nothing that can be graded. {outcome.error}")
    timed_out = any(error.exception_type == "AgentTimeoutError" for error in result.recorded_exceptions())
    seconds = {"reset": _seconds(result.environment_setup), "grade": _seconds(result.verifier)}
    return Episode(
        task=task,
        opening=played.opening if played else (),
        turns=played.turns if played else (),
        stop="fault" if isinstance(outcome, Fault) else "timeout" if timed_out else played.stop if played else "done",
        outcome=outcome,
        seconds={**(played.seconds if played else {"step": _seconds(result.agent_execution)}), **seconds},
    )


def _outcome(result: TrialResult, printed: Path) -> Grade | Fault:
    # Harbor would score a trial whose agent crashed. Only running out of time is the agent's own doing.
    for error in result.recorded_exceptions():
        if error.exception_type != "AgentTimeoutError":
            retry = error.policy.should_retry and error.exception_type not in ("TaskError", "FileNotFoundError")
            return Fault(error=f"{error.exception_type}: {error.exception_message}", retry=retry)
    rewards = (result.verifier_result and result.verifier_result.rewards) or {}
    if "reward" not in rewards and len(rewards) != 1:
        return Fault(error=f"The verifier gave {rewards}. Name one of its rewards `reward`.", retry=False)
    reward = rewards.get("reward", next(iter(rewards.values())))
    evidence = printed.read_bytes()[-_EVIDENCE_BYTES:].decode(errors="replace") if printed.is_file() else ""
    info = {"trial": result.trial_name, "rewards": rewards}
    return Grade(passed=reward == 1, reward=reward, evidence=printable(evidence), info=info)


def _seconds(timing: Any) -> float:
    ended = timing and timing.started_at and timing.finished_at
    return round((timing.finished_at - timing.started_at).total_seconds(), 4) if ended else 0.0
