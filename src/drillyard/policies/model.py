"""A Hugging Face chat model in this process, and its forward pass over packed sequences."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from drillyard.core.errors import DrillyardError
from drillyard.core.files import read_json
from drillyard.core.records import Image
from drillyard.core.settings import ModelSettings
from drillyard.policies import attention, linear
from drillyard.policies.cache import Prefixes
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.policies.tree import Tree, pack
from drillyard.policies.vision import Vision


@dataclass(frozen=True)
class Output:
    hidden_ND: torch.Tensor
    """What the output layer reads."""
    logits_NV: torch.Tensor
    cache: Any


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
        self.dtype = torch.bfloat16 if self._bf16 else torch.float32
        """What it computes in."""
        self.cache_shape = self._probe_attention(config)
        """Its layers, key heads and their width, if it runs on our attention."""
        self.branches = self.cache_shape is not None
        self.has_plain_head = self._probe_head()
        """Whether `head` gives its logits. Some models scale or cap them after the output layer."""
        # Half is for the replies that are being sampled, and half for the sequences that may go on.
        self.cache_bytes = (settings.cache_mb * 2**20 if settings.cache_mb else _default_cache_bytes(self.device)) // 2
        self.prefixes = Prefixes(self.cache_bytes)

    def pack(self, sequences: Sequence[tuple[Sequence[int], Sequence[Image]]], budget: int) -> list[list[int]]:
        """Split ids and their images, by index, into trees. Those of a tree agree until their last image ends."""
        kinds: defaultdict[object, list[int]] = defaultdict(list)
        for index, (ids, images) in enumerate(sequences):
            kinds[tuple(ids[: self.image_span(ids, images).stop]), tuple(images)].append(index)
        return [
            [indices[at] for at in group]
            for indices in kinds.values()
            for group in pack([sequences[index][0] for index in indices], budget, branch=self.branches)
        ]

    def image_span(self, ids: Sequence[int], images: Sequence[Image]) -> range:
        """From the first image's first token to the last one's last. One forward pass must hold all of that."""
        if not (images and self._vision):
            return range(0)
        placeholder = self._vision.placeholder_id
        return range(ids.index(placeholder), len(ids) - ids[::-1].index(placeholder))

    def computing(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16)

    def forward(
        self,
        ids: Sequence[Sequence[int]],
        wanted: Sequence[int],
        *,
        packed: tuple[Sequence[int], attention.Attend] | None = None,
        images: Sequence[Image] = (),
        logits: bool = True,
        **options: Any,
    ) -> Output:
        """The output at the `wanted` tokens, counted through all rows. Without `logits`, only the first has any.

        `packed` gives the position of each token of a single row, and the attention among them.
        """
        ids_BT = torch.tensor(ids, device=self.device)
        if packed:
            options["position_ids"], options["attend"] = torch.tensor([packed[0]], device=self.device), packed[1]
            options["attention_mask"] = ids_BT.new_zeros(1, 1, 1, 1, dtype=self.dtype)  # so that none is built
        if images and self._vision:
            options |= self._vision.inputs(ids_BT, images)
        hidden: list[torch.Tensor] = []

        def select(_: object, inputs: tuple[torch.Tensor]) -> torch.Tensor:
            hidden.append(inputs[0].flatten(0, 1)[torch.tensor(wanted, device=self.device, dtype=torch.long)])
            return hidden[0][None, : None if logits else 1]

        with self.net.get_output_embeddings().register_forward_pre_hook(select), self.computing():
            output = self.net(ids_BT, **{"use_cache": False} | options)
        return Output(hidden[0], self._sayable(output.logits[0]), output.get("cache"))

    def read(self, tree: Tree, wanted: Sequence[int], images: Sequence[Image] = (), *, logits: bool = True) -> Output:
        """Unless the model `branches`, the tree must be one sequence."""
        packed = (tree.depths, tree.attention(self.device, self.dtype)) if self.branches else None
        return self.forward([tree.tokens], wanted, packed=packed, images=images, logits=logits)

    def head(self, hidden_ND: torch.Tensor) -> torch.Tensor:
        with self.computing():
            return self._sayable(self.net.get_output_embeddings()(hidden_ND))

    def _sayable(self, logits_NV: torch.Tensor) -> torch.Tensor:
        """A sampled placeholder would ask for an image that is not there."""
        if not self._vision:
            return logits_NV
        return logits_NV.index_fill(-1, torch.tensor([self._vision.placeholder_id], device=self.device), -1e4)

    def save(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        (self._vision.processor if self._vision else self.chat.tokenizer).save_pretrained(folder)

    @torch.no_grad()
    def _probe_attention(self, config: Any) -> tuple[int, int, int] | None:
        """Sliding windows, recurrent layers and positions in two dimensions need the model's own attention."""
        if hasattr(self.net.base_model, "get_rope_index") or config._attn_implementation != "sdpa":
            return None
        kinds = set(getattr(config, "layer_types", None) or ())
        if kinds - {"full_attention"} or (not kinds and getattr(config, "sliding_window", None)):
            return None
        plain = self.forward([[3, 6, 7]], [2]).logits_NV
        tree = Tree()
        tree.add([3, 4, 5, 6])
        wanted, attend, layers, shapes = tree.add([3, 6, 7])[-1:], tree.attention(self.device, self.dtype), [], set()

        def watched(layer: Any, queries: Any, keys: Any, values: Any, scale: float | None) -> torch.Tensor:
            layers.append(layer.layer_idx)
            shapes.update([keys.shape, values.shape])
            return attend(layer, queries, keys, values, scale)

        attention.install(config)
        with suppress(RuntimeError, TypeError, ValueError, IndexError, KeyError, AttributeError):
            packed = self.forward([tree.tokens], wanted, packed=(tree.depths, watched)).logits_NV
            ((_, heads, _, width),) = shapes
            agrees = (packed - plain).norm() <= (5e-2 if self._bf16 else 1e-3) * plain.norm()
            if agrees and layers == list(range(config.num_hidden_layers)):
                return len(layers), heads, width
        config._attn_implementation = "sdpa"
        return None

    @torch.no_grad()
    def _probe_head(self) -> bool:
        output = self.forward([[3]], [0])
        return torch.equal(output.logits_NV.float(), self.head(output.hidden_ND).float())


def _default_cache_bytes(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).total_memory // 3 if device.type == "cuda" else 4 * 2**30)


def _device(name: str) -> torch.device:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise DrillyardError(f"Cannot use the device {name!r}: {str(error)[:100]}. Try --set device=auto.") from None
    return device
