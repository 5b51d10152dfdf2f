"""One step's update of the weights.

Rows are packed into prefix trees under a token budget, so a group's shared prompt is read once and memory does not grow
with the batch. The probability ratio is taken against this same forward pass as it stood before the step: it is
exactly 1 until the first update, and the update does not depend on how sampling happened to be batched.
"""

import dataclasses
import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import torch

from drillyard.core.errors import DrillyardError
from drillyard.train.credit import LossRow
from drillyard.train.losses import kl_estimate, policy_loss, value_loss
from drillyard.train.networks import Networks
from drillyard.train.settings import TrainSettings


class Learner:
    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.networks = nets = Networks(settings)
        self.model = nets.policy
        self.parameters = [*nets.policy_parameters, *nets.head_parameters, *nets.critic_parameters]
        groups: list[dict[str, Any]] = [
            {"params": nets.policy_parameters},
            {"params": nets.head_parameters, "lr": settings.value_head_learning_rate},
            {"params": nets.critic_parameters, "lr": settings.critic_learning_rate},
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=settings.rate, betas=(0.9, 0.99), weight_decay=0, fused=True)
        self.abandon = threading.Event()
        """Another thread sets this to end an update early."""

    @torch.no_grad()
    def measure(self, rows: Sequence[LossRow]) -> list[LossRow]:
        """Fill in what the step is measured against, where its settings need that: old logprobs, values, reference."""
        settings, measured = self.settings, list(rows)
        moves = settings.algorithm == "ppo" or settings.epochs * settings.minibatches > 1
        for indices in self._micro_batches(rows) if moves or settings.kl_coef else ():
            samples = [rows[index].sample for index in indices]
            logprobs_T, values_T = self.networks.read(samples) if moves else (None, None)
            reference_T = self.networks.read_reference(samples) if settings.kl_coef else None
            columns = {"old_logprobs": logprobs_T, "old_values": values_T, "reference_logprobs": reference_T}
            for name, column_T in columns.items():
                if column_T is not None:
                    for index, own in zip(indices, column_T.split([len(s.positions) for s in samples]), strict=True):
                        measured[index] = dataclasses.replace(measured[index], **{name: own.tolist()})
        return measured

    def update(self, rows: Sequence[LossRow], rate: float | None = None) -> dict[str, float]:
        """Take `epochs` x `minibatches` optimiser steps on measured rows, and return the means of their metrics."""
        self.optimizer.param_groups[0]["lr"] = rate or self.settings.rate
        episodes = sorted({row.episode for row in rows})
        count = min(self.settings.minibatches, len(episodes))
        minibatch_of = {episode: place * count // len(episodes) for place, episode in enumerate(episodes)}
        history: defaultdict[str, list[float]] = defaultdict(list)
        for update in range(self.settings.epochs * count):
            metrics = self.backward([row for row in rows if minibatch_of[row.episode] == update % count], scale=count)
            if update:
                metrics.pop("logprob_gap", None)
            elif (gap := metrics.get("logprob_gap", 0)) > self.settings.max_logprob_gap:
                raise DrillyardError(
                    f"The sampler's and the trainer's logprobs differ by {gap:.3f} a token: they are not one policy. "
                    "Try --set precision=fp32, or raise max_logprob_gap if that is expected."
                )
            metrics["grad_norm"] = self._step()
            for name, value in metrics.items():
                history[name].append(value)
        self.model.version += bool(rows)
        return {"loss": 0.0, "grad_norm": 0.0} | {name: fmean(values) for name, values in history.items()}

    def backward(self, rows: Sequence[LossRow], scale: float = 1.0) -> dict[str, float]:
        """Add the loss's gradient to the parameters. Row weights span the whole step, so a minibatch has a `scale`."""
        settings = self.settings
        terms: defaultdict[str, float] = defaultdict(float)
        sampled = clipped = gap = 0.0
        for indices in self._micro_batches(rows):
            batch = [rows[index] for index in indices]
            lengths = [len(row.sample.positions) for row in batch]
            all_logprobs_T, all_values_T = self.networks.read([row.sample for row in batch])
            values = [None] * len(batch) if all_values_T is None else all_values_T.split(lengths)
            tensor = all_logprobs_T.new_tensor
            parts: defaultdict[str, list[torch.Tensor]] = defaultdict(list)
            for row, logprobs_T, values_T in zip(batch, all_logprobs_T.split(lengths), values, strict=True):
                weight = scale * row.weight
                if row.advantages is None:
                    parts["imitation_loss"].append(weight * -logprobs_T.sum())
                    continue
                old_logprobs_T = tensor(row.old_logprobs) if row.old_logprobs else logprobs_T.detach()
                ratio_T, advantages_T = (logprobs_T - old_logprobs_T).exp(), tensor(row.advantages)
                loss_T = policy_loss(ratio_T, advantages_T, settings.clip_low, settings.clip_high)
                parts["policy_loss"].append(weight * loss_T.sum())
                if settings.kl_coef:
                    parts["kl"].append(weight * kl_estimate(logprobs_T, tensor(row.reference_logprobs)).sum())
                if values_T is not None:
                    errors_T = value_loss(values_T, tensor(row.old_values), tensor(row.returns), settings.value_clip)
                    parts["value_loss"].append(weight * errors_T.sum())
                sampled += len(logprobs_T)
                clipped += (loss_T > -advantages_T * ratio_T).sum().item()
                gap += (old_logprobs_T - tensor(row.sample.logprobs)).abs().sum().item()
            sums = {name: torch.stack(part).sum() for name, part in parts.items()}
            loss = torch.stack([term * (settings.kl_coef if name == "kl" else 1) for name, term in sums.items()]).sum()
            loss.backward()
            for name, term in (*sums.items(), ("loss", loss)):
                terms[name] += term.item()
        return {**terms, "clip_share": clipped / sampled, "logprob_gap": gap / sampled} if sampled else dict(terms)

    def _step(self) -> float:
        """The critic is clipped apart from the policy, so that its errors do not shrink the policy's update."""
        nets, limit = self.networks, self.settings.max_grad_norm
        norm = torch.nn.utils.clip_grad_norm_(nets.policy_parameters, limit).item()
        if nets.head_parameters:
            torch.nn.utils.clip_grad_norm_([*nets.head_parameters, *nets.critic_parameters], limit)
        if not math.isfinite(norm):
            raise DrillyardError("The gradient is not finite. Lower learning_rate, or try --set precision=fp32.")
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm

    def _micro_batches(self, rows: Sequence[LossRow]) -> Iterator[list[int]]:
        self.model.prefixes.clear()  # the update needs that memory, and outdates what is in it
        sequences = [(row.sample.ids, row.sample.images) for row in rows]
        for indices in self.model.pack(sequences, self.settings.micro_batch_tokens):
            if self.abandon.is_set():
                raise DrillyardError("The update was interrupted.")
            yield indices
