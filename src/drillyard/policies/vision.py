"""How a vision-language model takes images: as placeholder tokens in the prompt, and pixels beside it."""

import io
from collections.abc import Sequence
from typing import Any

from drillyard.core.records import Image

_PER_TOKEN = ("token_type_ids", "mm_token_type_ids")


class Vision:
    def __init__(self, processor: Any, placeholder_id: int) -> None:
        self.processor, self.placeholder_id = processor, placeholder_id

    def expand(self, text: str, images: Sequence[Image]) -> list[int]:
        """The ids of a rendered prompt, with as many placeholders as each image needs."""
        ids: list[int] = self._process(text, images)["input_ids"][0].tolist()
        return ids

    def inputs(self, ids: Any, images: Sequence[Image]) -> dict[str, Any]:
        """What the model needs beside `ids`, a tensor, to see the images."""
        chat = [{"role": "user", "content": [{"type": "image"}] * len(images)}]
        found = self._process(self.processor.apply_chat_template(chat, tokenize=False), images)
        return {
            name: (ids == self.placeholder_id).long() if name in _PER_TOKEN else value.to(ids.device)
            for name, value in found.items()
            if name not in ("input_ids", "attention_mask")
        }

    def _process(self, text: str, images: Sequence[Image]) -> Any:
        import PIL.Image

        pictures = [PIL.Image.open(io.BytesIO(image.png)).convert("RGB") for image in images]
        return self.processor(text=[text], images=[pictures], add_special_tokens=False, return_tensors="pt")
