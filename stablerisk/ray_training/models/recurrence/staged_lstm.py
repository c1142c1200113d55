"""StageNet's recurrence: an LSTM whose units lie in ordered levels, under a master forget and a master input gate."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from stablerisk.ray_training.models.precision import full_precision
from stablerisk.ray_training.models.recurrence.arithmetic import Product, tanh_into, through_sigmoid, through_tanh

LEVELS = 4


class _Trace(NamedTuple):
    """What the visits leave for the gradient. After [T, B], units are [LEVELS, H / LEVELS]."""

    shares: Tensor  # [2, LEVELS]: the softmaxes that the master gates add up
    masters: Tensor  # [2, LEVELS, 1]: forget and input
    gates: Tensor  # [4, units]: forget, input, output and the candidate
    mixed: Tensor  # [2, units]: how much of the cell is kept, and of the candidate added
    cells: Tensor  # [units], with the empty cell before the first visit
    squashed: Tensor  # [units]: the cell's tanh
    states: Tensor  # [H]


def _running_sums(like: Tensor) -> Tensor:
    """The matrix that adds up the forget shares from the first level, and the input shares from the last."""
    rising = like.new_ones(LEVELS, LEVELS).triu()
    return torch.block_diag(rising, rising.T)


def _gate_terms(terms: Tensor) -> tuple[Tensor, Tensor]:
    masters, gates = terms.tensor_split([2 * LEVELS], dim=2)
    return masters.unflatten(2, (2, LEVELS)), gates.unflatten(2, (4, LEVELS, -1))


def _run(inputs: Tensor, product: Product) -> _Trace:
    terms = inputs.to(torch.promote_types(inputs.dtype, torch.float32), copy=True)
    master_terms, gates = _gate_terms(terms)
    shares = torch.empty_like(master_terms)
    masters = torch.empty_like(master_terms)[..., None]
    mixed = torch.empty_like(gates[:, :, :2])
    squashed = torch.empty_like(gates[:, :, 0])
    states = torch.empty_like(squashed)
    cells = squashed.new_zeros(len(terms) + 1, *squashed.shape[1:])
    sums = _running_sums(terms)
    for visit, (term, gate, share, master, mix) in enumerate(zip(terms, gates, shares, masters, mixed, strict=True)):
        if visit:
            term += product.to_gates(states[visit - 1].flatten(1))
        torch.softmax(master_terms[visit], 2, out=share)
        torch.mm(share.flatten(1), sums, out=master.flatten(1))
        overlap = torch.mul(*master.chunk(2, dim=1))
        _, _, output, candidate = gate.unbind(1)
        gate[:, :3].sigmoid_()
        tanh_into(candidate, candidate)
        keep, add = torch.addcmul(master - overlap, overlap, gate[:, :2], out=mix).unbind(1)
        cell = torch.mul(keep, cells[visit], out=cells[visit + 1]).addcmul_(add, candidate)
        torch.mul(output, tanh_into(cell, squashed[visit]), out=states[visit])
    return _Trace(shares, masters, gates, mixed, cells, squashed, states.flatten(2))


def _slopes(trace: _Trace) -> tuple[Tensor, Tensor]:
    """Of the cell in each gate's term (of the state, for the output gate), and of the cell in the two master gates."""
    forget, admit, output, candidate = trace.gates.unbind(2)
    master_forget, master_input = trace.masters.unbind(2)
    overlap = master_forget * master_input
    before = trace.cells[:-1]
    in_gates = torch.empty_like(trace.gates)
    through_sigmoid(before * overlap, forget, grad_input=in_gates[:, :, 0])
    through_sigmoid(candidate * overlap, admit, grad_input=in_gates[:, :, 1])
    through_sigmoid(trace.squashed, output, grad_input=in_gates[:, :, 2])
    through_tanh(trace.mixed[:, :, 1], candidate, grad_input=in_gates[:, :, 3])
    in_overlap = (forget - 1).mul_(before).addcmul_(admit, candidate).sub_(candidate)
    in_masters = torch.empty_like(trace.mixed)
    torch.addcmul(before, master_input, in_overlap, out=in_masters[:, :, 0])
    torch.addcmul(candidate, master_forget, in_overlap, out=in_masters[:, :, 1])
    return in_gates, in_masters


class _StagedLstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        trace = _run(inputs.detach(), Product(weight))
        ctx.save_for_backward(weight, *trace)
        return trace.states, trace.masters

    @staticmethod
    def backward(ctx: Any, from_states: Tensor, from_masters: Tensor) -> tuple[Tensor, Tensor]:
        weight, *saved = ctx.saved_tensors
        trace = _Trace(*saved)
        product = Product(weight)
        in_gates, in_masters = _slopes(trace)
        in_cells = through_tanh(trace.gates[:, :, 2], trace.squashed)
        sums = _running_sums(in_cells).T
        from_shares = from_masters.flatten(2) @ sums
        found = weight.new_empty(*from_states.shape[:2], weight.shape[1])
        of_masters, of_gates = _gate_terms(found)
        of_cell = torch.zeros_like(in_cells[0])
        for visit in reversed(range(len(found))):
            of_state = from_states[visit]
            if visit + 1 < len(found):
                of_state = of_state + product.to_state(found[visit + 1])
                of_cell *= trace.mixed[visit + 1, :, 0]
            of_state = of_state.reshape_as(of_cell)
            of_cell.addcmul_(of_state, in_cells[visit])
            torch.mul(in_gates[visit], torch.stack([of_cell, of_cell, of_state, of_cell], dim=1), out=of_gates[visit])
            by_level = (in_masters[visit] * of_cell[:, None]).sum(dim=3).flatten(1)
            shares = trace.shares[visit]
            weighted = torch.addmm(from_shares[visit], by_level, sums).view_as(shares).mul_(shares)
            torch.addcmul(weighted, shares, weighted.sum(dim=2, keepdim=True), value=-1, out=of_masters[visit])
        return found, product.to_weight(trace.states[:-1], found[1:])


def staged_states(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The states [T, B, H] and master forget gates [T, B, LEVELS], from the inputs' terms [T, B, 2 LEVELS + 4H].

    `weight` is [H, 2 LEVELS + 4H], and is multiplied in the inputs' precision.
    """
    with full_precision(inputs):
        states, masters = _StagedLstm.apply(inputs, weight.to(inputs.dtype))
    return states, masters[:, :, 0, :, 0]
