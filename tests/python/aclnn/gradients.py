"""What the oracles of the backward APIs share."""

import torch

from aclnn.cases import T

# Gradients stay small when large magnitudes are tried, or they would magnify a slope's rounding.
DY = T(low=-2, high=2)
EXACT = {"in_float64": True}
ALIKE = {"in_float64": True, "skip": ("mixed", "broadcast")}


def small(*shape):
    return T(shape, low=-2, high=2)


def positive(*shape):
    return T(shape, low=0.5, high=2)


def autograd(function, dy, *inputs):
    """The gradients of the inputs, or of the only one."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    found = torch.autograd.grad(y, leaves, dy.expand_as(y).to(y.dtype), materialize_grads=True)
    return found if len(found) > 1 else found[0]


def fixed(*shape):
    """Distinct numbers that every float dtype holds, for an input that others are derived from."""
    count = torch.Size(shape).numel()
    assert count <= 256
    order = torch.randperm(count, generator=torch.Generator().manual_seed(count))
    return (order.view(shape) - count // 3).double() / 32


def cast(x):
    return lambda dtype: x.to(dtype)


def statistic(x):
    return lambda dtype: x.to(torch.promote_types(dtype, torch.float32))


def masked(gradients, mask):
    return tuple(x if is_wanted else None for x, is_wanted in zip(gradients, mask, strict=True))
