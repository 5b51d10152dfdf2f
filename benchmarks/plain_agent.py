"""examples/agent.py without the openai package, whose import costs more CPU than the rest of an episode."""

import json
import os
import subprocess
import urllib.request
from pathlib import Path


def reply_to(messages):
    parameters = {"type": "object", "properties": {"command": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "bash", "parameters": parameters}}]
    body = json.dumps({"model": os.environ["DRILLYARD_MODEL"], "messages": messages, "tools": tools}).encode()
    with urllib.request.urlopen(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body) as response:
        return json.load(response)["choices"][0]["message"]


messages = [{"role": "user", "content": Path(os.environ["DRILLYARD_INSTRUCTION"]).read_text()}]
while (reply := reply_to(messages)).get("tool_calls"):
    messages.append(reply)
    for call in reply["tool_calls"]:
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
