"""One update of the weights. Samples are packed into prefix trees, so a group's shared prompt is read once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from drillyard.policies.model import Model
from drillyard.policies.sampling import log_probabilities
from drillyard.policies.tree import Tree, pack
from drillyard.train.samples import Sample
from drillyard.train.settings import TrainSettings


@dataclass(frozen=True)
class Row:
    sample: Sample
    weight: float
    """Of each of its tokens in the loss."""
    advantage: float | None = None
    """None makes it a demonstration, to be imitated."""


def clipped_loss(ratio_T: torch.Tensor, advantages_T: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return torch.maximum(-advantages_T * ratio_T, -advantages_T * ratio_T.clamp(1 - low, 1 + high))


class Learner:
    def __init__(self, model: Model, settings: TrainSettings) -> None:
        self.model, self.settings = model, settings
        model.net.get_input_embeddings().requires_grad_(False)
        self.parameters = [parameter for parameter in model.net.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.parameters, lr=settings.learning_rate, betas=(0.9, 0.99), weight_decay=0, fused=True
        )

    def update(self, rows: Sequence[Row]) -> dict[str, float]:
        settings, total = self.settings, 0.0
        if not rows:
            return {"loss": 0.0, "grad_norm": 0.0}
        for group in pack([row.sample.ids for row in rows], settings.micro_batch_tokens, branch=self.model.branches):
            batch = [rows[index] for index in group]
            loss = torch.zeros((), device=self.model.device)
            for row, logprobs_T in zip(batch, self._logprobs([row.sample for row in batch]), strict=True):
                if row.advantage is None:
                    loss_T = -logprobs_T
                else:
                    ratio_T = (logprobs_T - logprobs_T.new_tensor(row.sample.logprobs)).exp()
                    advantage = ratio_T.new_tensor(row.advantage)
                    loss_T = clipped_loss(ratio_T, advantage, settings.clip_low, settings.clip_high)
                loss = loss + row.weight * loss_T.sum()
            loss.backward()
            total += loss.item()
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, settings.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.model.version += 1
        return {"loss": total, "grad_norm": norm.item()}

    def _logprobs(self, samples: Sequence[Sample]) -> Sequence[torch.Tensor]:
        tree, sources, targets = Tree(), [], []
        for sample in samples:
            nodes = tree.add(sample.ids[:-1])
            sources += [nodes[position - 1] for position in sample.positions]
            targets += [sample.ids[position] for position in sample.positions]
        rows = {node: row for row, node in enumerate(sorted(set(sources)))}
        logits_NV = self.model.forward(tree, list(rows), use_cache=False).logits[0]
        logprobs_T = log_probabilities(logits_NV, self.settings.temperature)[[rows[n] for n in sources], targets]
        return list(logprobs_T.split([len(sample.positions) for sample in samples]))
