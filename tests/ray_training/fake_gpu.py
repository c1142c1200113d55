"""A GPU that is not there. Its tensors have devices, shapes and dtypes but no values, so reading one is an error."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from graphlib import TopologicalSorter
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stablerisk.ray_training.fitting.group import Group

CUDA = torch.device("cuda", 0)
_NO_KERNEL = ("empty", "new_empty", "detach", "_unsafe_view", "device", "unsafe_split", "lift_fresh")


class HostGroup(Group):
    """A lone worker whose sums of host arrays make no tensor, which would be fake."""

    def sum(self, values):
        return np.array(values, np.float64)[()]


class Launches(TorchDispatchMode):
    """Counts the operations that compute on the GPU, the dtypes of their results, and the copies from the host."""

    def __init__(self):
        super().__init__()
        self.names = Counter()
        self.dtypes = set()
        self.product_dtypes = set()
        self.copies_from_host = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        name = function.overloadpacket.__name__
        if function.is_view or name.startswith(_NO_KERNEL):
            return result
        read, written = ([each for each in tree_leaves(part) if torch.is_tensor(each)] for part in (arguments, result))
        if any(each.is_cuda for each in read + written):
            assert all(each.is_cuda for each in written), f"{name} makes the host wait"
            self.copies_from_host += any(not each.is_cuda and each.dim() for each in read)
            self.names[name] += 1
            self.dtypes |= {each.dtype for each in written}
            if name in ("mm", "addmm"):
                self.product_dtypes.add(result.dtype)
        return result


def _backward(loss):
    """Autograd's engine asks the driver for its streams, so its nodes are called from here."""
    order = TopologicalSorter()
    nodes = [loss.grad_fn]
    for node in nodes:
        order.add(node)
        for earlier, _ in node.next_functions:
            if earlier is not None:
                order.add(earlier, node)
                nodes += [earlier] * (earlier not in nodes)
    gradients = {(loss.grad_fn, 0): torch.ones_like(loss)}
    with torch.no_grad():
        for node in order.static_order():
            given = [gradients.get((node, place)) for place in range(len(node._input_metadata))]
            if hasattr(node, "variable"):
                node.variable.grad = given[0]
                continue
            found = node.apply(*given) if hasattr(node, "apply") else node(*given)
            found = found if isinstance(found, tuple) else (found,)
            for edge, gradient in zip(node.next_functions, found, strict=False):
                if edge[0] is not None and gradient is not None:
                    wanted = edge[0]._input_metadata[edge[1]]
                    gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                    gradients[edge] = gradients[edge] + gradient if edge in gradients else gradient


def _moved(module, device):
    """`Module.to`, which cannot swap a real parameter for a fake one."""
    for each in module.modules():
        for name, parameter in list(each.named_parameters(recurse=False)):
            each._parameters[name] = nn.Parameter(parameter.detach().to(device))
        for name, buffer in list(each.named_buffers(recurse=False)):
            each._buffers[name] = buffer.to(device)
    return module


def _copied(tensor, memo):
    """A fake tensor's own deep copy reads memory that it does not have."""
    copy = tensor.detach().clone()
    return memo.setdefault(id(tensor), nn.Parameter(copy) if tensor.requires_grad else copy)


def _cudnn(layer, sequence):
    """Stands in for its recurrent layers, which are one call each. Under autocast they would run in float16."""
    assert sequence.dtype == torch.float32 and not torch.is_autocast_enabled("cuda")
    return sequence @ layer.weight_ih_l0[: layer.hidden_size].T, None


@contextmanager
def fake_gpu():
    stand_ins = {
        "torch.Tensor.backward": _backward,
        "torch.Tensor.pin_memory": lambda tensor: tensor,
        "torch._subclasses.fake_tensor.FakeTensor.__deepcopy__": _copied,
        "torch.nn.Module.to": _moved,
        "torch.nn.GRU.forward": _cudnn,
        "torch.nn.LSTM.forward": _cudnn,
        "torch.cuda.is_bf16_supported": lambda **_: True,
        "torch.cuda.amp.common.amp_definitely_not_available": lambda: False,
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        yield
