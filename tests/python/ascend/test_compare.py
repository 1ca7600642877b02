"""`run --dump` and `compare`. ONNX Runtime, or numpy, plays the device."""

import json
import os
from urllib.parse import quote, unquote

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from helpers.layout_oracle import nz, tiled
from helpers.support import (
    assert_same,
    command,
    fixture_path,
    mark_nz,
    parse,
    randn,
    run_onnxruntime,
)


def every_result(model, feeds):
    """What ONNX Runtime gives for each node's outputs, in the graph's order."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return dict(zip(names, run_onnxruntime(model, feeds), strict=True))


def with_error(model, tensor, factor=1.05):
    """A copy in which the node that gives this tensor is off by a factor."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    index, node = next((i, n) for i, n in enumerate(model.graph.node) if tensor in n.output)
    node.output[list(node.output).index(tensor)] = "sound"
    model.graph.node.insert(index + 1, helper.make_node("Mul", ["sound", "factor"], [tensor]))
    model.graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
    return model


class Case:
    """A model and its feeds, on disk."""

    def __init__(self, folder, model, feeds):
        self.model, self.feeds, self.folder = model, feeds, folder / "dump"
        self.words = [folder / "model.onnx", "-i", folder / "feeds.npz"]
        onnx.save(model, self.words[0])
        np.savez(self.words[2], **feeds)

    def results(self, wrong=None, **keywords):
        model = with_error(self.model, wrong, **keywords) if wrong else self.model
        return {k: v for k, v in every_result(model, self.feeds).items() if k != "sound"}

    def save(self, tensors, suffix=".npy"):
        self.folder.mkdir(exist_ok=True)
        for name, array in tensors.items():
            path = self.folder / (quote(name, safe="") + suffix)
            np.save(path, array) if suffix == ".npy" else path.write_bytes(array.tobytes())

    def dump(self, status=0):
        return command("run", *self.words, "--dump", self.folder, status=status)

    def compare(self, *flags, status):
        return command("compare", *self.words, "--against", self.folder, *flags, status=status)

    def report(self, *flags, status):
        report = json.loads(self.compare("--json", *flags, status=status).stdout)
        report["rows"] = {row["name"]: row for row in report["tensors"]}
        report["verdicts"] = {row["name"]: row["verdict"] for row in report["tensors"]}
        return report


@pytest.fixture
def small(tmp_path):
    model = parse(
        """g (float[2,20,24] x) => (float[2,20,40] y) {
            [first] a = MatMul(x, w)
            [second] b = Tanh(a)
            [third] c = Add(b, a)
            [last] y = Softmax(c)
        }""",
        w=randn(24, 40) / 4,
    )
    return Case(tmp_path, model, {"x": randn(2, 20, 24)})


def one_node(folder, x):
    dtype = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    typed = f"{dtype}{list(x.shape)}"
    return Case(folder, parse(f"g ({typed} x) => ({typed} y) {{ y = Neg(x) }}"), {"x": x})


# ---- BERT ----


def bert(folder, name="bert-torchscript-eager"):
    model = onnx.load(fixture_path(name))
    ids = np.random.default_rng(0).integers(30, size=(2, 12))
    mask = (np.arange(12) < [[12], [7]]).astype(np.int64)
    given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    return Case(folder, model, {value.name: given[value.name] for value in model.graph.input})


def middle_node(case, op):
    nodes = [node for node in case.model.graph.node if node.op_type == op]
    return nodes[len(nodes) // 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["bert-torchscript-opset14", "bert-dynamo-sdpa"])
def test_a_sound_device_agrees(tmp_path, name, dtype):
    case = bert(tmp_path, name)
    results = case.results()
    with np.errstate(over="ignore"):
        case.save({k: v.astype(dtype) if v.dtype.kind == "f" else v for k, v in results.items()})
    report = case.report(status=0)
    assert report["first_difference"] is None
    assert set(report["verdicts"].values()) == {"ok"}
    assert report["absent"] == 0


@pytest.mark.parametrize("op", ["MatMul", "Softmax", "Gelu", "LayerNormalization"])
def test_an_error_in_the_middle_of_bert_is_traced_to_its_node(tmp_path, op):
    case = bert(tmp_path)
    node = middle_node(case, op)
    case.save(case.results(wrong=node.output[0]))

    report = case.report(status=1)
    assert (report["first_difference"], report["first_wrong_node"]) == (node.output[0], node.name)
    assert list(report["verdicts"].values()).count("wrong") == 1
    assert "inherited" in report["verdicts"].values()
    assert report["other_suspects"] == []
    assert f'The first wrong node is "{node.name}" ({op})' in case.compare(status=1).stdout


def test_a_fused_dump_narrows_the_error_down_to_the_nodes_between_its_tensors(tmp_path):
    case = bert(tmp_path)
    gelu = middle_node(case, "Gelu")
    kept = [n for n in case.model.graph.node if n.op_type in ("MatMul", "LayerNormalization")]
    results = case.results(wrong=gelu.output[0], factor=1.5)
    case.save({node.output[0]: results[node.output[0]] for node in kept})

    order = [node.name for node in case.model.graph.node]
    reader = next(node for node in kept if order.index(node.name) > order.index(gelu.name))
    report = case.report(status=1)
    assert report["first_wrong_node"] == reader.name
    assert gelu.name in report["other_suspects"]
    assert len(report["other_suspects"]) < 8
    assert list(report["verdicts"].values()).count("wrong") == 1


def test_a_mask_does_not_hide_an_error_beside_it(tmp_path):
    case = bert(tmp_path)
    masked = middle_node(case, "Softmax").input[0]
    results = case.results()
    assert results[masked].min() < -1e30
    results[masked][0, 0, 0, 0] += 0.01
    case.save(results)
    assert case.report(status=1)["first_difference"] == masked


def test_a_dump_has_every_result_as_onnxruntime_gives_it(tmp_path):
    case = bert(tmp_path)
    case.dump()
    dumped = {unquote(path.stem): np.load(path) for path in case.folder.iterdir()}
    constants = {n.output[0] for n in case.model.graph.node if n.op_type == "Constant"}
    expected = case.feeds | {k: v for k, v in case.results().items() if k not in constants}
    assert dumped.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(dumped[name], array, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["control.onnx", "audio.onnx", "quantised.onnx", "gpt-oss.gguf"],
)
def test_a_model_agrees_with_its_own_dump(tmp_path, name):
    words = [fixture_path("any").with_name(name), "--random"]
    command("run", *words, "--dump", tmp_path)
    report = json.loads(command("compare", *words, "--against", tmp_path, "--json").stdout)
    assert len(report["tensors"]) == len(list(tmp_path.iterdir())) > 2
    assert {row["max_abs_error"] for row in report["tensors"] if row["verdict"] == "ok"} == {0}


def test_operators_that_are_spelled_out_keep_the_users_names(tmp_path):
    model = parse(
        """g (float[2,3,4] x) => (float[2,3,3] y) {
            soft = Softmax<axis=1>(x)
            clipped = Clip(soft)
            y = Einsum<equation="bik,bjk->bij">(clipped, x)
        }""",
        opset=12,
    )
    case = Case(tmp_path, model, {"x": randn(2, 3, 4)})
    case.dump()
    assert {path.stem for path in case.folder.iterdir()} == {"x", "soft", "clipped", "y"}
    case.save(case.results(wrong="y"))
    report = case.report(status=1)
    assert (report["first_wrong_node"], report["other_suspects"]) == ("y", [])
    assert [row["verdict"] for row in report["tensors"]] == ["ok", "ok", "ok", "wrong"]
    assert report["rows"]["y"]["op"] == "Einsum"


# ---- Verdicts ----


def test_the_figures_are_numpys(small):
    good, bad = small.results(), small.results(wrong="b")
    small.save(bad)
    row = small.report(status=1)["rows"]["c"]
    a, e = bad["c"].ravel().astype(float), good["c"].ravel().astype(float)
    assert row["cosine"] == pytest.approx(a @ e / np.linalg.norm(a) / np.linalg.norm(e), abs=1e-7)
    assert row["max_abs_error"] == pytest.approx(abs(a - e).max(), rel=1e-3)
    assert row["max_rel_error"] == pytest.approx(abs(a - e).max() / abs(e).max(), rel=1e-3)
    assert row["own_rel_error"] < 1e-6


def test_a_second_wrong_node_is_found_after_the_first(small):
    results = small.results(wrong="b")
    small.save(results | {"y": results["y"] * 1.01})
    verdicts = small.report(status=1)["verdicts"]
    assert verdicts == {"a": "ok", "b": "wrong", "c": "inherited", "y": "wrong"}


def test_one_spoilt_file_does_not_blame_its_readers(small):
    results = small.results()
    small.save(results | {"b": results["b"] + 1})
    assert small.report(status=1)["verdicts"] == {"a": "ok", "b": "wrong", "c": "ok", "y": "ok"}


@pytest.mark.parametrize(
    ("dtype", "factor", "flags", "status"),
    [
        (np.float32, 1.00002, [], 0),
        (np.float32, 1.001, [], 1),
        (np.float32, 1.001, ["--tolerance", 0.01], 0),
        (np.float16, 1.001, [], 0),
        (np.float16, 1.03, [], 1),
        (ml_dtypes.bfloat16, 1.03, [], 0),
        (ml_dtypes.bfloat16, 1.1, [], 1),
    ],
)
def test_the_tolerance_goes_by_dtype(small, dtype, factor, flags, status):
    small.save({"a": (small.results()["a"] * factor).astype(dtype)})
    small.compare(*flags, status=status)


def test_an_outlier_does_not_hide_an_error_in_all_the_rest(tmp_path):
    x = randn(100, 100, dtype=np.float16)
    x[0, 0] = 60
    case = one_node(tmp_path, x)
    case.save({"y": -x + randn(100, 100, seed=1, dtype=np.float16) / 10})
    assert case.report(status=1)["rows"]["y"]["max_rel_error"] < 1e-2


@pytest.mark.parametrize(("value", "words"), [(np.nan, "1 NaN"), (np.inf, "1 infinite")])
def test_what_is_not_finite_is_counted_and_located(small, value, words):
    results = small.results()
    results["b"][1, 2, 3] = value
    small.save(results)
    assert f"(Tanh): {words}; element [1, 2, 3] is {value}" in small.compare(status=1).stdout
    assert small.report(status=1)["rows"]["b"]["max_rel_error"] is None


def test_other_inputs_and_weights_are_named_as_such(small):
    x = randn(2, 20, 24, seed=1)
    small.save({"x": x} | every_result(small.model, {"x": x}))
    assert set(small.report(status=1)["verdicts"].values()) == {"wrong", "inherited"}
    assert 'The device had another input "x"' in small.compare(status=1).stdout

    small.save(small.feeds | small.results() | {"w": randn(24, 40)})
    assert 'The device had another constant "w"' in small.compare(status=1).stdout


def test_a_weight_that_is_kept_only_packed_is_compared_too(tmp_path):
    w = randn(200, 200)
    model = parse("g (float[2,200] x) => (float[2,200] y) { y = MatMul(x, w) }", w=w)
    case = Case(tmp_path, model, {"x": randn(2, 200)})
    case.save(case.results() | {"w": nz(w, 16)})
    assert case.report(status=0)["verdicts"] == {"w": "ok", "y": "ok"}


def test_codes_may_flip_but_not_round_another_way(tmp_path):
    x = randn(40, 40) * 40
    text = "g (float[40,40] x) => (int8[40,40] y) { y = QuantizeLinear(x, one, zero) }"
    case = Case(tmp_path, parse(text, one=np.float32(1), zero=np.int8(0)), {"x": x})
    case.save({"y": np.rint(x + 0.01).clip(-128, 127).astype(np.int8)})
    assert case.report(status=0)["rows"]["y"]["max_abs_error"] == 1
    case.save({"y": np.floor(x).clip(-128, 127).astype(np.int8)})
    case.compare(status=1)


def test_flipped_roundings_are_no_difference_unless_they_follow_one(tmp_path):
    x = np.float32([0.49999] + [0] * 38 + [2])
    model = parse(
        """g (float[40] x) => (float[40] y) {
            a = Abs(x)
            codes = QuantizeLinear(a, one, zero)
            y = DequantizeLinear(codes, one, zero)
        }""",
        one=np.float32(1),
        zero=np.int8(0),
    )
    case = Case(tmp_path, model, {"x": x})
    case.save(case.results(wrong="a", factor=1.00005))
    report = case.report(status=0)
    assert report["verdicts"] == {"a": "ok", "codes": "ok", "y": "drifted"}
    assert report["first_difference"] is None

    case.save(case.results(wrong="y"))
    assert case.report(status=1)["first_difference"] == "y"
    case.save(case.results(wrong="a"))
    assert case.report(status=1)["verdicts"] == {"a": "wrong", "codes": "ok", "y": "inherited"}


def test_integers_are_exact_in_any_width(tmp_path):
    case = one_node(tmp_path, np.array([1 << 60, 5]))
    case.save({"y": np.array([-(1 << 60) + 1, -5])})
    case.compare(status=1)
    case = one_node(tmp_path, np.array([100000, 5]))
    case.save({"y": np.array([-100000, -5], np.int32)})
    case.compare(status=0)


def test_a_wrong_index_or_count_does_not_stop_the_comparison(tmp_path):
    model = parse(
        """g (float[6] x) => (float[1,N] y) {
            positive = Relu(x)
            places = NonZero(positive)
            y = Gather(x, places)
        }"""
    )
    x = np.float32([1, -1, 2, -2, 3, -3])
    case = Case(tmp_path, model, {"x": x})
    case.save({"positive": abs(x), "places": np.arange(6)[None], "y": x[None]})
    assert list(case.report(status=1)["verdicts"].values()) == ["wrong", "inherited", "inherited"]
    case.save(case.results() | {"places": np.array([[0, 2, 99]])})
    assert list(case.report(status=1)["verdicts"].values()) == ["ok", "wrong", "ok"]


def test_random_numbers_are_taken_from_the_dump(tmp_path):
    text = "g (float[8] x) => (float[8] y) { r = RandomNormalLike(x) y = Add(x, r) }"
    case = Case(tmp_path, parse(text), {"x": randn(8)})
    case.save(case.results())
    assert case.report(status=0)["verdicts"] == {"r": "random", "y": "ok"}


# ---- Layouts ----


@pytest.mark.parametrize("suffix", [".npy", ".bin"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("shape", "format", "plain", "c0", "words"),
    [
        ((3, 20, 40), "ND", None, None, ""),
        ((3, 20, 40), "FRACTAL_NZ", "ND", 16, "FRACTAL_NZ"),
        ((32, 64), "FRACTAL_NZ", "ND", 8, "FRACTAL_NZ"),
        ((2, 20, 5, 6), "NC1HWC0", "NCHW", 16, "NC1HWC0"),
        ((2, 5, 6, 20), "NC1HWC0", "NHWC", 16, "NC1HWC0(NHWC)"),
        ((20, 18, 3, 3), "FRACTAL_Z", "NCHW", 16, "FRACTAL_Z"),
        ((2, 18, 3, 4, 5), "NDC1HWC0", "NCDHW", 16, "NDC1HWC0"),
    ],
)
def test_tiled_and_narrow_dumps_are_read(tmp_path, suffix, dtype, shape, format, plain, c0, words):
    x = randn(*shape)
    case = one_node(tmp_path, x)

    def store(y):
        case.save(
            {"y": tiled(y.astype(dtype), format, plain, c0) if c0 else y.astype(dtype)}, suffix
        )

    store(-x)
    note = case.report(status=0)["rows"]["y"]["note"]
    assert words in note
    assert (f"in {np.dtype(dtype).name}" in note) == (dtype != np.float32)

    x.flat[-1] += 1
    store(-x)
    note = case.report(status=1)["rows"]["y"]["note"]
    assert f"element {[size - 1 for size in shape]} is" in note


@pytest.mark.parametrize(
    ("rearrange", "suffix", "words"),
    [
        (lambda b: b.transpose(0, 2, 1), ".npy", "transposed: its axes are in the order [0, 2, 1]"),
        (lambda b: b.transpose(2, 0, 1), ".bin", "permuted: its axes are in the order [2, 0, 1]"),
        (lambda b: b[:, ::-1], ".npy", "the right values in another order"),
        (lambda b: b.reshape(2, 40, 20), ".npy", "the file's shape is [2, 40, 20]"),
    ],
)
def test_a_dump_that_is_merely_rearranged_is_called_so(small, rearrange, suffix, words):
    results = small.results()
    small.save({"b": rearrange(results.pop("b"))}, suffix)
    small.save(results)
    verdicts = small.report(status=1)["verdicts"]
    assert verdicts == {"a": "ok", "b": "rearranged", "c": "ok", "y": "ok"}
    assert words in small.compare(status=1).stdout.splitlines()[-1]


def test_a_square_that_the_device_transposed_explains_what_follows(tmp_path):
    text = "g (float[32,32] x) => (float[32,32] y) { a = Neg(x) y = Add(a, x) }"
    x = randn(32, 32)
    case = Case(tmp_path, parse(text), {"x": x})
    case.save({"a": -x.T, "y": x - x.T})
    assert case.report(status=1)["verdicts"] == {"a": "rearranged", "y": "inherited"}
    case.save({"a": nz(-x, 16).reshape(32, 32), "y": 0 * x})
    assert "FRACTAL_NZ" in case.report(status=1)["rows"]["a"]["note"]


def test_a_tensor_that_the_model_has_tiled_is_dumped_as_it_is_stored(tmp_path):
    model = parse(
        "g (float16[4,24] x, float16[3,2,16,16] w) => (float16[4,40] y) { y = MatMul(x, w) }"
    )
    mark_nz(model.graph.input[1], [24, 40])
    w = randn(24, 40, dtype=np.float16)
    case = Case(tmp_path, model, {"x": randn(4, 24, dtype=np.float16), "w": nz(w, 16)})
    case.dump()
    assert_same(np.load(case.folder / "w.npy"), case.feeds["w"])
    case.save({"w": 2 * w, "y": 2 * np.load(case.folder / "y.npy")})
    assert case.report(status=1)["verdicts"] == {"x": "ok", "w": "wrong", "y": "inherited"}


# ---- Files ----


def test_every_name_gets_a_file_of_its_own_within_the_folder(tmp_path):
    names = ["a/b", "a_b", "a%2Fb", "a:0", "../up", "/root", ".", "..", "new\nline", "张量"]
    names += ["é" * 200 + "1", "é" * 200 + "2", "/" * 200]
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    for before, name in zip(["x", *names], names, strict=False):
        model.graph.node.append(helper.make_node("Add", [before, "x"], [name]))
    case = Case(tmp_path, model, {"x": np.float32([1])})
    case.folder = tmp_path / "deep" / "dump"
    case.dump()

    assert {path.name for path in tmp_path.iterdir()} == {"deep", "model.onnx", "feeds.npz"}
    assert list(case.folder.parent.iterdir()) == [case.folder]
    values = sorted(np.load(path).item() for path in case.folder.glob("[!.]*.npy"))
    assert values == [-1, *range(1, len(names) + 2)]
    assert list(case.report(status=0)["rows"]) == ["x", "y", *names]


def test_a_dump_replaces_only_an_earlier_dump(small, tmp_path):
    small.dump()
    small.dump()
    theirs = small.folder / "y.npy"
    np.save(theirs, [1, 2, 3])
    (small.folder / "a.npy").unlink()
    assert 'y.npy" is not from an earlier --dump' in small.dump(status=1).stderr
    assert np.load(theirs).tolist() == [1, 2, 3]
    assert not (small.folder / "a.npy").exists()

    theirs.unlink()
    theirs.symlink_to(tmp_path / "elsewhere.npy")
    small.dump(status=1)
    assert not (tmp_path / "elsewhere.npy").exists()
    small.folder = small.words[0]
    assert "is not a folder" in small.dump(status=1).stderr


@pytest.mark.parametrize(
    "file",
    [
        "%2Flayer.0%2FTanh_output%3A0.npy",
        "_layer.0_Tanh_output:0.npy",
        "layer_0_Tanh_output_0.npy",
        "_layer_0_Tanh.0.1682067845380164.npy",
        "Tanh._layer_0_Tanh.8.5.1682067845380164.output.0.npy",
        "Tanh._layer_0_Tanh.8.5.1682067845380164.output.0.2x3.npy",
    ],
)
def test_other_tools_file_names_are_understood(tmp_path, file):
    model = parse("g (float[2,3] x) => (float[2,3] y) { t = Tanh(x) y = Neg(t) }")
    tanh, neg = model.graph.node
    tanh.name, tanh.output[0] = "/layer.0/Tanh", "/layer.0/Tanh_output:0"
    neg.input[0] = tanh.output[0]
    case = Case(tmp_path, model, {"x": randn(2, 3)})
    case.folder.mkdir()
    np.save(case.folder / file, np.tanh(case.feeds["x"]))
    assert case.report(status=0)["verdicts"] == {tanh.output[0]: "ok"}


def test_files_that_are_not_compared_are_listed(small):
    small.save({"a": small.results()["a"], "typo": randn(2)})
    (small.folder / os.fsdecode(b"notes\xff.txt")).touch()
    assert small.report(status=0)["not_compared"] == [
        {"file": "notes%FF.txt", "reason": "not a .npy or .bin file"},
        {"file": "typo.npy", "reason": "no tensor has this name"},
    ]
    (small.folder / os.fsdecode(b"notes\xff.txt")).unlink()
    text = small.compare(status=0).stdout
    assert '"typo.npy": no tensor has this name' in text
    assert "The dump lacks 3 of the model's results" in text


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (None, "No such file or directory"),
        ({}, 'the dump is empty; tensor "y", for one, would be in "y.npy"'),
        ({"typo.npy": b""}, 'holds the result of a node ("typo.npy": no tensor has this name)'),
        ({"x.bin": b""}, "no file of the dump holds the result of a node"),
        ({"a.npy": b"", "a.bin": b""}, 'both "a.bin" and "a.npy" hold tensor "a"'),
        ({"a.npy": b"no array at all"}, "a.npy is not a .npy file"),
        ({"a.bin": bytes(100)}, "the file has 100 bytes, but float32[2, 20, 40] takes 6400"),
        ({"a.bin": bytes(3200)}, "the file has 3200 bytes"),  # as float16 would
        ({"a.bin": b""}, "the file has 0 bytes"),
    ],
)
def test_a_dump_that_proves_nothing_never_passes(small, files, words):
    if files is not None:
        small.folder.mkdir()
        for name, content in files.items():
            (small.folder / name).write_bytes(content)
    done = small.compare(status=1)
    assert words in done.stdout + done.stderr


def test_a_wrong_shape_is_a_difference(small):
    small.save({"a": randn(2, 20, 41)})
    report = small.report(status=1)
    assert (report["first_difference"], report["verdicts"]) == ("a", {"a": "wrong-size"})
    assert "float32[2, 20, 41], but the tensor is float32[2, 20, 40]" in report["rows"]["a"]["note"]
