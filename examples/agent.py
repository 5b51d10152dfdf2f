import json, os, subprocess, openai  # noqa: E401, I001

create, model = openai.OpenAI().chat.completions.create, os.environ["DRILLYARD_MODEL"]
parameters = {"type": "object", "properties": {"command": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "bash", "parameters": parameters}}]
messages = [{"role": "user", "content": open(os.environ["DRILLYARD_INSTRUCTION"]).read()}]  # noqa: SIM115
while (reply := create(model=model, messages=messages, tools=tools).choices[0].message).tool_calls:
    messages.append(reply)
    for call in reply.tool_calls:
        output = subprocess.getoutput(json.loads(call.function.arguments)["command"])
        messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
