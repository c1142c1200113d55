"""A group lasso on the code vectors. Adam gives every code the same pace, so without one, rare codes fit noise."""

from torch import Tensor
from torch.linalg import vector_norm

# A vector of exactly 0 could get no gradient through a ReLU, or from a signal that lies in the order of codes alone.
_LEAST_SIZE = 0.005


def shrink_codes(vectors: Tensor, squared_gradients: Tensor, rate: float, sparsity: float, pass_steps: int) -> None:
    """Take back the step that Adam gives a code whose gradient, over a pass, is `sparsity` standard errors from 0.

    A rare code's own variance may be small by luck, so the average code's is added to it.
    """
    variance = squared_gradients.mean(dim=1, keepdim=True) + 1e-30
    squared_z = sparsity**2 * (1 + variance.mean() / variance)
    step = rate * (1 + pass_steps / squared_z).rsqrt()
    size = (vector_norm(vectors, dim=1, keepdim=True) / vectors.shape[1] ** 0.5).clamp(min=_LEAST_SIZE)
    vectors *= (size - step).clamp(min=_LEAST_SIZE) / size
