"""What the gateway adds to a request, and whether many outside agents run at once.

An agent in a sandbox holds a conversation three ways, in turn: straight with a model server that answers at once, with
the gateway over a policy that answers at once, and with the gateway over that server. The server runs in this process.
For the crowd, it holds every first reply back until all agents have asked, so they must all run at once.

    python benchmarks/gateway.py [--turns 32] [--agents 64]
"""

import argparse
import asyncio
import json
import logging
import os
import socket
import time
from pathlib import Path
from statistics import median

from drillyard import EnvSettings, Runner
from drillyard.core.settings import ModelSettings
from drillyard.policies.choose import open_policy
from drillyard.policies.scripted import Script
from drillyard.rollout.episode import play
from drillyard.rollout.gateway import http, wire
from drillyard.sandbox.file import File
from drillyard.worlds.terminal.spec import Spec

FILES = {
    "instruction.md": "Create /tmp/done.",
    "environment/Dockerfile": "FROM drillyard/base",
    "tests/test_final_state.py": "import os\ndef test_done(): assert os.path.exists('/tmp/done')\n",
}
TASK = Spec.from_files({name: File(text.encode()) for name, text in FILES.items()}).to_task("done")
DIRECT_PORT = 8000
TIMER = """
import http.client, json, os, statistics, sys, time
port = os.environ["OPENAI_BASE_URL"].split(":")[2][:-3] if sys.argv[1] == "gateway" else sys.argv[1]
line, times, messages = http.client.HTTPConnection("127.0.0.1", int(port)), [], []
for turn in range(int(sys.argv[2])):
    messages.append({"role": "user", "content": "a line of output\\n" * 60})
    body, start = json.dumps({"messages": messages}).encode(), time.perf_counter()
    line.request("POST", "/v1/chat/completions", body)
    answer = line.getresponse().read()
    times.append(1000 * (time.perf_counter() - start))
    messages.append(json.loads(answer)["choices"][0]["message"])
print(statistics.median(times))
"""


class ModelServer:
    def __init__(self):
        self.crowd = None

    async def answer(self, request):
        if request.method == "GET":
            return wire.as_json(200, {"data": []})
        message = {"role": "assistant", "content": "Done."}
        if self.crowd and json.loads(request.body)["messages"][-1]["role"] == "user":
            await self.crowd.wait()
            function = {"name": "bash", "arguments": '{"command": "touch /tmp/done"}'}
            message["tool_calls"] = [{"id": "a", "type": "function", "function": function}]
        return wire.as_json(200, {"choices": [{"message": message, "finish_reason": "stop"}]})


async def timed(runner, policy, server, turns, route):
    """The median wall time of a request, and this process's mean CPU time for one, in milliseconds."""
    agent = {"agent_command": f"python3 /agent/a.py {route} {turns}", "agent_files": {"a.py": TIMER}}
    session = runner.session(TASK, EnvSettings(**agent, limits={"max_turns": turns}))
    reset, grade, cpu_s = session.env.reset, session.env.grade, []

    async def reset_with_a_direct_line():
        opening = await reset()
        line = http.serving(await session.env.sandbox.listen(DIRECT_PORT), server.answer)
        await session.env.resources.enter_async_context(line)
        cpu_s.append(time.process_time())
        return opening

    async def grade_off_the_clock():
        cpu_s.append(time.process_time())
        return await grade()

    session.env.reset, session.env.grade = reset_with_a_direct_line, grade_off_the_clock
    episode = await play(session, policy, 0)
    return float(episode.agent.output), 1000 * (cpu_s[1] - cpu_s[0]) / turns


async def latency(runner, served, server, turns):
    ways = {
        "direct": (served, DIRECT_PORT),
        "gateway": (Script(), "gateway"),
        "gateway_and_client": (served, "gateway"),
    }
    runs = [
        {name: await timed(runner, policy, server, turns, route) for name, (policy, route) in ways.items()}
        for _ in range(5)
    ]
    return {
        name: {unit: round(median(run[name][at] for run in runs), 2) for at, unit in enumerate(("wall_ms", "cpu_ms"))}
        for name in ways
    }


async def crowd(runner, policy, server, count):
    server.crowd, started = asyncio.Barrier(count), time.perf_counter()
    files = {"a.py": Path(__file__).with_name("plain_agent.py").read_text()}
    settings = EnvSettings(agent_command="python3 /agent/a.py", agent_files=files)
    episodes = await asyncio.gather(*(runner.run(TASK, policy, settings) for _ in range(count)))
    return {"agents": count, "passed": sum(e.passed for e in episodes), "wall_s": time.perf_counter() - started}


async def main():
    logging.disable(logging.WARNING)  # an agent that goes round the gateway is warned of
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=32)
    parser.add_argument("--agents", type=int, default=64)
    args, server = parser.parse_args(), ModelServer()
    http.MAX_CONNECTIONS = max(http.MAX_CONNECTIONS, args.agents + 1)  # the model server has them all
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        model = ModelSettings(model="m", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
        async with http.serving(listener, server.answer), open_policy(model) as policy, Runner() as runner:
            print(json.dumps(await latency(runner, policy, server, args.turns) | {"load": os.getloadavg()[0]}))
            print(json.dumps(await crowd(runner, policy, server, args.agents)))


if __name__ == "__main__":
    asyncio.run(main())
