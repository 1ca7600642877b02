"""The APIs that write a KV cache, or read one back."""

import torch
from torch.nn import functional as F

from aclnn.cases import Each, T
from aclnn.oracles.attention import floats, pages, scenario
from aclnn.oracles.rotary import rotary, rotate_both

CACHES = {
    **dict.fromkeys(["k_cache", "v_cache"], Each(T((9, 4, 2, 8)), T((9, 2, 4, 8)))),
    "cache_mode": Each("Norm", "PA_NZ"),
    "dtypes": (torch.float16, torch.bfloat16, torch.int8, torch.float8_e4m3fn),
}


def by_token(cache, cache_mode):
    return cache.transpose(1, 2) if cache_mode == "PA_NZ" else cache


def scatter(key, value, k_cache, v_cache, slots, cache_mode):
    for x, cache in ((key, k_cache), (value, v_cache)):
        for row, slot in zip(x, slots, strict=True):
            if slot >= 0:
                by_token(cache, cache_mode)[slot // 4, slot % 4] = row
    return k_cache, v_cache


def gather(k_cache, v_cache, table, lengths, cache_mode, is_cumulative):
    counts = lengths.diff() if is_cumulative else lengths
    places = [(row[i // 4], i % 4) for row, n in zip(table, counts, strict=True) for i in range(n)]
    caches = (by_token(cache, cache_mode) for cache in (k_cache, v_cache))
    return tuple(torch.stack([cache[place] for place in places]) for cache in caches)


for chosen in ([-1, 35, 0, -1, 6], [-1] * 5):
    scenario("ScatterPaKvCache", scatter, **CACHES, key=T((5, 2, 8)), value=T((5, 2, 8)),
             slots=torch.tensor(chosen).int())  # fmt: skip
for counts in ([5, 0, 12], [0, 5, 5, 17]):
    scenario("GatherPaKvCache", gather, **CACHES, table=pages, lengths=torch.tensor(counts).int(),
             is_cumulative=len(counts) == 4)  # fmt: skip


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
    {
        "x": T((2, 3, 64), torch.int32),
        "cache_mode": "contiguous",
        "indices": torch.tensor([2, 0]).int(),
        "weight_scale": floats(64),
        "token_scale": floats(6),
        "bias": T((64,), torch.int32),
    },
):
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
    "x": T((2, 3, 20)),
    "weightDq": T((20, 24)),
    "weightUqQr": T((24, 80)),
    "weightUk": T((2, 8, 64)),
    "weightDkvKr": T((20, 96)),
    "rmsnormGammaCq": T((24,)),
    "rmsnormGammaCkv": T((64,)),
    "cos": T((2, 3, 32)),
    "sin": T((2, 3, 32)),
    "slots": torch.tensor([[9, 0, 11], [3, 4, 7]]),
    "kv_cache": T((3, 4, 1, 64)),
    "kr_cache": T((3, 4, 1, 32)),
    "q_epsilon": 0.5,
    "kv_epsilon": 2.0,
    "q_factor": 0.5,
    "kv_factor": 1.5,
    "cache_mode": Each("PA_BSND", "PA_NZ"),
    "skip": ("large",),
}


def in_int8(*names):
    return {name: T(LATENT[name].shape, torch.int8) for name in names}


PARTLY = in_int8("weightUqQr", "kv_cache") | {
    "uq_scale": floats(1, 80),
    "smooth": floats(1, 24),
    "kv_scale": T((1, 64), torch.float32, 9, 30),
}
WHOLLY = PARTLY | in_int8("x", "weightDq", "weightDkvKr") | {
    "x_scale": floats(6, 1), "dq_scale": floats(1, 24), "dkv_scale": floats(1, 96),
}  # fmt: skip
PARTLY |= in_int8("kr_cache") | {"kr_scale": floats(1, 32)}
for form in ({}, PARTLY):
    scenario("MlaProlog", lambda **given: latent_prolog(**given)[:4], **LATENT | form)
for form in ({}, WHOLLY):
    scenario("MlaPrologV2WeightNz MlaPrologV3WeightNz", latent_prolog, **LATENT | form)
