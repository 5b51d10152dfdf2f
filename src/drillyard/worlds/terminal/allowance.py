"""Decides how much of the time, memory, disk, CPU and network that a task asks for it gets, or refuses the task."""

from collections.abc import Iterator

from drillyard.core.errors import Refused
from drillyard.core.settings import EnvSettings, SandboxSettings
from drillyard.sandbox.grading.grader import Outcome
from drillyard.worlds.terminal import terminal_bench
from drillyard.worlds.terminal.config import Environment
from drillyard.worlds.terminal.spec import FINAL_TESTS, Spec, Stage

# Harbor and Terminal-Bench set no limit where a task names none. These stand in for that.
_UNSTATED_TIME_S, _UNSTATED_MEMORY_MB, _UNSTATED_DISK_MB = 3600, 8192, 10240
_CROWDED_S = 3
_MIN_MEMORY_MB = 64  # the grader needs room too


def refuse_what_we_lack(spec: Spec, settings: SandboxSettings) -> None:
    """Raises Refused, naming the key, for the first thing that the task would have to run without."""
    environments = [("environment", spec.config.environment)]
    environments += [("verifier.environment", own) for stage in spec.stages if (own := stage.verifier.environment)]
    for table, wanted in environments:
        for key in ("gpus", "tpu", "mcp_servers", "skills_dir"):
            if getattr(wanted, key):
                raise Refused(f"The task sets {table}.{key}, which drillyard does not offer. Run it with Harbor.")
        if wanted.os != "linux":
            raise Refused(f"The task sets {table}.os to {wanted.os!r}, and only Linux runs here. Run it with Harbor.")
        _at_most(f"{table}.memory_mb", wanted.memory_mb, settings, "max_memory_mb")
        _at_most(f"{table}.storage_mb", wanted.storage_mb, settings, "max_disk_mb")
        _at_most(f"{table}.cpus", wanted.cpus, settings, "max_cpus")
        if not spec.is_terminal_bench:  # whose time to build is ours, not the task's
            _at_most(f"{table}.build_timeout_sec", wanted.build_timeout_sec, settings, "max_time_s", wanted)
    for stage in spec.stages:
        _at_most("agent.timeout_sec", stage.agent.timeout_sec, settings, "max_time_s")
        _at_most("verifier.timeout_sec", stage.verifier.timeout_sec, settings, "max_time_s", stage.verifier)
        if (name := f"steps/{stage.name}/trajectory.json" if stage.name else "trajectory.json") in spec.files:
            raise Refused(f"The task has {name}, and no agent here starts from an earlier one. Run it with Harbor.")
    if spec.is_terminal_bench and (parser := terminal_bench.about(spec.files).parser_name) != "pytest":
        raise Refused(f"The task's parser_name is {parser!r}, and only pytest's output is read. Use a Harbor copy.")
    _refuse_network_rules(spec, settings)


def _at_most(key: str, asked: float | None, settings: SandboxSettings, ceiling: str, table: object = None) -> None:
    """Refuses a request above its ceiling. With `table`, a key that was left at its default is no request."""
    is_stated = table is None or key.rpartition(".")[2] in getattr(table, "model_fields_set", ())
    if asked and is_stated and asked > (most := getattr(settings, ceiling)):
        raise Refused(
            f"The task asks for {key} = {asked:.15g}, and the ceiling is {most:.15g}. "
            f"Raise it with --set sandbox.{ceiling}={asked:.15g}."
        )


def _modes(spec: Spec, stage: Stage) -> tuple[str, str]:
    """The network modes that the agent and the verifier ask for."""
    baseline = spec.config.environment.network_mode or "public"
    own = stage.verifier.environment
    verifiers = (own.network_mode or "public") if own else baseline
    return stage.agent.network_mode or baseline, stage.verifier.network_mode or verifiers


def _refuse_network_rules(spec: Spec, settings: SandboxSettings) -> None:
    """A sandbox has the whole network or none, for as long as it lives. With none, every rule is kept."""
    agents = {_modes(spec, stage)[0] for stage in spec.stages}
    for stage in spec.stages:
        agent, verifier = _modes(spec, stage)
        if (settings.network and agent == "allowlist") or (_verifier_may(settings) and verifier == "allowlist"):
            raise Refused(
                "The task's network_mode is 'allowlist', and allowed_hosts cannot be enforced. "
                "Run it without --network and --verifier-network, or with Harbor."
            )
        shared = stage.verifier.mode != "separate"
        if settings.network and agent == "public" and (len(agents) > 1 or (shared and verifier != "public")):
            raise Refused(
                "The task's network_mode takes the network away part of the way through, which no sandbox here does. "
                "Run it without --network, or with Harbor."
            )


def _verifier_may(settings: SandboxSettings) -> bool:
    return settings.network or settings.verifier_network


def sandbox_for(spec: Spec, settings: SandboxSettings, verifier_of: Stage | None = None) -> SandboxSettings:
    """The settings of the agent's sandbox, or of that of a stage's separate verifier."""
    wanted: Environment = (verifier_of and verifier_of.verifier.environment) or spec.config.environment
    agent, verifier = _modes(spec, verifier_of or spec.stages[0])
    verifier_online = _verifier_may(settings) and verifier == "public"
    online = verifier_online if verifier_of else settings.network and agent == "public"
    memory_mb = wanted.memory_mb or _unstated(spec, settings, "memory_mb", _UNSTATED_MEMORY_MB, settings.max_memory_mb)
    changes = {
        "memory_mb": max(memory_mb, _MIN_MEMORY_MB) if wanted.memory_mb else memory_mb,
        "disk_mb": wanted.storage_mb or _unstated(spec, settings, "disk_mb", _UNSTATED_DISK_MB, settings.max_disk_mb),
        "cpus": wanted.cpus or settings.cpus,
        "network": online,
        "verifier_network": verifier_online,
    }
    return settings.model_copy(update=changes)


def _unstated(spec: Spec, settings: SandboxSettings, name: str, roomy: int, ceiling: int) -> int:
    """Tasks that are graded by test_final_state.py are small, and start fastest in a small sandbox."""
    keeps = settings.is_given(name) or spec.reward_file == FINAL_TESTS
    return int(getattr(settings, name)) if keeps else min(roomy, ceiling)


def agent_time_s(spec: Spec, stage: Stage, settings: EnvSettings) -> float:
    limits = settings.limits
    if limits.is_given("episode_timeout_s"):
        return limits.episode_timeout_s
    unstated = limits.episode_timeout_s if spec.reward_file == FINAL_TESTS else _UNSTATED_TIME_S
    return stage.agent.timeout_sec or min(unstated, settings.sandbox.max_time_s)


def command_time_s(settings: EnvSettings, *, capped: bool = True) -> float:
    """Unless the user caps it, a command runs until the episode's own clock ends it."""
    is_capped = capped and settings.sandbox.is_given("command_timeout_s")
    return settings.sandbox.command_timeout_s if is_capped else settings.limits.episode_timeout_s + 1


def shortfalls(spec: Spec, settings: EnvSettings, outcome: Outcome, core_wait_s: float) -> Iterator[str]:
    """Notes for the report on what an episode gets less of than its task asks for."""
    if outcome.timed_out:
        yield "The verifier ran out of its time, which scores 0."
    if core_wait_s > _CROWDED_S:
        yield "A failed episode waited for a core. If its tests measure time themselves, run it with fewer --jobs."
    said = spec.config.environment.network_mode or any(stage.agent.network_mode for stage in spec.stages)
    asks = any(_modes(spec, stage)[0] != "no-network" for stage in spec.stages)
    if asks and (said or spec.reward_file != FINAL_TESTS) and not settings.sandbox.network:
        yield "The task may use the internet in its own harness, and had none here. --network allows it."
    if any((stage.agent.timeout_sec or 0) > agent_time_s(spec, stage, settings) for stage in spec.stages):
        yield "The agent had less time than the task gives it, because limits.episode_timeout_s is set."
