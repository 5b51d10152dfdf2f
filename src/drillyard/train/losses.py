"""The terms of the loss, token by token."""

from torch import Tensor, maximum


def policy_loss(ratio_T: Tensor, advantages_T: Tensor, low: float, high: float) -> Tensor:
    """PPO's clipped surrogate. The ratio earns nothing below 1 - low or above 1 + high."""
    return maximum(-advantages_T * ratio_T, -advantages_T * ratio_T.clamp(1 - low, 1 + high))


def value_loss(values_T: Tensor, old_values_T: Tensor, returns_T: Tensor, clip: float) -> Tensor:
    """Squared error, which earns nothing for moving a value further than `clip` from where the step began."""
    clipped_T = old_values_T + (values_T - old_values_T).clamp(-clip, clip)
    return 0.5 * maximum((values_T - returns_T) ** 2, (clipped_T - returns_T) ** 2)


def kl_estimate(logprobs_T: Tensor, reference_logprobs_T: Tensor) -> Tensor:
    """r - 1 - log r, for r = reference / policy: never negative, and KL(policy || reference) on average."""
    log_ratio_T = (reference_logprobs_T - logprobs_T).clamp(max=20)
    return log_ratio_T.exp() - 1 - log_ratio_T
