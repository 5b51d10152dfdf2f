"""The networks of a run: the policy, in full or under LoRA, its critic and its reference. They read samples here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from drillyard.core.errors import DrillyardError
from drillyard.core.files import atomic_folder
from drillyard.policies.model import Model, Output
from drillyard.policies.sampling import log_probabilities
from drillyard.policies.tree import Tree
from drillyard.train.samples import Sample
from drillyard.train.settings import TrainSettings

_LOGITS_AT_ONCE = 2**25


class Networks:
    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.policy, self._lora = self._trainable()
        self.policy_parameters = _parameters(self.policy)
        self.head_parameters: list[torch.nn.Parameter] = []
        self.critic_parameters: list[torch.nn.Parameter] = []
        self._critic = self._reference = None
        if settings.algorithm == "ppo":
            width = self.policy.net.get_output_embeddings().in_features
            self._head = torch.nn.Linear(width, 1, device=self.policy.device)
            self.head_parameters = [torch.nn.init.zeros_(parameter) for parameter in self._head.parameters()]  # type: ignore[misc]
            if settings.critic == "separate":
                self._critic = self._trainable()[0]
                self.critic_parameters = _parameters(self._critic)
        if settings.kl_coef and (settings.reference_model or not self._lora):
            source = settings.model_copy(update={"model": settings.reference_model or settings.model})
            self._reference = Model(source, precision=settings.precision)
            if self._reference.chat.tokenizer.get_vocab() != self.policy.chat.tokenizer.get_vocab():
                raise DrillyardError(f"{source.model} has another vocabulary. Choose another reference_model.")

    def _trainable(self) -> tuple[Model, Any]:
        settings = self.settings
        model = Model(settings, precision=settings.precision, master_weights=not settings.lora_rank)
        lora = None
        if settings.lora_rank:
            if not find_spec("peft"):
                raise DrillyardError("LoRA needs peft. Run `pip install peft`.")
            import peft

            torch.manual_seed(settings.seed)
            config = peft.LoraConfig(
                r=settings.lora_rank, lora_alpha=2 * settings.lora_rank, target_modules="all-linear"
            )
            lora = peft.get_peft_model(model.net, config).eval()  # changes `net` in place, so sampling uses it too
            if Path(settings.model).exists():
                config.base_model_name_or_path = str(Path(settings.model).resolve())
        elif not settings.train_embeddings:
            model.net.get_input_embeddings().requires_grad_(False)
        if settings.gradient_checkpointing is not False and model.net.supports_gradient_checkpointing:
            model.net.activation_checkpointing_enable({"use_reentrant": False})
        return model, lora

    def read(self, samples: Sequence[Sample]) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The logprob and, under PPO, the value at every position of one micro-batch, sample after sample."""
        output, rows_T, targets_T = self._read(self.policy, samples)
        logprobs_T = self._logprobs(self.policy, output, rows_T, targets_T)
        if not self.head_parameters:
            return logprobs_T, None
        # The head alone reads the policy's features without changing them.
        hidden_ND = self._read(self._critic, samples)[0].hidden_ND if self._critic else output.hidden_ND.detach()
        features_ND = torch.nn.functional.normalize(hidden_ND.float(), dim=-1)  # so that one rate suits every model
        return logprobs_T, self._head(features_ND)[rows_T, 0]

    @torch.no_grad()
    def read_reference(self, samples: Sequence[Sample]) -> torch.Tensor:
        model = self._reference or self.policy
        with nullcontext() if self._reference else self._lora.disable_adapter():
            return self._logprobs(model, *self._read(model, samples))

    def _read(self, model: Model, samples: Sequence[Sample]) -> tuple[Output, torch.Tensor, torch.Tensor]:
        """The model's output, and for each position of each sample its row there and the token that followed."""
        tree, sources, targets = Tree(), [], []
        for sample in samples:
            nodes = tree.add(sample.ids[:-1])
            sources += [nodes[position - 1] for position in sample.positions]
            targets += [sample.ids[position] for position in sample.positions]
        wanted = {node: row for row, node in enumerate(sorted(set(sources)))}
        rows = [wanted[node] for node in sources]
        recompute = self.settings.gradient_checkpointing
        if recompute is None:
            recompute = model.device.type != "cpu" or len(tree) > 2 * self.settings.micro_batch_tokens
        with _recomputing(model, recompute):
            output = model.read(tree, list(wanted), samples[0].images, logits=not model.has_plain_head)
        return output, torch.tensor(rows, device=model.device), torch.tensor(targets, device=model.device)

    def _logprobs(self, model: Model, output: Output, rows_T: torch.Tensor, targets_T: torch.Tensor) -> torch.Tensor:
        """Logits are the largest tensor of a step, so they are made in pieces, and again for the backward pass."""

        def pick(logits_NV: torch.Tensor, rows_T: torch.Tensor, targets_T: torch.Tensor) -> torch.Tensor:
            return log_probabilities(logits_NV, self.settings.temperature)[rows_T, targets_T]

        def piece(hidden_ND: torch.Tensor, rows_T: torch.Tensor, targets_T: torch.Tensor) -> torch.Tensor:
            return pick(model.head(hidden_ND), rows_T, targets_T)

        if not model.has_plain_head:
            return pick(output.logits_NV, rows_T, targets_T)
        size = max(1, _LOGITS_AT_ONCE // output.logits_NV.shape[1])
        logprobs_T = torch.zeros_like(rows_T, dtype=torch.float32)
        pieces = output.hidden_ND.split(size)
        for index, hidden_ND in enumerate(pieces):
            own_T = rows_T // size == index
            given = hidden_ND, rows_T[own_T] % size, targets_T[own_T]
            is_last = index == len(pieces) - 1  # the backward pass begins with it
            logprobs_T[own_T] = piece(*given) if is_last else checkpoint(piece, *given, use_reentrant=False)
        return logprobs_T

    def save_step(self, folder: Path) -> None:
        """Write the policy as it is now. Under LoRA that is the adapter alone, which names its base model."""
        with atomic_folder(folder) as partial:
            if self._lora:
                self._lora.save_pretrained(partial, save_embedding_layers=False)
            else:
                self.policy.save(partial)

    def save(self, run: Path) -> None:
        """Write `model`, and `adapter` under LoRA. It merges the adapter, so training cannot go on afterwards."""
        if self._lora:
            self.save_step(run / "adapter")
            self._lora.merge_and_unload()
        with atomic_folder(run / "model") as folder:
            self.policy.save(folder)


def _parameters(model: Model) -> list[torch.nn.Parameter]:
    return [parameter for parameter in model.net.parameters() if parameter.requires_grad]


@contextmanager
def _recomputing(model: Model, wanted: bool) -> Iterator[None]:
    """Layers checkpoint only in training mode. It is set on them alone, so that the dropout inside them stays off."""
    layers = [module for module in model.net.modules() if getattr(module, "gradient_checkpointing", False)]
    for layer in layers:
        layer.training = wanted and torch.is_grad_enabled()
    try:
        yield
    finally:
        for layer in layers:
            layer.training = False
