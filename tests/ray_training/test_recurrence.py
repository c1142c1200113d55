"""The hand-written recurrences against PyTorch's GRU, StageNet's equations and numerical gradients."""

import pytest
import torch

from stablerisk.ray_training.models.backbones.layers import make_gru, states_of
from stablerisk.ray_training.models.precision import in_bfloat16
from stablerisk.ray_training.models.recurrence.arithmetic import ChannelProduct
from stablerisk.ray_training.models.recurrence.gru import gru_states
from stablerisk.ray_training.models.recurrence.staged_lstm import LEVELS, staged_states


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()


@pytest.mark.parametrize(("visits", "bfloat16", "error"), [(1, False, 1e-5), (30, False, 1e-5), (200, True, 0.02)])
def test_the_gru_is_pytorch_s(visits, bfloat16, error):
    torch.manual_seed(0)
    gru = make_gru(6, 8, layers=2)
    sequence = torch.randn(3, visits, 6, requires_grad=True)
    with in_bfloat16(sequence, bfloat16):
        ours = states_of(gru, sequence)
    pull = torch.randn_like(ours)
    found, expected = (
        (states, *torch.autograd.grad(states, [sequence, *gru.parameters()], pull))
        for states in (ours, gru(sequence)[0])
    )
    assert all((one - other).norm() <= error * other.norm() for one, other in zip(found, expected, strict=True))


def test_each_channel_is_a_gru_of_its_own():
    inputs, weight, bias = given = random(4, 1, 6, 3), random(2, 6, 3), random(6, 3)
    together = gru_states(*given, ChannelProduct)
    for channel in range(3):
        alone = gru_states(inputs[..., channel], weight[..., channel], bias[..., channel])
        torch.testing.assert_close(together[..., channel], alone)
    assert torch.autograd.gradcheck(lambda *each: gru_states(*each, ChannelProduct), given, fast_mode=True)


def stagenet_by_the_equations(inputs, weight):
    state = cell = inputs.new_zeros(inputs.shape[1], len(weight))
    for visit in inputs:
        rising, falling, *gates = (visit + state @ weight).split([LEVELS] * 2 + [len(weight)] * 4, dim=1)
        masters = (rising.softmax(1).cumsum(1), falling.softmax(1).flip(1).cumsum(1).flip(1))
        kept, added = (each.repeat_interleave(len(weight) // LEVELS, dim=1) for each in masters)
        forget, admit, output = (each.sigmoid() for each in gates[:3])
        new = gates[3].tanh()
        both = kept * added
        cell = both * (forget * cell + admit * new) + (kept - both) * cell + (added - both) * new
        state = output * cell.tanh()
        yield state, masters[0]


@pytest.mark.parametrize("visits", [1, 5])
def test_stagenet_s_recurrence_follows_its_equations(visits):
    given = random(visits, 3, 2 * LEVELS + 32), random(8, 2 * LEVELS + 32)
    expected = tuple(map(torch.stack, zip(*stagenet_by_the_equations(*given), strict=True)))
    found = staged_states(*given)
    pulls = [random(*each.shape) for each in found]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, given, pulls) for each in (found, expected)))
