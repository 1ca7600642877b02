"""What the attention APIs refuse, and forms that the oracles cannot draw."""

import pytest

from helpers.support import MAY_SKIP

if MAY_SKIP:
    pytest.importorskip("torch")

import torch

from aclnn.harness import each
from aclnn.library import SIGNATURES, Device, Refusal

FUSED = "aclnnFusedInferAttentionScoreV4"
CACHE = torch.randint(-8, 8, (2, 2, 4, 16), generator=torch.Generator().manual_seed(0))
QUERY = CACHE[:, :, :1].half() / 8
DECODE = {
    "query": QUERY, "keys": [CACHE.half()], "values": [CACHE.half()], "out": QUERY,
    "heads": 2, "scale": 0.25, "layout": "BNSD",
}  # fmt: skip
PAGED = {"page_size": 4, "kv_lengths": [4, 3]}
TRAINING = DECODE | {
    "key": CACHE.half(), "value": CACHE.half(), "keep": 1.0,
    "maxima": torch.zeros(2, 2, 1, 8), "totals": torch.zeros(2, 2, 1, 8),
}  # fmt: skip


def call(name, given):
    blanks = {p["name"]: None if p["is_optional"] else 0 for p in SIGNATURES[name]["parameters"]}
    with Device() as device:
        values = {key: each(device.copy, value) for key, value in (blanks | given).items()}
        device.prepare(name, values)()
        return values["out"].clone()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"layout": "SH"}, "inputLayout is SH"),
        ({"heads": 3}, "query has 2 heads, but must have 3"),
        ({"kv_lengths": [4, 5]}, r"actualSeqLengthsKvOptional is \[4, 5\]"),
        (
            {"mask": torch.zeros(2048, 2048).bool(), "mode": 3},
            "attenMaskOptional .* does not cover",
        ),
        ({"q_scale": torch.ones(2, 2, 1)}, "dequantScaleQueryOptional is not supported"),
        ({"keys": [CACHE.char()], "values": [CACHE.char()]}, "must each have an antiquant scale"),
        ({"out": QUERY.char()}, "quantScale2Optional must be given"),
        (PAGED | {"table": torch.tensor([[0], [2]]).int()}, "out of range"),
        (PAGED | {"table": torch.tensor([[0], [-1]]).int()}, "out of range"),
        ({"kv_lengths": [4, 3], "kv_pads": torch.tensor([1])}, "out of range"),
    ],
)
def test_inference_refuses(change, words):
    with pytest.raises(Refusal, match=f"161002: .*{words}"):
        call(FUSED, DECODE | change)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"keep": 0.5}, "dropMaskOptional must be given"),
        ({"keep": 0.5, "kept": torch.zeros(1).byte()}, "must have a bit for each score"),
        ({"mode": 2, "mask": torch.zeros(1, 4).bool()}, r"must have \[2048, 2048\]"),
        ({"softmaxOutOut": QUERY}, "softmaxOutOut is not computed"),
    ],
)
def test_training_refuses(change, words):
    with pytest.raises(Refusal, match=f"161002: .*{words}"):
        call("aclnnFlashAttentionScore", TRAINING | change)


def test_nothing_past_a_length_is_read():
    spoilt = CACHE.half().index_fill(2, torch.tensor([3]), torch.nan)
    short = DECODE | {"kv_lengths": [3]}
    assert call(FUSED, short | {"keys": [spoilt], "values": [spoilt]}).equal(call(FUSED, short))


def test_a_cache_may_pack_int4_in_int32():
    packed = ((CACHE.unflatten(3, (2, 8)) & 15) << torch.arange(0, 32, 4)).sum(4).int()
    quantised = {"keys": [packed], "values": [packed], "both_scale": torch.ones(2)}
    torch.testing.assert_close(call(FUSED, DECODE | quantised), call(FUSED, DECODE))


def test_a_uint64_scale_holds_a_float():
    scale = torch.tensor([0.03])
    bits = (scale.view(torch.int32).long() | 1 << 46).to(torch.uint64)
    codes = {"query": CACHE[:, :, :1].char(), "keys": [CACHE.char()], "values": [CACHE.char()]}
    given = DECODE | codes | {"quant1": torch.tensor([127.0])}
    results = [call(FUSED, given | {"dequant1": x, "dequant2": x}) for x in (scale, bits)]
    assert results[0].any()
    assert results[0].equal(results[1])


def test_a_slot_past_the_cache_is_refused():
    caches = dict.fromkeys(["k_cache", "v_cache"], CACHE.half())
    tokens = dict.fromkeys(["key", "value"], CACHE[0].half())
    with pytest.raises(Refusal, match="keyCacheRef has 4 rows, and no row 4"):
        call("aclnnScatterPaKvCache", caches | tokens | {"slots": torch.tensor([0, 4])})


def test_a_chip_has_its_rules(monkeypatch):
    paged = DECODE | PAGED | {"table": torch.tensor([[1], [0]]).int()}
    expected = call(FUSED, paged)
    monkeypatch.setenv("DOUGONG_TARGET", "Ascend910B")
    assert call(FUSED, paged).equal(expected)
    with pytest.raises(Refusal, match=r"161002: .*query is float32, but Ascend910B2 takes only"):
        call(FUSED, DECODE | {"query": QUERY.float()})
