"""The grouped operators in numpy, written apart from the C: the oracle for their tests.

Weights are [E, K, N]. A group is an expert and the slice of rows that it takes.
"""

import numpy as np

from helpers.quant_reference import E8M0, mx_quant, row_quant, widen

F32 = np.float32


def groups_of(sizes, experts=None):
    ends = np.cumsum(sizes, dtype=np.int64)
    experts = range(len(sizes)) if experts is None else experts
    return [(e, slice(end - size, end)) for e, size, end in zip(experts, sizes, ends, strict=True)]


def exact(array):
    return widen(array).astype(np.float64)


def int4_scale(bits):
    """The float32 in the low half, without its lowest 13 bits."""
    return (bits.view(np.uint64) & np.uint64(0xFFFFE000)).astype(np.uint32).view(F32)


def mx_factors(scale, depth):
    """From scales [blocks, lines, 2] to a factor for each of [depth, lines]."""
    k = np.arange(depth)
    return exact(scale)[k // 64, :, k // 32 % 2]


def _mx_product(x, w, x_scale, scale):
    left = exact(x)
    if x_scale is not None:
        left = left * mx_factors(x_scale.swapaxes(0, 1), len(w)).T
    return (left @ (exact(w) * mx_factors(scale, len(w)))).astype(F32)


def _int4_product(x, w, scale, assist, offset):
    scale = np.atleast_2d(int4_scale(scale))
    total = (exact(x) - 8) @ (exact(w) * np.repeat(scale, len(w) // len(scale), axis=0)) + assist
    if offset is not None:
        total += exact(x).sum(axis=1, keepdims=True) * offset
    return total.astype(F32)


def _dequantised(x, w, x_scale, scale, bias, offset, channel_first):
    """One group's rows, with one expert's weight and what goes with it."""
    if scale is not None and scale.dtype == E8M0:
        c = _mx_product(x, w, x_scale, scale)
        return c if bias is None else c + bias.astype(F32)

    by_token = F32(1) if x_scale is None else x_scale[:, None]
    if scale is not None and scale.dtype.kind in "iu":
        return _int4_product(x, w, scale, bias, offset) * by_token

    acc = exact(x) @ exact(w)
    if bias is not None and bias.dtype == np.int32:
        acc, bias = (acc + bias).astype(np.int64).astype(np.int32), None
    if scale is not None:
        by_channel = scale.astype(F32).reshape(-1)
        first, second = (by_channel, by_token) if channel_first else (by_token, by_channel)
        acc = acc.astype(F32) * first * second
    return acc if bias is None else acc.astype(F32) + bias.astype(F32)


def products(groups, x, weight, x_scale, scale, bias, offset=None, channel_first=False):
    """Yields each group's rows, and their product with its bias."""

    def part(array, index):
        return None if array is None else array[index]

    for e, rows in groups:
        of_expert = (part(array, e) for array in (scale, bias, offset))
        yield rows, _dequantised(x[rows], weight[e], part(x_scale, rows), *of_expert, channel_first)


def grouped_matmul(
    groups, dtype, x, weight, bias=None, scale=None, offset=None, per_token_scale=None
):
    y = np.zeros((len(x), weight.shape[2]), dtype)
    if dtype == np.int32:
        scale = per_token_scale = None
    for rows, c in products(groups, x, weight, per_token_scale, scale, bias, offset, True):
        y[rows] = c if dtype == np.int32 else c.astype(F32)
    return [y]


def finalize_routing(
    groups,
    x,
    w,
    scale,
    row_index,
    output_bs,
    bias=None,
    pertoken_scale=None,
    logit=None,
    offset=None,
    shared_input=None,
    shared_input_weight=1.0,
    shared_input_offset=0,
):
    y = np.zeros((output_bs, w.shape[2]), F32)
    if shared_input is not None:
        shared = F32(shared_input_weight) * shared_input.astype(F32)
        y[shared_input_offset:][: len(shared)] = shared
    for rows, c in products(groups, x, w, pertoken_scale, scale, bias, offset):
        np.add.at(y, row_index[rows], c if logit is None else c * logit[rows, None])
    return [y]


def swiglu_quant(
    groups, dtype, rounded_to, x, x_scale, weight, weight_scale, weight_assist_matrix=None
):
    half = weight.shape[2] // 2
    s = np.zeros((len(x), half), F32)
    for rows, c in products(groups, x, weight, x_scale, weight_scale, weight_assist_matrix):
        a, u = exact(c[:, :half]), exact(c[:, half:])
        with np.errstate(over="ignore"):
            s[rows] = a / (1 + np.exp(-a)) * u
    if weight_scale.dtype == E8M0:
        return list(mx_quant(s, dtype))
    return list(row_quant(s.astype(rounded_to), dtype))


def inplace_add(groups, x1, x2, scale1, scale2, y):
    y = y.copy()
    for e, rows in groups:
        left, right = exact(x1[rows]), exact(x2[rows])
        if scale1.dtype == E8M0:
            first = rows.start // 64 + e
            left *= mx_factors(scale1[first:], len(left))
            right *= mx_factors(scale2[first:], len(right))
            y[e] += (left.T @ right).astype(F32)
        else:
            y[e] += (left.T @ right).astype(F32) * scale2[e] * scale1[e]
    return [y]
