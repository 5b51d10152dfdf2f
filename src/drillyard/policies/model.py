"""A Hugging Face chat model in this process, and its forward pass over a prefix tree."""

import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from drillyard.core.errors import DrillyardError
from drillyard.core.settings import ModelSettings
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.policies.tree import Tree


class Model:
    def __init__(self, settings: ModelSettings) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        automatic = "cuda" if torch.cuda.is_available() else "cpu"
        self.device = torch.device(automatic if settings.device == "auto" else settings.device)
        try:
            self.chat = ChatTokens(transformers.AutoTokenizer.from_pretrained(settings.model))
            # On a CPU, bf16 is several times slower than fp32.
            dtype = torch.float32 if self.device.type == "cpu" else torch.bfloat16
            self.net: Any = transformers.AutoModelForCausalLM.from_pretrained(settings.model, dtype=dtype)
        except (OSError, ValueError) as error:
            raise DrillyardError(
                f"Cannot load the model {settings.model!r}: {str(error).splitlines()[0][:200]}\n"
                "Pass a Hugging Face id or folder, `oracle`, `nop`, or a served model with --base-url."
            ) from None
        self.net.to(self.device).eval()  # also while training: dropout would make the trainer's logprobs differ
        config = self.net.config.get_text_config()
        self.context_tokens: int = settings.context_tokens or getattr(config, "max_position_embeddings", 4096)
        ends = self.net.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.chat.tokenizer.eos_token_id]
        self.end_ids = frozenset(token for token in ends if token is not None)
        self.version = 0
        """Counts updates to the weights. Each reply records it."""
        # transformers renamed it during version 5.
        self.cache_name = "cache" if "cache" in inspect.signature(self.net.forward).parameters else "past_key_values"
        self.branches = self._reads_trees(config)

    def forward(self, tree: Tree, wanted: Sequence[int], *, start: int = 0, **options: Any) -> Any:
        """Read the nodes from `start` on; earlier ones must be in the cache. Logits are for `wanted` only."""
        if not tree.is_chain:
            seen_QK = tree.visible(start).to(self.device)
            mask_QK = torch.zeros_like(seen_QK, dtype=self.net.dtype).masked_fill_(
                ~seen_QK, torch.finfo(self.net.dtype).min
            )
            options["attention_mask"] = mask_QK[None, None]
            options["position_ids"] = torch.tensor([tree.depths[start:]], device=self.device)
        rows = torch.tensor(wanted, device=self.device) - start
        output = self.net(torch.tensor([tree.tokens[start:]], device=self.device), logits_to_keep=rows, **options)
        if output.logits.shape[1] != len(wanted):  # a model that ignores logits_to_keep
            output.logits = output.logits[:, rows]
        return output

    def save(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        self.chat.tokenizer.save_pretrained(folder)

    @torch.no_grad()
    def _reads_trees(self, config: Any) -> bool:
        """Sliding windows and recurrent layers ignore our mask. Such models read one sequence at a time."""
        kinds = set(getattr(config, "layer_types", None) or ())
        if kinds - {"full_attention"} or (not kinds and getattr(config, "sliding_window", None)):
            return False
        tree, chain = Tree(), Tree()
        tree.add([5, 6, 7, 8])
        try:
            packed = self.forward(tree, tree.add([5, 9, 10])[-1:], use_cache=False).logits
        except (RuntimeError, TypeError, ValueError, IndexError):
            return False
        plain = self.forward(chain, chain.add([5, 9, 10])[-1:], use_cache=False).logits
        tolerance = 1e-3 if plain.dtype == torch.float32 else 5e-2
        return bool((packed - plain).norm() <= tolerance * plain.norm())
