"""Where matrix products may run in bfloat16. Parameters, states, losses and served risks are always in float32."""

import torch
from torch import Tensor

# On a CPU, narrower products gain less than their casts cost.
_NARROWEST_ON_CPU = 64


def gains_from_bfloat16(device: torch.device, hidden: int) -> bool:
    """Only where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return hidden >= _NARROWEST_ON_CPU and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def in_bfloat16(like: Tensor, enabled: bool) -> torch.autocast:
    return torch.autocast(like.device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def full_precision(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)


def product_type(like: Tensor) -> torch.dtype:
    device = like.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32


def attention_precision(like: Tensor) -> torch.autocast:
    """On a CPU, the gradient of PyTorch's attention takes several times as long in bfloat16."""
    return in_bfloat16(like, like.device.type != "cpu" and torch.is_autocast_enabled(like.device.type))
