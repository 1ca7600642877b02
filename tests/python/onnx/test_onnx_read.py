"""Reading ONNX: the forms that a valid model may take, and the cause named for each bad one."""

import json
import os

import ml_dtypes
import numpy as np
import onnx
import onnx.printer
import pytest
from onnx import TensorProto, helper, numpy_helper

import dougong
from helpers.support import assert_same, check, open_session, parse, randn, run_dougong

X = randn(3)
W = randn(3, seed=1)


def simple():
    return parse("g (float[3] x) => (float[3] y) { sum = Add(x, w)  y = Neg(sum) }", w=W)


def refusal(source):
    with pytest.raises(dougong.Error) as caught:
        dougong.InferenceSession(source)
    return str(caught.value)


def set_after(node, names):
    node.metadata_props.add(key="dougong.after", value=json.dumps(names))


def constant_model(tensor):
    output = helper.make_empty_tensor_value_info(tensor.name)
    return helper.make_model(helper.make_graph([], "g", [], [output], [tensor]))


# ---- Valid forms ----


@pytest.mark.parametrize(
    "dtype",
    [
        *(np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
        *(np.float16, np.float32, np.float64, np.complex64, np.complex128, np.bool_),
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.int4,
        ml_dtypes.uint4,
    ],
)
@pytest.mark.parametrize("raw", [False, True])
def test_raw_and_typed_data(dtype, raw):
    values = np.array([-3, 0, 1, 7, 2]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    typed = helper.make_tensor("w", code, [5], values)
    assert not typed.raw_data
    model = constant_model(numpy_helper.from_array(values, "w") if raw else typed)
    assert_same(run_dougong(model, {}), [values])


def test_any_byte_but_zero_is_true():
    model = constant_model(helper.make_tensor("w", TensorProto.BOOL, [3], b"\0\2\xff", raw=True))
    assert run_dougong(model, {})[0].tobytes() == b"\0\1\1"


def test_constant_nodes():
    model = parse("""g () => (float[2] a, float b, float[2] c, int64 d, int64[2] e) {
        a = Constant<value = float[2] {1, 2}>()
        b = Constant<value_float = 1.5>()
        c = Constant<value_floats = [0.5, -2.0]>()
        d = Constant<value_int = -7>()
        e = Constant<value_ints = [1099511627776, -1]>()
    }""")
    check(model, {})


def test_unsorted_nodes_and_a_spelled_out_domain():
    model = simple()
    model.graph.node.reverse()
    model.graph.node[0].domain = model.opset_import[0].domain = "ai.onnx"
    assert_same(run_dougong(model, {"x": X}), [-(X + W)])


def test_an_initializer_that_is_an_input_is_its_default():
    model = simple()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))
    session = open_session(model)
    assert_same(session.run(None, {"x": X}), [-(X + W)])
    assert_same(session.run(None, {"x": X, "w": X}), [-(X + X)])

    model.ir_version = 3
    with pytest.raises(dougong.Error, match='"w"'):
        run_dougong(model, {"x": X, "w": X})


@pytest.mark.parametrize(
    "shape", [None, *([dim, dim] for dim in (None, -1, "", "?", "*", "-1", "None"))]
)
def test_open_dims_are_independent(shape):
    model = parse("g (float[1] x) => (int64[2] y) { y = Shape(x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))
    assert run_dougong(model, {"x": randn(2, 5)})[0].tolist() == [2, 5]


def test_wrong_hints_are_ignored():
    model = simple()
    model.graph.value_info.append(helper.make_tensor_value_info("sum", TensorProto.STRING, [7]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [9, 9]))
    assert_same(run_dougong(model, {"x": X}), [-(X + W)])


def test_names_need_not_be_ascii():
    model = simple()
    model.graph.input[0].name = model.graph.node[0].input[0] = "输入"
    model.graph.output[0].name = model.graph.node[1].output[0] = "résultat 🙂"
    assert_same(open_session(model).run(["résultat 🙂"], {"输入": X}), [-(X + W)])


def test_names_that_are_not_utf8_are_escaped():
    model = simple()
    model.graph.input[0].name = model.graph.node[0].input[0] = "输入@@"
    session = dougong.InferenceSession(model.SerializeToString().replace(b"@@", b"\xff\0"))
    assert session.get_inputs()[0].name == "输入\\xff\\x00"


# ---- Files that are no model ----


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9\n", "Git LFS"),
        (b"\n <!DOCTYPE html><html></html>", "an HTML page"),
        (onnx.printer.to_text(simple()).encode(), "ONNX's text syntax"),
        (str(simple()).encode(), "protobuf's text format"),
        (b'<?xml version="1.0"?><net/>', "XML text"),
        (b"PK\3\4" + bytes(40), "a zip archive"),
        (b'\x08\0\0\0\0\0\0\0{"a":{}}', "safetensors"),
        (b"Entry not found", "not an ONNX model"),
        (bytes(100), "not an ONNX model"),
        (simple().SerializeToString()[:-20], "truncated"),
        (simple().SerializeToString() * 2, "2 graphs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(tmp_path, content, cause):
    path = tmp_path / "模型.onnx"
    path.write_bytes(content)
    message = refusal(path)
    assert cause in message
    assert str(path) in message


def test_a_file_that_ends_anywhere_is_called_truncated():
    whole = simple().SerializeToString()
    for size in range(2, len(whole)):
        assert "truncated" in refusal(whole[:size]), size


# ---- Models that are not valid, or not supported ----


def weight(model):
    return model.graph.initializer[0]


def replace(items, values):
    del items[:]
    items.extend(values)


def add_attribute(*arguments, **fields):
    def edit(model):
        attribute = model.graph.node[0].attribute.add()
        attribute.CopyFrom(helper.make_attribute(*arguments))
        for name, value in fields.items():
            setattr(attribute, name, value)

    return edit


def set_input_type(type_proto):
    return lambda model: model.graph.input[0].type.CopyFrom(type_proto)


FLOAT3 = helper.make_tensor_type_proto(TensorProto.FLOAT, [3])

EDITS = {
    r'initializer "w": .* float32\[4\] needs 16 bytes, not 12': lambda m: replace(
        weight(m).dims, [4]
    ),
    r"needs 3 numbers, not 0": lambda m: weight(m).ClearField("raw_data"),
    r"dim 1 is negative: -3": lambda m: replace(weight(m).dims, [1, -3]),
    r"above the limit of 2\^48": lambda m: replace(weight(m).dims, [2**40, 2**40]),
    r"rank 13 is above the limit of 12": lambda m: replace(weight(m).dims, [1] * 13),
    r"dtype string is not supported": lambda m: setattr(weight(m), "data_type", 8),
    r"dtype float8_e4m3fnuz is not": lambda m: setattr(weight(m), "data_type", 18),
    r"dtype number 60 is unknown": lambda m: setattr(weight(m), "data_type", 60),
    r"no dtype that is stored as float32": lambda m: weight(m).metadata_props.add(
        key="dougong.dtype", value="hifloat8"
    ),
    r'initializer "": it has no dtype': lambda m: m.graph.sparse_initializer.add(dims=[3]),
    r'input "x": sequences of sequences are not': set_input_type(
        helper.make_sequence_type_proto(helper.make_sequence_type_proto(FLOAT3))
    ),
    r'input "x": optionals inside sequences or optionals are not': set_input_type(
        helper.make_sequence_type_proto(helper.make_optional_type_proto(FLOAT3))
    ),
    r'input "x": maps are not': set_input_type(helper.make_map_type_proto(7, FLOAT3)),
    r'input "x": it has no dtype': set_input_type(onnx.TypeProto()),
    r'"x" is defined twice': lambda m: m.graph.input.append(m.graph.input[0]),
    r'"w" is defined twice': lambda m: replace(m.graph.node[1].output, ["w"]),
    r'node "y" \(Neg\): "z" is not defined': lambda m: replace(m.graph.node[1].input, ["z"]),
    r'output "z": .* not defined': lambda m: setattr(m.graph.output[0], "name", "z"),
    r"but its initializer is float32\[3\]": lambda m: m.graph.input.append(
        helper.make_tensor_value_info("w", TensorProto.FLOAT, [4])
    ),
    r'a cycle: node "sum" -> "y" -> "sum"': lambda m: replace(m.graph.node[0].input, ["x", "y"]),
    r"opset 99 of ai.onnx is newer": lambda m: setattr(m.opset_import[0], "version", 99),
    r"opset 2 of dougong is newer": lambda m: m.opset_import.add(domain="dougong", version=2),
    r"imports no opset of ai.onnx": lambda m: setattr(m.opset_import[0], "domain", "other"),
    r'attribute "a": lists of tensors are not': add_attribute("a", [TensorProto()]),
    r'node "y" \(Softmax\): attribute "axis" must be .*int': lambda m: m.graph.node[1].CopyFrom(
        helper.make_node("Softmax", ["sum"], ["y"], name="y", axis=1.5)
    ),
    r'attribute "a": its value is not of the type': add_attribute("a", 1.5, type=2),
    r'dougong.after names "z", but no node': lambda m: set_after(m.graph.node[1], ["z"]),
    r"dougong.after must be a JSON list": lambda m: set_after(m.graph.node[1], "sum"),
    r"names the node itself": lambda m: set_after(m.graph.node[1], ["y"]),
}


@pytest.mark.parametrize("message", EDITS)
def test_bad_model(message):
    model = simple()
    EDITS[message](model)
    with pytest.raises(dougong.Error, match=message):
        open_session(model)


def test_an_operator_before_its_first_opset():
    model = parse("g (float[3] x) => (float[3] y) { y = Gelu(x) }", opset=13)
    assert "has opset 13, but Dougong has this operator from opset 20" in refusal(
        model.SerializeToString()
    )


def test_every_unknown_operator_is_listed_before_other_faults():
    model = parse("""g (float[3] x, bool c) => (float[3] y) {
        a = Add(x, undefined)
        b = Frobnicate(a)
        d = Frobnicate(b)
        e = local.Twice(d)
        f = dougong.cpu.Linear(e, e)
        y = If(c) <then_branch = t () => (float[3] p) { p = com.acme.Inner(f) },
                   else_branch = e () => (float[3] q) { q = Neg(f) }>
    }""")
    model.functions.add(domain="local", name="Twice").node.add(op_type="Double", name="inner")
    assert refusal(model.SerializeToString()) == (
        '4 unsupported operators: Frobnicate (2 nodes, such as "b"), '
        'Double (1 node, "inner"), dougong.cpu.Linear (1 node, "f"), '
        'com.acme.Inner (1 node, "p")'
    )


def test_many_unknown_operators_still_fit_the_message():
    model = simple()
    for i in range(100):
        model.graph.node.add(op_type=f"Odd{i}", name="a/long/name/" * 5)
    assert refusal(model.SerializeToString()).endswith(", ".join(f"Odd{i}" for i in range(100)))


def test_nesting_is_limited():
    model = simple()
    graph = model.graph
    for _ in range(31):
        graph = graph.node.add(op_type="If", name="deep").attribute.add(name="then_branch").g
        graph.name = "inner"
    assert 'node "deep" (If): subgraphs are nested more than 30' in refusal(
        model.SerializeToString()
    )


# ---- External data ----


def save_external(folder, location="w.bin", **entries):
    """Writes the model alone; its weight is expected at `location`."""
    model = simple()
    weight(model).ClearField("raw_data")
    weight(model).data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight(model).external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def assert_runs(path):
    assert_same(dougong.InferenceSession(path).run(None, {"x": X}), [-(X + W)])


def test_external_data_at_an_odd_offset_in_a_subfolder(tmp_path, monkeypatch):
    folder = tmp_path / "模型 é"
    path = save_external(folder, "权重/w..bin", offset=3)
    (folder / "权重").mkdir()
    (folder / "权重/w..bin").write_bytes(b"abc" + W.tobytes() + b"more")
    assert_runs(path)
    monkeypatch.chdir(folder)
    assert_runs("model.onnx")


def test_hugging_face_cache(tmp_path):
    save_external(tmp_path / "blobs").rename(tmp_path / "blobs/1f")
    (tmp_path / "blobs/2e").write_bytes(W.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1f")
    (snapshot / "w.bin").symlink_to("../../blobs/2e")
    assert_runs(snapshot / "model.onnx")


def test_a_model_above_2_gib(tmp_path):
    """The file is sparse, and only its last weight is needed."""
    size = 2**32 + 1
    model = onnx.load(save_external(tmp_path, offset=size), load_external_data=False)
    filler = model.graph.initializer.add(name="filler", data_type=TensorProto.UINT8, dims=[size])
    filler.data_location = TensorProto.EXTERNAL
    filler.external_data.add(key="location", value="w.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with open(tmp_path / "w.bin", "wb") as data:
        data.seek(size)
        data.write(W.tobytes())
    assert_runs(tmp_path / "model.onnx")


def test_a_single_file_above_2_gib_is_refused(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(simple().SerializeToString())
    os.truncate(path, 2**31 + 1)
    assert "above protobuf's limit of 2 GiB" in refusal(path)


def test_a_linked_model_gives_no_access_to_other_folders(tmp_path):
    save_external(tmp_path / "blobs").rename(tmp_path / "blobs/1f")
    (tmp_path / "secret").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/1f")
    (tmp_path / "snapshot/w.bin").symlink_to("../secret")
    assert "a link leaves the model's folder" in refusal(tmp_path / "snapshot/model.onnx")


@pytest.mark.parametrize("location", ["../model2/w.bin", "{outside}", "link", "linked/w.bin"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    outside = tmp_path / "model2/w.bin"
    outside.parent.mkdir()
    outside.write_bytes(W.tobytes())
    path = save_external(tmp_path / "model", location.format(outside=outside))
    (path.parent / "link").symlink_to(outside)
    (path.parent / "linked").symlink_to(outside.parent)
    assert "leaves the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("content", "entries", "cause"),
    [
        (None, {}, "it is missing"),
        (bytes(8), {}, "it has 8 bytes, but the tensor ends at byte 12: the file is truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", {"offset": 4096}, "Git LFS"),
        (bytes(20), {"length": 16}, "needs 12 bytes, not 16"),
        (bytes(20), {"offset": -4}, 'offset "-4" is not a number of bytes'),
        (bytes(20), {"offset": 2**64}, "is not a number of bytes"),
    ],
)
def test_bad_external_data(tmp_path, content, entries, cause):
    path = save_external(tmp_path, **entries)
    if content is not None:
        (tmp_path / "w.bin").write_bytes(content)
    message = refusal(path)
    assert 'initializer "w"' in message
    assert cause in message


def test_external_data_must_be_a_regular_file(tmp_path):
    os.mkfifo(tmp_path / "w.bin")
    assert "not a regular file" in refusal(save_external(tmp_path))


def test_a_model_in_memory_has_no_external_data(tmp_path):
    assert "open the model by its path" in refusal(save_external(tmp_path).read_bytes())
