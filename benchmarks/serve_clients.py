"""Drives `drillyard serve` with AReaL's and OpenTinker's own clients, unedited, and a scripted model.

Run it in AReaL's environment. It takes areal/workflow/task_server.py of the fork veoery/AReaL, and
opentinker/environment/gym_environment_interaction.py of open-tinker/OpenTinker.
"""

import argparse
import asyncio
import json
import runpy
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import httpx
from tenacity import Retrying, stop_after_delay, wait_fixed

TEST = "#!/bin/bash\nif [ -e /tmp/done ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"
FILES = {
    "instruction.md": "Make the file /tmp/done.",
    "task.toml": "",
    "environment/Dockerfile": "FROM drillyard/base",
    "tests/test.sh": TEST,
}
SCRIPTS = {
    reward: [f"<command>{command}</command>", "<action>done</action>"]
    for reward, command in enumerate(["true", "touch /tmp/done"])
}


async def areal(path: str, url: str, model: str, replies: list[str]) -> float:
    from areal.api import ModelResponse
    from areal.api.cli_args import GenerationHyperparameters
    from transformers import AutoTokenizer

    tokenizer, script = AutoTokenizer.from_pretrained(model), iter(replies)
    render = tokenizer.apply_chat_template  # the client was written for transformers 4, where this gives a list
    tokenizer.apply_chat_template = lambda *args, **options: render(*args, **options, return_dict=False)

    async def agenerate(request: Any) -> Any:
        ids = [*tokenizer.encode(next(script)), tokenizer.eos_token_id]
        return ModelResponse(request.input_ids, ids, [0.0] * len(ids), output_versions=[0] * len(ids))

    workflow = runpy.run_path(path)["TaskServerWorkflow"](url, GenerationHyperparameters(), tokenizer)
    return float((await workflow.arun_episode(SimpleNamespace(agenerate=agenerate), {"task_id": "touch"}))["rewards"])


async def opentinker(path: str, url: str, replies: list[str]) -> float:
    # Its base class is from a verl that is older than the one we test, and adds nothing to the client.
    base = type("BaseInteraction", (), {"__init__": lambda self, config: None})
    sys.modules["verl.interactions.base"] = SimpleNamespace(BaseInteraction=base)  # type: ignore[assignment]
    client = runpy.run_path(path)["GymEnvironmentInteraction"]({"env_endpoint": url})
    instance = await client.start_interaction(env_kwargs={"seed": 3})
    ends = [(await client.generate_response(instance, [{"role": "assistant", "content": text}]))[0] for text in replies]
    assert ends == [False, True]
    return float(await client.calculate_score(instance))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areal_client")
    parser.add_argument("opentinker_client")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for its tokenizer")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as probe:
        for name, text in FILES.items():
            (path := Path(scratch, "touch", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        probe.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{(port := probe.getsockname()[1])}"
        probe.close()
        with subprocess.Popen([sys.executable, "-m", "drillyard", "serve", scratch, "--port", str(port)]) as server:
            try:
                for attempt in Retrying(stop=stop_after_delay(120), wait=wait_fixed(0.5), reraise=True):
                    with attempt:
                        httpx.get(f"{url}/health", trust_env=False)
                for expected, replies in SCRIPTS.items():
                    rewards = {
                        "areal": asyncio.run(areal(args.areal_client, url, args.model, replies)),
                        "opentinker": asyncio.run(opentinker(args.opentinker_client, url, replies)),
                    }
                    print(json.dumps({"expected": expected, **rewards}))
                    assert set(rewards.values()) == {expected}
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
