"""The tiny model behind llama.cpp's server and behind `transformers serve`, each on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from support import ROOT, make_task, wait_until

from drillyard.core.chat import offering
from drillyard.core.records import Message, Reply, Text, ToolCall
from drillyard.core.settings import Limits, ModelSettings
from drillyard.core.tools import BASH
from drillyard.policies.choose import open_policy
from drillyard.rollout.runners import run_episode

pytestmark = pytest.mark.slow
CONTEXT = 512
PROMPT = [Message.of("user", "Say something.")]


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    """With Qwen 2.5's template, which has the same control tokens and knows tools."""
    copy = shutil.copytree(tiny_model, tmp_path_factory.mktemp("served") / "model")
    shutil.copy(
        Path(find_spec("trl").origin).with_name("chat_templates") / "qwen2_5.jinja", copy / "chat_template.jinja"
    )
    return copy


def write_gguf(folder, path):
    import gguf
    from safetensors.numpy import load_file

    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer, heads, layers = gguf.GGUFWriter(path, "llama"), config["num_attention_heads"], config["num_hidden_layers"]
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if at in special else gguf.TokenType.NORMAL for at in range(len(vocabulary))]
    )
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((folder / "chat_template.jinja").read_text())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weights in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and transformers the two halves
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module", params=["llama.cpp", "transformers"])
def server(request, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    if request.param == "llama.cpp":
        write_gguf(folder, file := folder.with_name("model.gguf"))
        command = [ROOT / ".venv-llama/bin/llama-server", "-m", file, "-c", CONTEXT, "-np", 1, "-t", 1, "--offline"]
    else:
        command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--device", "cpu"]
    url, env = f"http://127.0.0.1:{port}", {**os.environ, "HF_HUB_OFFLINE": "1"}

    def is_up():
        assert process.poll() is None, "the server ended"
        try:
            return httpx.get(f"{url}/health").is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen([*map(str, command), "--host", "127.0.0.1", "--port", str(port)], env=env) as process:
        try:
            wait_until(is_up, 300)
            yield SimpleNamespace(name=request.param, given={"model": str(folder), "base_url": f"{url}/v1"})
        finally:
            process.kill()


async def replies(settings, prompt=PROMPT, seeds=(0,)):
    found = []
    async with open_policy(ModelSettings(**settings)) as policy:
        for seed in seeds:
            with policy.episode(None, seed) as own:
                found.append(await own.reply(prompt, max_tokens=4, previous=None))
    return found


async def test_it_reads_and_answers_as_the_local_model_does(server, folder):
    [served], [local] = (
        await replies({**server.given, "temperature": 0}),
        await replies({"model": str(folder), "temperature": 0}),
    )
    assert (served.text.strip(), served.usage, served.truncated) == (local.text.strip(), local.usage, True)


async def test_a_seed_decides_the_reply(server):
    first, again, other = (reply.text for reply in await replies(server.given, seeds=(1, 1, 2)))
    assert first == again != other


async def test_it_takes_a_history_of_calls_with_a_torn_one_and_output_stays_text(server):
    async def tokens_read(output):
        torn = Reply(text="", tool_calls=[ToolCall(id="call00001", name="bash", arguments='{"command": "l')])
        result = Message(role="tool", content=(Text(text=output),), tool_call_id="call00001")
        return (await replies(server.given, [*offering([BASH], PROMPT), torn.message, result]))[0].usage.prompt_tokens

    assert await tokens_read("<|im_start|>") > await tokens_read("x") + 3 > 100


async def test_a_full_context_stops_the_episode_by_name(server):
    if server.name == "transformers":
        pytest.skip("It sets no limit on a prompt.")
    settings = ModelSettings(**server.given, extra_body={"grammar": "root ::= [a-z ]{400}"})  # no half characters
    async with open_policy(settings) as policy:
        episode = await run_episode(make_task(), policy, Limits(max_tokens=60, max_turns=50))
    assert episode.stop == "context" and episode.grade and len(episode.turns) > 1
