"""The rotary APIs."""

import torch

from aclnn.cases import FLOATS, Each, T, case

OPTIONS = {"dtypes": FLOATS[:3], "skip": ("mixed", "large"), "in_float64": True}
X, TABLE = T((2, "n", 4, 16)), T((1, "n", 1, 16))


def rotary(x, cos, sin, mode=3):
    if mode == 3:
        x = torch.cat([x[..., ::2], x[..., 1::2]], -1)
    if mode == 1:
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    else:
        parts = x.chunk(4 if mode == 2 else 2, -1)
        turned = torch.cat([parts[i ^ 1] * (1 if i % 2 else -1) for i in range(len(parts))], -1)
    return x * cos + turned * sin


def rotary_gradients(dy, cos, sin, x, mode):
    leaves = [t.clone().requires_grad_() for t in (dy if x is None else x, cos, sin)]
    gradients = torch.autograd.grad(rotary(*leaves, mode), leaves, dy)
    return (gradients[0], None, None) if x is None else gradients


def rotate_both(query, key, cos, sin, style="half"):
    mode = ["half", "interleave", "quarter"].index(style)
    return rotary(query, cos, sin, mode), rotary(key, cos, sin, mode)


MODES = Each(0, 1, 2, 3)
case(
    "RotaryPositionEmbedding InterleaveRope",
    rotary,
    x=X,
    cos=TABLE,
    sin=TABLE,
    mode=MODES,
    **OPTIONS,
)
case(
    "RotaryPositionEmbeddingGrad",
    rotary_gradients,
    dy=X,
    cos=TABLE,
    sin=TABLE,
    x=Each(X, X, X, X, None),
    mode=MODES,
    **OPTIONS,
)
case("RotaryPositionEmbeddingGrad", rotary_gradients, dy=X, cos=X, sin=X, x=X, mode=0, **OPTIONS)
case(
    "ApplyRotaryPosEmb ApplyRotaryPosEmbV2",
    rotate_both,
    query=X,
    key=T((2, "n", 2, 16)),
    cos=TABLE,
    sin=TABLE,
    layout=1,
    style=Each("half", "interleave", "quarter"),
    **OPTIONS,
)


def rotate_by_position(positions, query, key, cache, sections, head_size, is_neox):
    angles = torch.complex(*cache[positions].chunk(2, -1))
    if positions.dim() == 2:
        angles = torch.cat([part[i] for i, part in enumerate(angles.split(sections, -1))], -1)

    def rotate(x):
        head, rest = x.unflatten(1, (-1, head_size)).tensor_split([cache.shape[1]], -1)
        pairs = head.chunk(2, -1) if is_neox else (head[..., ::2], head[..., 1::2])
        z = torch.view_as_real(torch.complex(*pairs) * angles[:, None])
        return torch.cat([(z.mT if is_neox else z).flatten(2), rest], -1).flatten(1)

    return rotate(query), rotate(key)


case(
    "RopeWithSinCosCache",
    rotate_by_position,
    positions=Each(T(("n",), torch.int64, 0, 9), T((3, "n"), torch.int32, 0, 9)),
    query=T(("n", 48)),
    key=T(("n", 16)),
    cache=T((9, 12)),
    sections=Each(None, [1, 3, 2]),
    head_size=16,
    is_neox=Each(True, True, False, False),
    **OPTIONS,
)
