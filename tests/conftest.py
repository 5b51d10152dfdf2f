import asyncio
import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from support import MODEL

from drillyard.core.settings import SandboxSettings
from drillyard.rollout.runners import Runner
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.images.base_image import base_image

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run side by side
# A job that a script starts in the background ignores Ctrl-C, and would hand that down to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def image():
    return asyncio.run(base_image())


@pytest.fixture
async def runner():
    async with Runner() as opened:
        yield opened


@pytest.fixture
async def sandbox(image):
    async with open_sandbox(image, SandboxSettings()) as opened:
        yield opened


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a two-layer Llama with random weights, and the real model's tokenizer and chat template."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    folder = tmp_path_factory.mktemp("tiny-model")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    end = tokenizer.eos_token_id
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=end, pad_token_id=end, initializer_range=0.2, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
