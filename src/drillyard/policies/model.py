"""A Hugging Face chat model in this process, and its forward pass over a prefix tree."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from drillyard.core.errors import DrillyardError
from drillyard.core.files import read_json
from drillyard.core.records import Image
from drillyard.core.settings import ModelSettings
from drillyard.policies import linear
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.policies.tree import Tree, pack
from drillyard.policies.vision import Vision


class Model:
    def __init__(self, settings: ModelSettings, *, precision: str = "auto", master_weights: bool = False) -> None:
        """`master_weights` keeps them in fp32 and computes in bf16, since bf16 would round small updates away."""
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.device = _device(settings.device)
        # On most CPUs, bf16 is several times slower than fp32.
        self._bf16 = precision == "bf16" or (precision == "auto" and self.device.type == "cuda")
        dtype = torch.bfloat16 if self._bf16 and not master_weights else torch.float32
        self._vision: Vision | None = None
        adapter = Path(settings.model, "adapter_config.json")
        name = read_json(adapter)["base_model_name_or_path"] if adapter.is_file() else settings.model
        try:
            found = transformers.AutoConfig.from_pretrained(name)
            kind = transformers.AutoModelForCausalLM
            if hasattr(found, "vision_config"):
                kind = transformers.AutoModelForImageTextToText
                processor = transformers.AutoProcessor.from_pretrained(name, **settings.image_options)
                self._vision = Vision(processor, found.image_token_id)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self.net: Any = kind.from_pretrained(name, dtype=dtype)
            if adapter.is_file():
                import peft

                self.net = peft.PeftModel.from_pretrained(self.net, settings.model).merge_and_unload().requires_grad_()
        except (OSError, ValueError, ImportError) as error:
            raise DrillyardError(
                f"Cannot load the model {settings.model!r}: {str(error).strip().splitlines()[0][:200]}\n"
                "Pass a Hugging Face id or folder, `oracle`, `nop`, or a served model with --base-url."
            ) from None
        self.net.to(self.device).eval()  # also while training: dropout would make the trainer's logprobs differ
        if self.device.type == "cpu" and not self._bf16:
            linear.speed_up(self.net)
        config = self.net.config.get_text_config()
        self.context_tokens: int = settings.context_tokens or getattr(config, "max_position_embeddings", 4096)
        ends = self.net.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id]
        self.end_ids = frozenset(token for token in ends if token is not None)
        self.chat = ChatTokens(tokenizer, self._vision, end_ids=self.end_ids, variables=settings.template_variables)
        self.version = 0
        """Counts updates to the weights. Each reply records it."""
        self.branches = self._reads_trees(config)

    def pack(self, sequences: Sequence[tuple[Sequence[int], Sequence[Image]]], budget: int) -> list[list[int]]:
        """Split ids and their images, by index, into trees. Those of a tree agree until their last image ends."""
        kinds: defaultdict[object, list[int]] = defaultdict(list)
        for index, (ids, images) in enumerate(sequences):
            shared = len(ids) - ids[::-1].index(self._vision.placeholder_id) if images and self._vision else 0
            kinds[tuple(ids[:shared]), tuple(images)].append(index)
        return [
            [indices[at] for at in group]
            for indices in kinds.values()
            for group in pack([sequences[index][0] for index in indices], budget, branch=self.branches)
        ]

    def forward(
        self, tree: Tree, wanted: Sequence[int], *, start: int = 0, images: Sequence[Image] = (), **options: Any
    ) -> Any:
        """Read the nodes from `start` on; earlier ones must be in the cache. Logits are for `wanted` only."""
        ids = torch.tensor([tree.tokens[start:]], device=self.device)
        if not tree.is_chain:
            dtype = torch.bfloat16 if self._bf16 else torch.float32
            seen_QK = tree.visible(start).to(self.device)
            mask_QK = torch.zeros_like(seen_QK, dtype=dtype).masked_fill_(~seen_QK, torch.finfo(dtype).min)
            options["attention_mask"] = mask_QK[None, None]
            options["position_ids"] = torch.tensor([tree.depths[start:]], device=self.device)
        if images and self._vision and not start:
            options |= self._vision.inputs(ids, images)
        rows = torch.tensor(wanted, device=self.device) - start
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16):
            output = self.net(ids, logits_to_keep=rows, **options)
        if output.logits.shape[1] != len(wanted):  # a model that ignores logits_to_keep
            output.logits = output.logits[:, rows]
        if self._vision:  # a sampled placeholder would ask for an image that is not there
            output.logits[..., self._vision.placeholder_id] = -1e4
        return output

    def save(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        (self._vision.processor if self._vision else self.chat.tokenizer).save_pretrained(folder)

    @torch.no_grad()
    def _reads_trees(self, config: Any) -> bool:
        """Sliding windows, recurrent layers and positions in two dimensions ignore our mask or depths.

        Such models read one sequence at a time.
        """
        if hasattr(self.net.base_model, "get_rope_index"):
            return False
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
        tolerance = 5e-2 if self._bf16 else 1e-3
        return bool((packed - plain).norm() <= tolerance * plain.norm())


def _device(name: str) -> torch.device:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise DrillyardError(f"Cannot use the device {name!r}: {str(error)[:100]}. Try --set device=auto.") from None
    return device
