"""Which C0 and format each target gives, what it converts back, and the sizes of weights."""

import itertools

import numpy as np
import pytest

import dougong
from dougong import layout
from helpers.layout_oracle import DTYPES, nz, random_bits

ARCH_2201 = ["int8", "uint8", "float16", "bfloat16", "float32", "int32", "uint32"]
HALVES = ["float16", "bfloat16"]
WEIGHTS = [*HALVES, "int8", "uint8", "float8_e4m3fn", "hifloat8"]


def own_c0(dtype):
    return 256 // DTYPES[dtype][0]


def pairs(sources, additional, result):
    return dict.fromkeys(itertools.product(sources, additional), result)


def alone(dtypes):
    return {(dtype, dtype): (own_c0(dtype), 29) for dtype in dtypes}


# From (dtype, additional dtype) to (C0, CANN's format).
TO_NZ_2201 = {(s, a): (own_c0(a), 29) for s in ARCH_2201 for a in ARCH_2201}
TO_NZ_3510 = {
    **alone([*WEIGHTS, "float32", "float4_e2m1", "float4_e1m2"]),
    **pairs(["int32", "float32", "float4_e2m1"], HALVES, (16, 50)),
    **pairs(["int32"], ["int8"], (32, 51)),
    **pairs(["float32"], ["float8_e4m3fn", "hifloat8", "uint8"], (32, 51)),
    **pairs(["float4_e2m1"], ["float8_e4m3fn", "int8"], (32, 51)),
}


def outcomes(cases, attempt):
    """The result for each case that is not refused."""
    results = {}
    for case in cases:
        try:
            results[case] = attempt(*case)
        except dougong.Error:
            continue
    return results


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("Ascend310P", alone(["float16", "int8"])),
        ("Ascend910B", TO_NZ_2201),
        ("Ascend950", TO_NZ_3510),
        ("host", alone(DTYPES) | TO_NZ_2201 | TO_NZ_3510),
    ],
)
def test_every_pair_of_dtypes(target, expected):
    def attempt(dtype, additional):
        described = layout.describe((4, 4), dtype, additional_dtype=additional, target=target)
        return described.c0, described.format_code

    assert outcomes(itertools.product(DTYPES, DTYPES), attempt) == expected


BACK_3510 = {
    "FRACTAL_NZ": [*HALVES, "int8", "uint8", "float8_e4m3fn", "int32", "float32", "float4_e2m1"],
    "FRACTAL_NZ_C0_2": ["int32", "float32"],
    "FRACTAL_NZ_C0_4": ["int32", "float32"],
    "FRACTAL_NZ_C0_8": [],
    "FRACTAL_NZ_C0_16": ["int8", "uint8", "int32", "float32"],
    "FRACTAL_NZ_C0_32": ["int8", "uint8", "int32", "float32", "float4_e2m1"],
}


@pytest.mark.parametrize(
    ("target", "expected"), [("Ascend910_93", {"FRACTAL_NZ": ARCH_2201}), ("Ascend350", BACK_3510)]
)
def test_what_converts_back(target, expected):
    def attempt(format, dtype):
        c0 = own_c0(dtype) if format == "FRACTAL_NZ" else int(format.rsplit("_")[-1])
        stored = nz(random_bits((4, 4), dtype), c0)
        return layout.from_tiled(stored, (4, 4), format, dtype=dtype, target=target)

    taken = outcomes(itertools.product(BACK_3510, DTYPES), attempt)
    assert set(taken) == {(format, d) for format, dtypes in expected.items() for d in dtypes}


@pytest.mark.parametrize(
    ("target", "shape", "dtype", "keywords", "rule"),
    [
        ("host", (4,), "int8", {}, "the rank must be 2 to 6, not 1"),
        ("Ascend910B", (1,) * 7, "int8", {}, "the rank must be 2 to 6, not 7"),
        ("Ascend910B", (0, 4), "int8", {}, "no dim may be zero"),
        ("Ascend910B", (4, 4), "int64", {}, "the dtype must be float32, uint8,"),
        ("Ascend950", (1, 4), "float16", {}, "M must be at least 2, not 1"),
        ("Ascend950", (1, 4), "float32", {}, "M must be at least 2, not 1"),
        (
            "Ascend950",
            (4, 4),
            "int32",
            {},
            "needs an additional dtype of int8, float16 or bfloat16",
        ),
        ("Ascend950", (2,) * 4, "int32", {"additional_dtype": "int8"}, "must be 2 to 3, not 4"),
        ("Ascend950", (2,) * 4, "int8", {"format": "NC1HWC0"}, "no conversion"),
        ("Ascend910B", (2,) * 4, "int64", {"plain_format": "NHWC"}, "no conversion"),
        ("host", (2,) * 4, "int8", {"format": "FRACTAL_Z", "plain_format": "NHWC"}, "no conver"),
        (
            "Ascend910B",
            (2,) * 4,
            "int32",
            {"plain_format": "NCHW", "additional_dtype": "int8"},
            "only ND and NCL",
        ),
    ],
)
def test_a_refusal_names_the_rule_and_the_target(target, shape, dtype, keywords, rule):
    with pytest.raises(dougong.Error, match=f"^{target}.* cannot convert {dtype}.*{rule}"):
        layout.describe(shape, dtype, target=target, **keywords)


@pytest.mark.parametrize(
    ("shape", "dtype", "additional", "c0"),
    [((1, 4), "float16", None, 16), ((2, 2, 4, 4), "int32", "float16", 16)],
)
def test_the_host_falls_back_on_the_older_rules(shape, dtype, additional, c0):
    described = layout.describe(shape, dtype, additional_dtype=additional)
    assert (described.format, described.c0) == ("FRACTAL_NZ", c0)


def test_only_the_newer_architecture_insists_on_the_dtypes_own_c0():
    stored = np.zeros((1, 1, 16, 16), np.float32)
    assert layout.from_tiled(stored, (4, 4), "FRACTAL_NZ", target="Ascend910B").shape == (4, 4)
    with pytest.raises(dougong.Error, match=r"Ascend950.*C0 must be 8, but the storage shape"):
        layout.from_tiled(stored, (4, 4), "FRACTAL_NZ", target="Ascend950")


def test_the_additional_dtype_also_widens_a_convolution_format():
    described = layout.describe(
        (2, 20, 3, 3), "float32", "NC1HWC0", additional_dtype="float16", target="Ascend910B"
    )
    assert described.storage_shape == (2, 2, 3, 3, 16)


def test_an_unknown_architecture_warns():
    with pytest.warns(dougong.Warning, match="Ascend960DT are not known"):
        described = layout.describe((4, 4), "int32", additional_dtype="int8", target="Ascend960DT")
    assert described.format_code == 51


# ---- Matmul weights ----


@pytest.mark.parametrize(
    ("shape", "dtype", "target", "count"),
    [
        ((17, 17), "float16", "host", 1024),
        ((17, 33), "int8", "host", 2048),
        ((3, 17, 17), "bfloat16", "Ascend950", 3072),
        ((17, 33), "int32", "host", 2048),
        ((1, 3), "int4", "host", 512),
        ((17, 17), None, "Ascend950", 1024),
        ((3, 17, 17), None, "Ascend910B", 3072),
        ((0, 17), None, "host", 0),
    ],
)
def test_weight_size(shape, dtype, target, count):
    assert layout.weight_size(shape, dtype, target=target) == count


@pytest.mark.parametrize(
    ("shape", "dtype", "rule"),
    [
        ((0, 17), "float16", "no dim may be zero"),
        ((17,), "float16", "the rank must be 2 to 6, not 1"),
        ((3, 17, 17), None, "Ascend950.*the rank must be 2, not 3"),
    ],
)
def test_weight_size_refusals(shape, dtype, rule):
    with pytest.raises(dougong.Error, match=rule):
        layout.weight_size(shape, dtype, target="Ascend950")


@pytest.mark.parametrize(
    ("target", "matrices", "batches"),
    [
        ("Ascend310P", ["float16", "int8"], ["int8"]),
        ("Ascend910B", WEIGHTS, WEIGHTS),
        ("Ascend950", WEIGHTS, ["int8"]),
        ("host", WEIGHTS, WEIGHTS),
    ],
)
def test_which_weights_convert(target, matrices, batches):
    def attempt(dtype, rank):
        return layout.describe_weight((1,) * rank, dtype, target=target).c0

    expected = [*itertools.product(matrices, [2]), *itertools.product(batches, [3, 6])]
    assert outcomes(itertools.product(DTYPES, [1, 2, 3, 6, 7]), attempt) == {
        (dtype, rank): own_c0(dtype) for dtype, rank in expected
    }
