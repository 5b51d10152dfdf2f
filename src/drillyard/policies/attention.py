"""Our own attention inside a stock model.

All the tokens of a forward pass go through the model as one row, with their true positions. Only attention mixes
tokens, so only it needs to know which belong together. Each pass brings a function that does.
"""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

Attend = Callable[[Any, torch.Tensor, torch.Tensor, torch.Tensor, float | None], torch.Tensor]
"""From a layer, its queries, keys and values as [1, heads, tokens, width] and its scale: [1, tokens, heads, width]."""
_NAME = "drillyard"


def install(config: Any) -> None:
    """Lets the model take `attend=`. A pass without that argument runs as it did."""
    transformers.AttentionInterface.register(_NAME, _dispatch)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    config._attn_implementation = _NAME


def _dispatch(layer: Any, *tensors: Any, attend: Attend | None = None, **options: Any) -> Any:
    if attend is None:
        return sdpa_attention_forward(layer, *tensors, **options)
    return attend(layer, tensors[0], tensors[1], tensors[2], options.get("scaling")), None


def masked(
    layer: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float | None,
) -> torch.Tensor:
    """Without a mask it is causal, and then there must be one query or as many as there are keys."""
    output: torch.Tensor = sdpa_attention_forward(layer, queries, keys, values, mask, scaling=scale, is_causal=True)[0]
    return output


def mask_of(seen_QK: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Made once for all layers. Each would otherwise convert booleans, and keep its own copy for the backward pass."""
    return torch.zeros_like(seen_QK, dtype=dtype).masked_fill_(~seen_QK, -torch.inf)[None, None]
