"""The rotary APIs, and those that also write a KV cache."""

import torch
from torch.nn import functional as F  # noqa: N812

from aclnn.cases import FLOATS, Each, T, case
from aclnn.oracles.attention import floats, scenario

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
case("RotaryPositionEmbedding InterleaveRope", rotary, x=X, cos=TABLE, sin=TABLE, mode=MODES, **OPTIONS)
case("RotaryPositionEmbeddingGrad", rotary_gradients, dy=X, cos=TABLE, sin=TABLE, x=Each(X, X, X, X, None),
     mode=MODES, **OPTIONS)  # fmt: skip
case("RotaryPositionEmbeddingGrad", rotary_gradients, dy=X, cos=X, sin=X, x=X, mode=0, **OPTIONS)
case("ApplyRotaryPosEmb ApplyRotaryPosEmbV2", rotate_both, query=X, key=T((2, "n", 2, 16)), cos=TABLE,
     sin=TABLE, layout=1, style=Each("half", "interleave", "quarter"), **OPTIONS)  # fmt: skip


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


def to_int8(x):
    return x.round().clamp(-128, 127).to(torch.int8)


def split_and_cache(x, cos, sin, k_cache, v_cache, indices, sizes, cache_mode, **given):
    x = x.double()
    if given["weight_scale"] is not None:
        x = (x + given["bias"]) * given["weight_scale"] * given["token_scale"].view(2, 3, 1)
    q, k, v = (part.unflatten(-1, (-1, 8)) for part in x.split(sizes, -1))
    q, k = rotate_both(q, k, cos, sin)
    for cache, new, name in ((k_cache, k, "k"), (v_cache, v, "v")):
        codes = new.flatten(2) / given[f"scale{name.upper()}"] + given[f"{name}_offset"]
        codes = to_int8(codes).view(new.shape)
        if cache_mode == "page":
            cache.view(-1, 2, 8)[indices] = codes.flatten(0, 1)
        for b, start in enumerate(indices if cache_mode == "contiguous" else ()):
            cache[b, start : start + 3] = codes[b]
    return k_cache, v_cache, *(y.to(cos.dtype) for y in (q, k, v))


for form in (
    {"x": T((2, 3, 64)), "cache_mode": "page", "indices": torch.tensor([9, 0, 14, 3, 4, 7]).int()},
    {"x": T((2, 3, 64), torch.int32), "cache_mode": "contiguous", "indices": torch.tensor([2, 0]).int(),
     "weight_scale": floats(64), "token_scale": floats(6), "bias": T((64,), torch.int32)},
):  # fmt: skip
    scenario(
        "DequantRopeQuantKvcache",
        split_and_cache,
        **form,
        **dict.fromkeys(["cos", "sin"], T((2, 3, 1, 8))),
        **dict.fromkeys(["k_cache", "v_cache"], T((3, 5, 2, 8), torch.int8)),
        **dict.fromkeys(["scaleK", "scaleV", "k_offset", "v_offset"], floats(16)),
        sizes=[32, 16, 16],
        wants_kv=True,
        skip=("large",),
    )


def quantise_rows(x):
    scale = x.abs().amax(-1, True) / 127
    return (x / scale).round(), scale


def latent_prolog(x, cos, sin, slots, kv_cache, kr_cache, cache_mode, **given):
    a = {name: t.double() if isinstance(t, torch.Tensor) else t for name, t in given.items()}

    def project(tokens, scale, weight, weight_scale):
        product = tokens.double() @ a[weight]
        return product if a[weight_scale] is None else product * scale * a[weight_scale]

    def write(cache, rows, scale):
        rows = (rows.to(cache.dtype) if scale is None else to_int8(rows * scale)).flatten(0, 1)
        c0 = 32 // cache.itemsize if cache_mode == "PA_NZ" else rows.shape[1]
        for slot, row in zip(slots.flatten(), rows, strict=True):
            cache.view(len(cache), -1, 4, c0)[slot // 4, :, slot % 4] = row.view(-1, c0)
        return cache

    x_scale = None if a["x_scale"] is None else a["x_scale"].view(2, 3, 1)
    cq, cq_scale = project(x, x_scale, "weightDq", "dq_scale"), None
    cq = F.rms_norm(cq, [24], a["rmsnormGammaCq"], a["q_epsilon"]) * a.get("q_factor", 1)
    if a["uq_scale"] is not None:
        cq, cq_scale = quantise_rows(cq * a["smooth"])
    q, q_rope = project(cq, cq_scale, "weightUqQr", "uq_scale").view(2, 3, 2, 40).split([8, 32], -1)
    q = torch.einsum("bsnd,ndh->bsnh", q, a["weightUk"])
    q_rope, q_scale = rotary(q_rope, cos[:, :, None], sin[:, :, None]), None
    if x_scale is not None:
        q, q_scale = quantise_rows(q)
        q_rope, q_scale = q_rope * a["kv_scale"][0, 0] / q_scale, q_scale.flatten(0, 1).float()
    k, k_rope = project(x, x_scale, "weightDkvKr", "dkv_scale").split([64, 32], -1)
    k = F.rms_norm(k, [64], a["rmsnormGammaCkv"], a["kv_epsilon"]) * a.get("kv_factor", 1)
    return (
        write(kv_cache, k, a["kv_scale"]),
        write(kr_cache, rotary(k_rope, cos, sin), a["kr_scale"]),
        q.to(cos.dtype if q_scale is None else torch.int8),
        q_rope.to(cos.dtype),
        q_scale,
    )


LATENT = {
    "x": T((2, 3, 20)), "weightDq": T((20, 24)), "weightUqQr": T((24, 80)), "weightUk": T((2, 8, 64)),
    "weightDkvKr": T((20, 96)), "rmsnormGammaCq": T((24,)), "rmsnormGammaCkv": T((64,)),
    "cos": T((2, 3, 32)), "sin": T((2, 3, 32)), "slots": torch.tensor([[9, 0, 11], [3, 4, 7]]),
    "kv_cache": T((3, 4, 1, 64)), "kr_cache": T((3, 4, 1, 32)), "q_epsilon": 0.5, "kv_epsilon": 2.0,
    "q_factor": 0.5, "kv_factor": 1.5, "cache_mode": Each("PA_BSND", "PA_NZ"), "skip": ("large",),
}  # fmt: skip


def in_int8(*names):
    return {name: T(LATENT[name].shape, torch.int8) for name in names}


PARTLY = in_int8("weightUqQr", "kv_cache") | {
    "uq_scale": floats(1, 80), "smooth": floats(1, 24), "kv_scale": T((1, 64), torch.float32, 9, 30),
}  # fmt: skip
WHOLLY = PARTLY | in_int8("x", "weightDq", "weightDkvKr") | {
    "x_scale": floats(6, 1), "dq_scale": floats(1, 24), "dkv_scale": floats(1, 96),
}  # fmt: skip
PARTLY |= in_int8("kr_cache") | {"kr_scale": floats(1, 32)}
for form in ({}, PARTLY):
    scenario("MlaProlog", lambda **given: latent_prolog(**given)[:4], **LATENT | form)
for form in ({}, WHOLLY):
    scenario("MlaPrologV2WeightNz MlaPrologV3WeightNz", latent_prolog, **LATENT | form)
