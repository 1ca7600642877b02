"""dougong.layout: conversions, look-ups and the check."""

import runpy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dougong
from dougong import layout
from dougong.layout import Cause
from helpers.layout_oracle import DTYPES, assert_same_bits, device_bytes, nz, random_bits, tiled
from helpers.support import ROOT, unaligned

PAIRS = [
    ("ND", "FRACTAL_NZ"),
    *(("ND", f"FRACTAL_NZ_C0_{c0}") for c0 in (2, 4, 8, 16, 32)),
    ("NCHW", "NC1HWC0"),
    ("NHWC", "NC1HWC0"),
    ("NCDHW", "NDC1HWC0"),
    ("NDHWC", "NDC1HWC0"),
    ("NCHW", "FRACTAL_Z"),
    ("HWCN", "FRACTAL_Z"),
    ("NCDHW", "FRACTAL_Z_3D"),
    ("DHWCN", "FRACTAL_Z_3D"),
]

# ---- Converting ----


@pytest.mark.parametrize(
    ("shape", "dtype", "additional", "storage", "offsets"),
    [
        ((4, 4), "float16", None, (1, 1, 16, 16), {(1, 2): 18}),
        ((16, 16), "float16", None, (1, 1, 16, 16), {divmod(i, 16): i for i in range(256)}),
        ((17, 17), "float16", None, (2, 2, 16, 16), {(16, 0): 256, (0, 16): 512, (16, 16): 768}),
        ((17, 33), "int8", None, (2, 2, 16, 32), {(1, 0): 32, (16, 32): 1536}),
        ((17, 17), "float32", None, (3, 2, 16, 8), {(0, 8): 256, (16, 16): 640}),
        ((17, 17), "float32", "fp16", (2, 2, 16, 16), {(16, 0): 256, (0, 16): 512, (16, 16): 768}),
        ((3, 20, 40), "float16", None, (3, 3, 2, 16, 16), {(2, 19, 39): 4407}),
    ],
)
def test_worked_examples(shape, dtype, additional, storage, offsets):
    array = random_bits(shape, dtype)
    stored = layout.to_nz(array, additional_dtype=additional)
    described = layout.describe(shape, dtype, additional_dtype=additional)
    assert stored.shape == described.storage_shape == storage
    assert (described.nbytes, described.padding) == (stored.nbytes, stored.size - array.size)
    for index, offset in offsets.items():
        assert (described.offset(index), described.index(offset)) == (offset, index)
        assert stored.flat[offset].tobytes() == array[index].tobytes()


def test_a_small_matrix_is_mostly_padding():
    described = layout.describe((4, 4), np.float16)
    assert described.padding == 240 == sum(described.index(i) is None for i in range(256))


def shapes(plain_format):
    edge = st.sampled_from([1, 2, 15, 16, 17, 33, 70])
    if plain_format == "ND":
        batch = st.lists(st.integers(1, 2), max_size=4)
        return st.builds(lambda dims, m, n: (*dims, m, n), batch, edge, edge)
    return st.tuples(*(edge if letter in "NC" else st.integers(1, 2) for letter in plain_format))


@pytest.mark.parametrize(("plain_format", "format"), PAIRS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(data=st.data())
def test_every_format_and_dtype_agrees_with_numpy(plain_format, format, data):
    drawn = data.draw(shapes(plain_format))
    for dtype, (bits, _) in DTYPES.items():
        is_even = bits == 4 and plain_format == "ND"
        shape = (*drawn[:-1], drawn[-1] + drawn[-1] % 2) if is_even else drawn
        array = random_bits(shape, dtype)
        c0 = int(format.rsplit("_")[-1]) if "_C0_" in format else 256 // bits
        expected = tiled(array, format, plain_format, c0)
        how = {"format": format, "plain_format": plain_format, "dtype": dtype}

        assert_same_bits(layout.to_tiled(array, **how), expected)
        assert_same_bits(layout.from_tiled(expected, shape, **how), array)
        verdict = layout.check(array, device_bytes(expected, dtype), **how)
        assert (verdict.ok, verdict.padding_is_zero, verdict.diagnosis) == (True, True, "")


@pytest.mark.parametrize(("plain_format", "format"), PAIRS)
def test_offsets_agree_with_numpy(plain_format, format):
    shape = (2, 17, 9) if plain_format == "ND" else (3, 2, 9, 2, 3)[: len(plain_format)]
    described = layout.describe(shape, np.int32, format, plain_format=plain_format)
    numbered = 1 + np.arange(np.prod(shape)).reshape(shape)
    for offset, number in enumerate(tiled(numbered, format, plain_format, described.c0).flat):
        index = np.unravel_index(number - 1, shape) if number else None
        assert described.index(offset) == index
        assert index is None or described.offset(index) == offset


def test_nan_payloads_and_negative_zero_survive():
    bits = np.array([[0x7C01, 0x7E00, 0xFDFF, 0x8000]] * 3, np.uint16)
    restored = layout.from_nz(layout.to_nz(bits.view(np.float16)), bits.shape)
    assert_same_bits(restored.view(np.uint16), bits)


def field_of_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", np.uint8)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.mT,
        lambda a: a[::-1, ::-2, 3:],
        lambda a: np.broadcast_to(a[:, :1], a.shape),
        lambda a: a.astype(">f4"),
        np.asfortranarray,
        unaligned,
        field_of_records,
    ],
)
def test_the_source_may_lie_in_memory_in_any_way(view):
    source = view(np.arange(2 * 35 * 21, dtype=np.float32).reshape(2, 35, 21))
    dense = source.astype(np.float32, order="C")
    assert_same_bits(layout.to_nz(source), nz(dense, 8))
    assert layout.check(source, nz(dense, 8))


def test_storage_may_be_big_endian_and_in_fortran_order():
    array = np.arange(35 * 21, dtype=np.float32).reshape(35, 21)
    stored = np.asfortranarray(nz(array, 8), ">f4")
    assert_same_bits(layout.from_nz(stored, array.shape), array)
    assert layout.check(array, stored)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_large_matrix_on_any_number_of_threads(threads):
    array = random_bits((1030, 1001), "float16")
    stored = layout.to_nz(array, threads=threads)
    assert_same_bits(stored, nz(array, 16))
    assert_same_bits(layout.from_nz(stored, array.shape, threads=threads), array)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::-1]])
def test_conversion_inside_the_callers_buffer(view):
    weight = random_bits((17, 40), "int8")
    buffer = np.full(3 * layout.weight_size(weight.shape, "int8"), 7, np.int8)
    inside = buffer[: weight.size].reshape(weight.shape)
    inside[...] = weight

    stored = layout.to_nz(view(inside), out=buffer)
    assert np.shares_memory(stored, buffer)
    assert_same_bits(stored, nz(view(weight), 32))
    assert (buffer[stored.size :] == 7).all()
    assert_same_bits(layout.from_nz(stored, view(weight).shape, out=buffer), view(weight))


HALVES = np.ones((17, 17), np.float16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layout.to_nz(HALVES, out=np.empty(1023, np.float16)), "1024 elements"),
        (lambda: layout.to_nz(HALVES, out=np.empty(1024, np.float32)), "out has dtype float32"),
        (lambda: layout.to_nz(HALVES, out=np.empty(2048, np.float16)[::2]), "C-contiguous"),
        (lambda: layout.to_nz(HALVES, additional_dtype="flaot16"), "'flaot16' is not a dtype"),
        (lambda: layout.to_nz(HALVES, dtype="hifloat8"), "hifloat8 needs uint8"),
        (lambda: layout.to_nz(HALVES, target="Ascend95"), 'did you mean "Ascend950"'),
        (lambda: layout.to_nz(np.array([["a"]])), "does not support"),
        (lambda: layout.to_tiled(HALVES, "FRACTAL_ZN"), "did you mean"),
        (lambda: layout.to_tiled(HALVES, "NC1HWC0_C04"), "no _C04 format"),
        (lambda: layout.to_tiled(HALVES, "NC1HWC0"), "NCHW needs a rank of 4, not 2"),
        (lambda: layout.from_nz(nz(HALVES, 16), (17, 33)), r"is stored as \[3, 2, 16, 16\], not"),
        (lambda: layout.from_nz(nz(HALVES, 16), (17, -1)), "dim 1 is -1"),
        (lambda: layout.from_nz(nz(HALVES, 16), 17), "must be a sequence"),
        (lambda: layout.describe((4, 3), "int4"), "needs an even last dim, not 3"),
        (lambda: layout.describe((1 << 46, 1, 1), "int8"), "above the limit"),
        (lambda: layout.describe((4, 4), "int8").offset((0, 4)), "index 4 is outside axis 1"),
        (lambda: layout.describe((4, 4), "int8").offset((0,)), "the index has 1 entries"),
        (lambda: layout.describe((4, 4), "int8").index(512), "outside the 512 stored"),
        (lambda: layout.check(HALVES, nz(HALVES, 16).astype(np.float32)), "has dtype float32"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(dougong.Error, match=message):
        call()


# ---- Checking ----


def swap_nibbles(data):
    array = np.frombuffer(data, np.uint8)
    return (array << 4 | array >> 4).tobytes()


NAMES = {
    Cause.STILL_ND: "still ND",
    Cause.TRANSPOSED: "transposed",
    Cause.ANOTHER_C0: "another C0",
    Cause.TILE_ORDER_SWAPPED: "tile order swapped",
    Cause.NIBBLES_SWAPPED: "nibbles swapped",
    Cause.WRONG_LENGTH: "wrong length",
}

# What a faulty device makes of an array, given the right C0 and a function that dumps to bytes.
MISTAKES = [
    (Cause.STILL_ND, lambda a, c0, dump: dump(a)),
    (Cause.STILL_ND, lambda a, c0, dump: dump(a).ljust(len(dump(nz(a, c0))), b"\1")),
    (Cause.TRANSPOSED, lambda a, c0, dump: dump(nz(a.mT, c0))),
    (Cause.ANOTHER_C0, lambda a, c0, dump: dump(nz(a, c0 // 2))),
    (Cause.ANOTHER_C0, lambda a, c0, dump: dump(nz(a, c0 * 2))),
    (Cause.TILE_ORDER_SWAPPED, lambda a, c0, dump: dump(nz(a, c0).swapaxes(-3, -4))),
    (Cause.NIBBLES_SWAPPED, lambda a, c0, dump: swap_nibbles(dump(nz(a, c0)))),
    (Cause.WRONG_LENGTH, lambda a, c0, dump: dump(nz(a, c0))[:-1]),
    (Cause.WRONG_LENGTH, lambda a, c0, dump: dump(nz(a, c0))[:101]),
    (Cause.WRONG_LENGTH, lambda a, c0, dump: dump(nz(a, c0)) + bytes(32)),
    (Cause.WRONG_LENGTH, lambda a, c0, dump: b""),
    (Cause.STILL_ND | Cause.TRANSPOSED, lambda a, c0, dump: dump(a.mT)),
    (Cause.TRANSPOSED | Cause.ANOTHER_C0, lambda a, c0, dump: dump(nz(a.mT, c0 // 2))),
    (Cause.TRANSPOSED | Cause.WRONG_LENGTH, lambda a, c0, dump: dump(nz(a.mT, c0)) + bytes(2)),
    (Cause(0), lambda a, c0, dump: dump(nz(a[..., ::-1, :], c0))),
]


@pytest.mark.parametrize(("causes", "mistake"), MISTAKES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int4"])
@pytest.mark.parametrize("shape", [(48, 192), (2, 34, 70)])
def test_each_usual_cause_is_named(causes, mistake, dtype, shape):
    array = random_bits(shape, dtype)
    dump = mistake(array, 256 // DTYPES[dtype][0], lambda a: device_bytes(a, dtype))
    verdict = layout.check(array, dump)
    assert not verdict
    assert verdict.causes == causes
    for cause, name in NAMES.items():
        assert (name in verdict.diagnosis) == (cause in causes)


def test_the_first_wrong_element_is_the_first_in_logical_order():
    array = np.ones((17, 33), np.float16)
    damaged = array.copy()
    damaged[5, 1] = damaged[2, 20] = -1
    verdict = layout.check(array, nz(damaged, 16))
    assert (verdict.ok, verdict.n_wrong, verdict.first_wrong) == (False, 2, (2, 20))
    assert "[2, 20] at offset 548: expected 0x3c00, found 0xbc00" in verdict.diagnosis


@pytest.mark.parametrize(
    ("ours", "theirs", "ok"), [(0, 0x8000, False), (0x7E00, 0x7E01, False), (0x7E01, 0x7E01, True)]
)
def test_bits_are_compared_and_not_values(ours, theirs, ok):
    array, other = (np.full((2, 2), bits, np.uint16).view(np.float16) for bits in (ours, theirs))
    assert layout.check(array, nz(other, 16)).ok == ok


@pytest.mark.parametrize("dtype", ["float16", "int4"])
def test_padding_is_reported_apart_and_never_read(dtype):
    array = random_bits((17, 18), dtype)
    stored = layout.to_nz(array)
    stored[-1, -1, -1, -1] = 1
    verdict = layout.check(array, stored)
    assert (verdict.ok, verdict.padding_is_zero) == (True, False)
    assert_same_bits(layout.from_nz(stored, array.shape), array)


def test_a_storage_shape_gives_c0_unless_the_caller_does():
    array = random_bits((17, 17), "float32")
    assert layout.check(array, nz(array, 16))
    assert layout.check(array, nz(array, 16).view(np.uint32))
    assert layout.check(array, nz(array, 16).ravel(), additional_dtype=np.float16)
    assert layout.check(array, nz(array, 16).ravel()).causes == Cause.ANOTHER_C0
    assert layout.check(array, nz(array, 8), additional_dtype="fp16").causes == Cause.ANOTHER_C0
    assert layout.check(array, array).causes == Cause.STILL_ND


# ---- The manual ----


def test_the_picture_is_up_to_date(capsys):
    runpy.run_path(ROOT / "scripts/draw_tiles.py", run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/ascend/fractal-nz.svg").read_text()
