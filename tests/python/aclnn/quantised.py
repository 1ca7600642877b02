"""What the oracles of the quantising APIs share: codes, packing, and tensors that PyTorch lacks."""

from ctypes import c_int64, c_void_p
from itertools import pairwise

import torch
from torch.nn import functional as F

from aclnn.cases import T, case
from aclnn.library import CODES, array_of

HALVES = (torch.float16, torch.bfloat16)
E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
LARGEST = {torch.int8: 127, "int4": 7, E4M3: 448, E5M2: 57344, "e2m1": 6, "e1m2": 1.75}
GRIDS = {"e2m1": torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), "e1m2": torch.arange(8) / 4}
ND, NZ = 2, 29


def fixed(names, oracle, /, dtypes=HALVES, skip=(), **arguments):
    """A case whose tensors have shapes and dtypes that depend on each other."""
    case(names, oracle, dtypes=dtypes, skip=("broadcast", "mixed", *skip), **arguments)


def positive(*shape, dtype=torch.float32, about=1):
    return T(shape, dtype, about / 2, about * 2)


def int8s(*shape):
    return T(shape, torch.int8, -128, 128)


def int4s(*shape):
    """Eight in each int32."""
    return T((*shape[:-1], shape[-1] // 8), torch.int32, -(2**31), 2**31)


def powers(*shape):
    return lambda _: torch.randint(124, 130, shape, dtype=torch.uint8).view(E8M0)


def packed_scales(*shape):
    return lambda _: pack_scale(torch.rand(shape) / 64 + 0.01)


def ints(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype)


def spans(ends):
    return list(pairwise([0, *(int(end) for end in ends)]))


def per_row(terms, ends):
    """Each group's row of terms, once for each of its rows."""
    sizes = torch.tensor([stop - start for start, stop in spans(ends)])
    return terms.float().reshape(len(sizes), -1).repeat_interleave(sizes, 0)


def pack_scale(scale, offset=None):
    bits = scale.view(torch.int32).long() & 0xFFFFE000 | 1 << 46
    return bits if offset is None else bits | (offset.round().clamp(-256, 255).long() & 511) << 37


def real_scale(scale):
    if scale.dtype != torch.int64:
        return scale.float()
    return (scale & 0xFFFFE000).int().view(torch.float32)


def pack_nibbles(values):
    nibbles = (values.long() & 15).to(torch.uint8)
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).contiguous()


def nibbles_of(packed):
    data = packed.contiguous().view(torch.uint8).long()
    return torch.stack([data & 15, data >> 4], -1).flatten(-2)


def decode(x):
    """int32 stands for int4, and uint8 for float4_e2m1."""
    if x.dtype == torch.int32:
        return ((nibbles_of(x) ^ 8) - 8).float()
    if x.dtype == torch.uint8:
        return torch.cat([GRIDS["e2m1"], -GRIDS["e2m1"]])[nibbles_of(x)]
    return x.float()


def encode_fp4(x, kind, mode):
    """Of two nearest codes, the even one comes first."""
    order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7] if mode == "rint" else [7, 6, 5, 4, 3, 2, 1, 0])
    codes = order[(x.abs()[..., None] - GRIDS[kind][order]).abs().argmin(-1)]
    if mode == "floor":
        below = torch.bucketize(x.abs(), GRIDS[kind], right=True) - 1
        codes = torch.where(x < 0, torch.bucketize(x.abs(), GRIDS[kind]).clamp(max=7), below)
    return pack_nibbles(codes + 8 * x.signbit())


def encode(x, kind=torch.int8, mode="rint"):
    if kind in GRIDS:
        return encode_fp4(x.contiguous(), kind, mode)
    if kind == "int4":
        return pack_nibbles(x.round().clamp(-8, 7)).view(torch.int32)
    if kind.is_floating_point:
        return x.clamp(-LARGEST[kind], LARGEST[kind]).to(kind)
    return x.double().round().clamp(torch.iinfo(kind).min, torch.iinfo(kind).max).to(kind)


def by_rows(x, kind=torch.int8):
    scale = x.abs().amax(-1) / LARGEST[kind]
    return encode((x / scale[..., None]).nan_to_num(), kind), scale


def swiglu(x, is_left=True):
    left, right = x.float().chunk(2, -1)
    return F.silu(left) * right if is_left else F.silu(right) * left


def situ(x, beta, linear_beta):
    gate, up = x.float().chunk(2, -1)
    return beta * (gate / beta).tanh() * gate.sigmoid() * (linear_beta * (up / linear_beta).tanh())


# ---- MX ----


def exponents(peak, kind, largest=None):
    """By OCP's rule, or rounded up so that the peak is at most `largest`."""
    if largest:
        return (peak / largest).double().log2().ceil().clamp(-127, 128).float()
    emax = {E4M3: 8, E5M2: 15, "e2m1": 2, "e1m2": 0}[kind]
    return (peak.double().log2().floor() - emax).clamp(-127, 128).float()


def paired(found, axis):
    """Exponents along the last axis, as the scales of blocks along `axis`."""
    codes = F.pad(found + 127, (0, found.shape[-1] % 2)).to(torch.uint8)
    return codes.unflatten(-1, (codes.shape[-1] // 2, 2)).movedim(-2, axis).view(E8M0)


def mx(x, kind=E4M3, axis=-1, size=32, largest=None, mode="rint", least=0):
    axis %= x.ndim
    blocks = x.float().movedim(axis, -1).split(size, -1)
    found = [exponents(b.abs().amax(-1, True).clamp(min=least), kind, largest) for b in blocks]
    y = torch.cat([(b / 2**e).nan_to_num() for b, e in zip(blocks, found, strict=True)], -1)
    return encode(y.movedim(-1, axis), kind, mode), paired(torch.cat(found, -1), axis)


def grouped_mx(x, ends, largest=None):
    scale = torch.zeros(len(x) // 64 + len(ends), x.shape[1], 2, dtype=torch.uint8)
    parts = []
    for group, (start, stop) in enumerate(spans(ends)):
        if stop > start:
            y, own = mx(x[start:stop], axis=0, largest=largest)
            scale[start // 64 + group :][: len(own)] = own.view(torch.uint8)
            parts.append(y)
    return torch.cat(parts), scale.view(E8M0)


def from_mx(x, scale, axis=-1):
    x = decode(x)
    axis %= x.ndim
    spread = scale.float().movedim(axis, -2).flatten(-2).repeat_interleave(32, -1)
    return x * spread[..., : x.shape[axis]].movedim(-1, axis)


# ---- For `formats` ----


def describe(device, data, shape, code, layout, storage, is_member, strides=None):
    dims, stored = array_of(c_int64, shape), array_of(c_int64, storage)
    rest = c_int64(0), layout, *stored, c_void_p(data.data_ptr())
    return device.create("Tensor", *dims, code, strides, *rest, is_member=is_member)


def as_nibbles(code):
    """Contiguous bytes, as twice as many elements of the dtype with this code."""

    def create(device, view, is_member):
        shape = (*view.shape[:-1], 2 * view.shape[-1])
        return describe(device, view, shape, code, ND, shape, is_member)

    return create


def as_nz(device, view, is_member, code=None, is_turned=False):
    """A tiled copy of an input. With a code, each of its bytes is two elements."""
    width, per_element = 32 // view.itemsize, 2 if code else 1
    data = view.contiguous().view(torch.uint8)
    data = F.pad(data, (0, -data.shape[-1] % 32, 0, -data.shape[-2] % 16))
    tiles = device.copy(data.unflatten(-1, (-1, 32)).unflatten(-3, (-1, 16)).movedim(-2, -4))
    shape = (*view.shape[:-1], per_element * view.shape[-1])
    storage = (*tiles.shape[:-1], per_element * width)
    seen = torch.empty(shape).mT if is_turned else torch.empty(shape)
    strides, code = array_of(c_int64, seen.stride())[0], code or CODES[view.dtype]
    return describe(device, tiles, seen.shape, code, NZ, storage, is_member, strides)


def as_turned_nz(device, view, is_member):
    """The view is the transpose of the matrix that was tiled."""
    return as_nz(device, view.mT, is_member, is_turned=True)


AS_E2M1, AS_E1M2 = as_nibbles(40), as_nibbles(41)
