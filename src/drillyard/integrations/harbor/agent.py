"""A model as a Harbor agent: the episode loop, prompt, parser and lasting shell of training, with Harbor grading."""

import asyncio
import json
import secrets
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from harbor.agents.agent_auth_resolution import ResolvedModelConnection
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import ApiError
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import model_validator

from drillyard.core.errors import DrillyardError, TaskError, UsageError
from drillyard.core.files import write_atomic
from drillyard.core.protocols import AnyPolicy
from drillyard.core.records import Episode, Fault, Grade, Message, Task
from drillyard.core.settings import EnvSettings, ModelSettings, resolve
from drillyard.integrations.harbor import atif
from drillyard.integrations.harbor.environment import Environment
from drillyard.integrations.harbor.relay import relayed_shell
from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.choose import open_policy
from drillyard.rollout.episode import play
from drillyard.rollout.session import Session
from drillyard.sandbox.backends.shell import ShellLost
from drillyard.worlds.terminal import protocol
from drillyard.worlds.terminal.allowance import command_time_s
from drillyard.worlds.terminal.world import WORLD

_UNGRADED = Grade(passed=False, reward=0, evidence="Harbor grades once the agent has ended.")


class AgentSettings(EnvSettings, ModelSettings):
    RUNS_AGENTS = False

    seed: int | None = None
    """None draws one, so that attempts at a task differ."""


class HarborAgentOptions(AgentOptions, extra="allow"):  # type: ignore[call-arg]
    """Any other key is a setting, as in `--ak limits.max_turns=64`."""

    settings: Path | None = None
    """A TOML file of settings."""

    def resolved(self, **given: str | None) -> AgentSettings:
        overrides = {**(self.model_extra or {}), **{key: value for key, value in given.items() if value}}
        return resolve(AgentSettings, self.settings, overrides)

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            self.resolved(model="any")
        except DrillyardError as error:
            raise ValueError(str(error)) from None
        return self


class _AgentPart(protocol.ShellEnv):
    """The agent's part of a terminal episode, in an environment that Harbor has started."""

    def __init__(self, instruction: str, environment: BaseEnvironment, settings: EnvSettings) -> None:
        settings = settings.with_limits(max_turns=settings.limits.max_turns or WORLD.max_turns)
        if not settings.limits.is_given("episode_timeout_s"):  # Harbor keeps the task's clock
            settings = settings.with_limits(episode_timeout_s=settings.sandbox.max_time_s)
        super().__init__(Task(id="trial", env="harbor", spec={}), settings)
        self.opening, self._environment = protocol.opening(instruction, settings.protocol), environment

    async def reset(self) -> list[Message]:
        try:
            if isinstance(self._environment, Environment):
                self.shell = await self._environment.open_shell()
            else:
                self.shell = await self.resources.enter_async_context(relayed_shell(self._run))
        except ShellLost as error:
            raise TaskError(f"The agent's shell does not start: {error}") from None
        return self.opening

    async def _run(self, command: str) -> tuple[int, str]:
        done = await self._environment.exec(command)
        return done.return_code, (done.stdout or "") + (done.stderr or "")

    def command_time_s(self) -> float:
        return command_time_s(self.settings)

    async def grade(self) -> Grade:
        return _UNGRADED


class Agent(BaseAgent):
    capabilities = AgentCapabilities(atif=True, base_url=True)
    options_model = HarborAgentOptions

    def __init__(self, logs_dir: Path, model_name: str | None = None, base_url: str | None = None, **kwargs: Any):
        if not model_name:
            raise UsageError("The agent needs a model. Pass -m, with --ak base_url=URL for a served one.")
        # Harbor would have LiteLLM, which takes seconds to import, guess a provider from the name.
        super().__init__(logs_dir, model_name, **{**kwargs, "skip_model_parsing": True})
        self.settings: AgentSettings = self.options.resolved(model=model_name, base_url=base_url)
        self.policy: AnyPolicy | None = None
        """Opened by `setup`, unless the caller has one open already."""
        self.episode: Episode | None = None
        """The latest episode, without its grade."""

    @staticmethod
    def name() -> str:
        return "drillyard"

    def version(self) -> str:
        return metadata.version("drillyard")

    @classmethod
    def resolve_model_connection_for_execution(cls, *_: Any, **__: Any) -> ResolvedModelConnection:
        """We call the model from outside the environment, so Harbor has no address or key to pass in."""
        return ResolvedModelConnection()

    async def setup(self, environment: BaseEnvironment) -> None:
        """One policy serves all trials, so that a checkpoint is loaded once and samples in batches."""
        if not self.policy:
            key, shared = (
                self.settings.model_dump_json(include=set(ModelSettings.model_fields)),
                (await loop_runner()).shared,
            )
            self.policy = await shared.once(
                key, lambda: shared.resources.enter_async_context(open_policy(self.settings))
            )

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        assert self.policy, "setup comes first"
        session = Session(_AgentPart(instruction, environment, self.settings), self.settings.system_prompt)
        seed = secrets.randbits(63) if self.settings.seed is None else self.settings.seed
        try:
            self.episode = await play(session, self.policy, seed)
        except asyncio.CancelledError:  # Harbor's time for the agent is up
            session.stop, session.outcome = "timeout", _UNGRADED
            self.episode = session.episode()
            raise
        if isinstance(self.episode.outcome, Fault):
            # Harbor goes by an exception's name, and would score a trial that ended in one of ours.
            raise ApiError(self.episode.outcome.error)

    def populate_context_post_run(self, context: AgentContext) -> None:
        """Harbor calls this after copying /logs/agent out, so the model cannot write its own trajectory."""
        if not (self.episode and self.episode.opening):
            return
        agent = {"name": self.name(), "version": self.version(), "model_name": self.model_name}
        write_atomic(
            self.logs_dir / "trajectory.json", json.dumps(atif.trajectory(self.episode, agent, self.session_id))
        )
        turns = self.episode.turns
        context.n_input_tokens, context.n_output_tokens = atif.token_counts(turns)
        context.metadata = {"stop": self.episode.stop, "turns": len(turns)}
        if sampled := [turn.reply.tokens for turn in turns if turn.reply.tokens]:
            details = {
                "prompt_token_ids": [list(tokens.prompt_ids) for tokens in sampled],
                "completion_token_ids": [list(tokens.sampled_ids) for tokens in sampled],
                "logprobs": [list(tokens.logprobs) for tokens in sampled],
            }
            context.rollout_details = [details]
