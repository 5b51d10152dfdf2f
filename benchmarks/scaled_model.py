"""A model for timing: SmolLM2-135M's shape with a share of its layers and vocabulary, and random weights.

It never ends a reply, so both sides of a comparison sample exactly as many tokens. Its replies share no prefix.
"""

import time
from pathlib import Path
from random import Random

import tokenizers
import torch
import transformers

PROMPT_TOKENS, GROUP = 150, 8
CUDA = torch.cuda.is_available()
DTYPE = torch.bfloat16 if CUDA else torch.float32


def save(folder: Path, layers: int) -> str:
    """With 30 layers it has the size of the real model."""
    size = 49152 * layers // 30
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(size + 1)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="w0", eos_token=f"w{size}", chat_template="{{ messages[0].content }}"
    ).save_pretrained(folder)
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(
        vocab_size=size,
        num_hidden_layers=layers,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        eos_token_id=size,
        **sizes,
    )
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


def text_ids(seed: int, count: int = PROMPT_TOKENS) -> tuple[int, ...]:
    return tuple(Random(seed).choices(range(1, 1000), k=count))


def clock() -> float:
    """Wall time on a GPU. On a CPU it is CPU time, which other programs disturb less."""
    if not CUDA:
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()
