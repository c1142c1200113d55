"""The GRU's recurrence, as `torch.nn.GRU` defines it. States stay in float32, whatever the products' precision."""

from typing import Any

import torch
from torch import Tensor

from stablerisk.ray_training.models.precision import full_precision
from stablerisk.ray_training.models.recurrence.arithmetic import Product, tanh_into, through_sigmoid, through_tanh


def _slopes(gates: Tensor, candidates: Tensor, states: Tensor) -> Tensor:
    """[T, B, 4, H]: of each state in the candidate's recurrent term, the two gates, and the candidate's input term."""
    reset, update, recurrent = gates.chunk(3, dim=2)
    slopes = states.new_empty(*states.shape[:2], 4, *states.shape[2:])
    in_recurrent, in_reset, in_update, in_input = slopes.unbind(2)
    admitted = 1 - update
    through_tanh(admitted, candidates, grad_input=in_input)
    torch.sub(states, candidates, out=in_update).mul_(admitted)
    torch.mul(in_input, reset, out=in_recurrent)
    through_sigmoid(torch.mul(in_input, recurrent, out=admitted), reset, grad_input=in_reset)
    return slopes


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, kind: type[Product]) -> Tensor:
        units = len(weight)
        product = kind(weight)
        gates = bias.new_empty(inputs.shape)
        states = torch.empty_like(gates[:, :, :units])
        candidates = torch.empty_like(states)
        state = torch.zeros_like(states[0])
        parts = (*inputs.split(2 * units, dim=2), gates, gates[:, :, : 2 * units], *gates.chunk(3, dim=2))
        for to_gates, to_candidate, terms, both, reset, update, recurrent, candidate, out in zip(
            *parts, candidates, states, strict=True
        ):
            torch.add(bias, product.to_gates(state), out=terms)
            both.add_(to_gates).sigmoid_()
            tanh_into(torch.addcmul(to_candidate, reset, recurrent, out=candidate), candidate)
            state = torch.lerp(candidate, state, update, out=out)
        ctx.save_for_backward(weight, gates, candidates, states)
        ctx.kind = kind
        return states

    @staticmethod
    def backward(ctx: Any, from_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weight, gates, candidates, states = ctx.saved_tensors
        units = len(weight)
        # In the order of `_slopes`, the recurrent terms and the input terms are each one slice.
        product = ctx.kind(weight.roll(units, dims=1))
        slopes = _slopes(gates, candidates, states)
        found = slopes if weight.dtype == slopes.dtype else torch.empty_like(slopes, dtype=weight.dtype)
        of_recurrent = found[:, :, :3].flatten(2, 3)
        of_state = torch.zeros_like(states[0])
        for_each_gate = of_state[:, None]
        steps = zip(from_outputs, slopes, found, of_recurrent, gates.chunk(3, dim=2)[1], strict=True)
        for from_output, slope, out, recurrent, update in reversed(list(steps)):
            of_state += from_output
            out.copy_(slope.mul_(for_each_gate))
            torch.addcmul(product.to_state(recurrent), of_state, update, out=of_state)
        of_weight = product.to_weight(states[:-1], of_recurrent[1:])
        of_bias = slopes[:, :, :3].sum(dim=(0, 1)).flatten(0, 1)
        return found[:, :, 1:].flatten(2, 3), of_weight.roll(-units, dims=1), of_bias.roll(-units, dims=0), None


def gru_states(inputs: Tensor, weight: Tensor, bias: Tensor, kind: type[Product] = Product) -> Tensor:
    """[T, B, H], from the inputs' terms [T, B, 3H] of the reset gate, the update gate and the candidate.

    `weight` is [H, 3H], and is multiplied in the inputs' precision.
    """
    with full_precision(inputs):
        return _Gru.apply(inputs, weight.to(inputs.dtype), bias, kind)
