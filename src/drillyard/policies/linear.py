"""Linear layers at full speed on AMD processors with AVX-512.

torch multiplies fp32 matrices with MKL, which leaves those instructions unused there. oneDNN, which torch also ships,
uses them and is twice as fast at the same precision.
"""

from typing import Any

import torch


def _onednn_is_faster() -> bool:
    suits = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
    return suits and "AMD" in torch.cpu.get_capabilities()["cpu_name"]


def speed_up(net: torch.nn.Module) -> None:
    """Switches a network in fp32 on the CPU to oneDNN, if that is faster. Its weights stay as they are."""
    for module in net.modules() if _onednn_is_faster() else ():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear


def _times(left_MK: torch.Tensor, right_NK: torch.Tensor) -> torch.Tensor:
    product_MN: torch.Tensor = torch.ops.mkldnn._linear_pointwise(left_MK, right_NK, None, "none", [], "")
    return product_MN


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs_TI: torch.Tensor, weight_OI: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs_TI, weight_OI)
        return _times(inputs_TI, weight_OI)

    @staticmethod
    def backward(context: Any, grad_TO: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        (inputs_TI, weight_OI), (for_inputs, for_weight) = context.saved_tensors, context.needs_input_grad
        return (
            _times(grad_TO, weight_OI.T) if for_inputs else None,
            _times(grad_TO.T, inputs_TI.T) if for_weight else None,
        )


class Linear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        product = _Product.apply if torch.is_grad_enabled() else _times
        output: torch.Tensor = product(input.reshape(-1, self.in_features), self.weight)
        output = output.view(*input.shape[:-1], self.out_features)
        return output if self.bias is None else output + self.bias
