"""Runs an outside agent's command in a session's sandbox, until it exits or a limit is reached."""

import asyncio
import shlex
import time
from typing import Protocol, runtime_checkable

from drillyard.core.clock import Timeout
from drillyard.core.errors import ContextOverflow, TaskError, UsageError
from drillyard.core.progress import log
from drillyard.core.protocols import Policy
from drillyard.core.records import AgentExit, Message, Reply, Step
from drillyard.rollout.gateway import http
from drillyard.rollout.gateway.recorder import Gateway
from drillyard.rollout.session import Session
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.backends.shell import Shell, ShellLost
from drillyard.sandbox.file import File

FOLDER = "/agent"
_NO_DEADLINE_S = 1e9  # the gateway keeps the clock


@runtime_checkable
class Workplace(Protocol):
    """An environment that an outside agent can work in, once it is reset."""

    sandbox: Sandbox
    shell: Shell
    instruction: str
    agent_time_s: float

    async def step_calls(self, reply: Reply) -> Step:
        """Given the agent's last words. A `fresh` step says that the task goes on, with a new instruction."""


async def run_agent(session: Session, policy: Policy) -> None:
    """Sets the session's stop reason, or raises what voids the episode."""
    place, settings = session.env, session.env.settings
    if not isinstance(place, Workplace):
        raise UsageError(
            f"An outside agent needs a shell in a sandbox on this machine, and {place.task.id} gives none. "
            "Leave out --agent-command."
        )
    gateway = Gateway(session, policy, getattr(settings, "model", "policy"))
    session.opening, session.opening_brief = [Message.of("user", place.instruction)], None
    while not session.stop:
        started, waited_s = time.perf_counter(), session.seconds["policy"]
        try:
            session.agent = ended = await _run_command(place, gateway, str(settings.agent_command), session)
        except ShellLost:
            session.stop = "wrecked"
            return
        finally:
            session.seconds["step"] += time.perf_counter() - started - (session.seconds["policy"] - waited_s)
        if gateway.failure:
            raise gateway.failure
        if isinstance(gateway.refusal, ContextOverflow):
            if not session.turns:
                raise TaskError(f"The agent's first request does not fit the model's context. {gateway.refusal}")
            session.stop = "context"
        elif gateway.refusal:
            raise gateway.refusal
        if not session.turns:
            said = ended.output.strip()[-300:] or "nothing"
            log.warning("%s: the agent asked the model nothing. It printed: %s", session.env.task.id, said)
        if not session.stop:
            last = session.turns[-1].reply.model_copy(update={"tool_calls": ()}) if session.turns else Reply(text="")
            if not (await place.step_calls(last)).fresh:
                session.stop = "timeout" if ended.code is None else "done"


async def _run_command(place: Workplace, gateway: Gateway, command: str, session: Session) -> AgentExit:
    files = {name: File(text.encode(), 0o755) for name, text in session.env.settings.agent_files.items()}
    files["instruction.md"] = File(place.instruction.encode())
    await place.sandbox.write_files({f"{FOLDER}/{name}": file for name, file in files.items()})
    with await place.sandbox.listen() as listener:
        variables = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{listener.getsockname()[1]}/v1",
            "OPENAI_API_KEY": gateway.key,
            "DRILLYARD_MODEL": gateway.model,
            "DRILLYARD_INSTRUCTION": f"{FOLDER}/instruction.md",
        }
        given = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        direct = 'no_proxy="127.0.0.1,${no_proxy-}" NO_PROXY="127.0.0.1,${NO_PROXY-}"'
        line = f"{given} {direct} /bin/bash -c {shlex.quote(command)}"
        running = asyncio.create_task(place.shell.run(line, timeout_s=_NO_DEADLINE_S))
        try:
            async with http.serving(listener, gateway.answer):
                try:
                    async with Timeout(place.agent_time_s, place.sandbox.core_wait_s) as gateway.clock:
                        await asyncio.wait([running])
                except TimeoutError:
                    place.shell.interrupt()
                finally:
                    gateway.clock = None
                await gateway.settle()
            result = await running
        finally:
            running.cancel()
    return AgentExit(code=None if result.killed else result.code, output=result.output)
