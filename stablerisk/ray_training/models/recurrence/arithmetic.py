"""The products of a state with its recurrent weights, and a tanh that is fast on every processor."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

# A gradient times the slope of the function, given the function's value.
through_sigmoid = torch.ops.aten.sigmoid_backward
through_tanh = torch.ops.aten.tanh_backward


def tanh_into(values: Tensor, out: Tensor) -> Tensor:
    """On an AMD processor PyTorch's tanh takes ten times as long as NumPy's."""
    if values.device.type != "cpu":
        return torch.tanh(values, out=out)
    np.tanh(values.numpy(), out=out.numpy())
    return out


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        result = tanh_into(values.detach(), torch.empty_like(values))
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return through_tanh(gradient, *ctx.saved_tensors)


def tanh(values: Tensor) -> Tensor:
    return _Tanh.apply(values.float())


class Product:
    """Of states [patients, units] with one matrix [units, gates], in the matrix's precision."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def to_gates(self, state: Tensor) -> Tensor:
        return state.to(self.weight.dtype) @ self.weight

    def to_state(self, gradient: Tensor) -> Tensor:
        return gradient @ self.weight.T

    def to_weight(self, states: Tensor, gradients: Tensor) -> Tensor:
        return states.flatten(0, 1).to(gradients.dtype).T @ gradients.flatten(0, 1)


class ChannelProduct(Product):
    """Of states [1, units, channels] with a matrix for each channel, [units, gates, channels]."""

    def to_gates(self, state: Tensor) -> Tensor:
        return (state.transpose(0, 1) * self.weight).sum(dim=0, keepdim=True)

    def to_state(self, gradient: Tensor) -> Tensor:
        return (gradient * self.weight).sum(dim=1)[None]

    def to_weight(self, states: Tensor, gradients: Tensor) -> Tensor:
        return torch.cat([(unit * gradients).sum(dim=0) for unit in states.split(1, dim=2)])
