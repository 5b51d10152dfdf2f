"""The gateway of one episode. It passes each request to the run's policy, and records the reply as a turn."""

import asyncio
import math
import secrets

from drillyard.core.chat import Prompt
from drillyard.core.clock import Timeout
from drillyard.core.errors import ContextOverflow, RefusedPrompt
from drillyard.core.progress import log
from drillyard.core.protocols import Policy
from drillyard.core.records import Reply
from drillyard.rollout.gateway import wire
from drillyard.rollout.gateway.http import MAX_BODY_BYTES, Request, Response
from drillyard.rollout.session import Session

_GRACE_S = 5
"""For an agent to exit by itself once it is refused, which spares the services that it has started."""


class Gateway:
    """Requests are answered one at a time, so the turns have an order even if the agent has threads."""

    def __init__(self, session: Session, policy: Policy, model: str) -> None:
        self._session, self._policy, self.model = session, policy, model
        self.key = f"dummy-{secrets.token_hex(12)}"
        self.failure: Exception | None = None
        """Ends the episode, whatever the agent makes of it."""
        self.refusal: ContextOverflow | RefusedPrompt | None = None
        """Why the model did not take the latest request. The agent may yet send a better one."""
        self.clock: Timeout | None = None
        """The agent is ended when it runs out. It stands still while the model is at work."""
        self._requests = 0
        self._last: tuple[wire.ChatRequest, Prompt] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._agent_has_left = False

    async def answer(self, request: Request) -> Response:
        # Only a sandbox on the host's network shares its loopback with others.
        given = request.headers.get(b"authorization", b"")
        if self._session.env.settings.sandbox.network and not secrets.compare_digest(
            given, f"Bearer {self.key}".encode()
        ):
            return wire.error(401, "Send the key in OPENAI_API_KEY.", "invalid_api_key")
        if (request.method, request.path.rstrip("/").rpartition("/")[2]) == ("GET", "models"):
            listed = {"id": self.model, "object": "model", "created": 0, "owned_by": "drillyard"}
            return wire.as_json(200, {"object": "list", "data": [listed]})
        if request.method != "POST" or not request.path.rstrip("/").endswith("/chat/completions"):
            return wire.error(404, "The gateway offers only POST /v1/chat/completions and GET /v1/models.")
        if request.body is None:
            return wire.error(413, f"A request may have {MAX_BODY_BYTES >> 20} MiB.")
        async with self._one_at_a_time:
            try:
                return await self._complete(request.body)
            except Exception as error:  # it is raised again where the agent was started
                self.failure = error
                self._end_agent_in(0)
                return wire.error(503, "The model cannot be reached, and the episode is over.")

    async def settle(self) -> None:
        """Waits for a request that the agent left behind as it ended, which may yet show that the server is dead."""
        self._agent_has_left = True
        async with self._one_at_a_time:
            self._agent_has_left = False

    async def _complete(self, body: bytes) -> Response:
        session = self._session
        if self._agent_has_left:
            return wire.error(503, "The agent has ended.")
        try:
            request, prompt = self._last = wire.read_request(body, self._last)
        except ValueError as error:
            return wire.error(400, str(error))
        was_refused = session.stop or self.failure
        session.stop = session.stop or session.limit_reached(self._requests)
        if session.stop or self.failure:
            self._end_agent_in(0 if was_refused else _GRACE_S)
            return wire.error(403, "The episode has reached its limit and takes no more requests.", "episode_over")
        self._requests += 1
        own_limit = request.max_completion_tokens or request.max_tokens
        try:
            reply = await self._off_the_clock(prompt, own_limit)
        except ContextOverflow as error:
            self.refusal = error
            said = f"This model's maximum context length is exceeded. {error}"  # the words that agents look for
            return wire.error(400, said, "context_length_exceeded")
        except RefusedPrompt as error:
            self.refusal = error
            return wire.error(400, str(error))
        self.refusal = None
        if self._agent_has_left:
            log.warning("%s: the agent ended while it was waiting for the model.", session.env.task.id)
        else:
            session.record(prompt, reply)
        return wire.completion(request, reply, self.model, self._requests)

    async def _off_the_clock(self, prompt: Prompt, max_tokens: int | None) -> Reply:
        if not (clock := self.clock):
            return await self._session.ask(self._policy, prompt, max_tokens)
        left_s = clock.left_s
        clock.allow(math.inf)
        try:
            return await self._session.ask(self._policy, prompt, max_tokens)
        finally:
            if self.clock is clock:
                clock.allow(left_s)

    def _end_agent_in(self, seconds: float) -> None:
        if self.clock:
            self.clock.allow(seconds)
