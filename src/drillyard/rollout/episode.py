"""The only agent loop: it asks a policy for replies until the session stops, and has the episode graded."""

from contextlib import nullcontext

from drillyard.core.errors import ContextOverflow, FaultError, TaskError
from drillyard.core.protocols import AnyPolicy, EpisodePolicy, Policy
from drillyard.core.records import Episode, Reply
from drillyard.rollout.history import prompt_of
from drillyard.rollout.session import Session


async def play(session: Session, policy: AnyPolicy, seed: int) -> Episode:
    """Open the session, play it to its end and close it. A failure that is not the agent's gives a Fault."""
    try:
        async with session:
            own = policy.episode(session.env, seed) if isinstance(policy, EpisodePolicy) else nullcontext(policy)
            with own as agent:
                await session.start()
                if session.env.settings.agent_command:  # it pushes its turns in, until the session has stopped
                    from drillyard.rollout.gateway.agent import run_agent

                    await run_agent(session, agent)
                while not session.stop:
                    if reply := await _ask(agent, session):
                        await session.step(reply)
                    else:
                        session.stop = "context"
            await session.grade()
    except (FaultError, TaskError) as error:
        session.fail(error)
    return session.episode()


async def _ask(policy: Policy, session: Session) -> Reply | None:
    """The policy's next reply, or None if its context is full.

    History is trimmed before the policy replies, so what is trained on is what it saw. The opening always stays.
    """
    limits, turns = session.limits, session.turns
    shown = turns[-limits.history_turns :] if limits.history_turns else turns
    while True:
        prompt = prompt_of(session.opening, session.opening_brief, turns, len(shown), limits.keep_reasoning)
        try:
            return await session.ask(policy, prompt)
        except ContextOverflow as error:
            if not turns:
                raise TaskError(f"The task alone does not fit the model's context. {error}") from None
            if not limits.trim_history or len(shown) == 1:
                return None
            shown = shown[1:]
