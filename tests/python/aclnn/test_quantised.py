"""What the oracles of the quantising APIs cannot say: refusals, and a function without phases."""

import ctypes

import pytest

from helpers.support import MAY_SKIP

if MAY_SKIP:
    pytest.importorskip("torch")

from dataclasses import replace

import torch

from aclnn.cases import Trial
from aclnn.harness import cases_of, draw_inputs, each, expect, expected_outputs, place, run_trial
from aclnn.library import SIGNATURES, Device, Refusal, acl, array_of, check
from aclnn.quantised import as_nz, int8s, ints, pack_scale, packed_scales, positive


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("AscendQuantV3", {"roundMode": "hybrid"}, "hybrid"),
        ("DynamicMxQuant", {"roundMode": "floor"}, "roundMode.* is floor"),
        ("GroupQuant", {"groupIndex": ints(2, 2, 9)}, "index 9 is out of range"),
        ("GroupedMatmulV4", {"groupType": 1}, "groupType is 1"),
        ("LayerNormQuant", {"quantMode": 1}, "quantMode is 1"),
        ("MoeInitRoutingV3", {"dropPadMode": 1}, "dropPadMode is 1"),
        ("MoeTokenPermute", {"paddedMode": True}, "paddedMode is"),
        ("MoeTokenUnpermute", {"sortedIndices": -torch.ones(12).int()}, "out of range"),
        ("SwigluGroupQuant", {"quantMode": 2}, "quantMode is 2"),
    ],
)
def test_refusal_names_its_cause(name, change, reason):
    case = cases_of(f"aclnn{name}")[0]

    def as_before(values):
        return case.expect(
            values | {key: Trial("plain", torch.half).draw(case.arguments[key]) for key in change}
        )

    changed = replace(case, arguments=case.arguments | change)
    changed.expect = as_before
    with pytest.raises(Refusal, match=reason):
        run_trial(f"aclnn{name}", changed, Trial("plain", case.dtypes[0]))


def test_trans_quant_param_pads_to_16():
    scales, offsets = torch.linspace(-1, 1, 20), torch.linspace(-300, 300, 20)
    packed, count = ctypes.POINTER(ctypes.c_int64)(), ctypes.c_uint64()
    arrays = [item for x in (scales, offsets) for item in array_of(ctypes.c_float, x.tolist())]
    check(acl.aclnnTransQuantParam(*arrays, ctypes.byref(packed), ctypes.byref(count)))
    assert packed[: count.value] == pack_scale(scales, offsets).tolist() + [0] * 12
    ctypes.CDLL(None).free(packed)


def test_an_nz_weight_is_transposed_on_ascend310p(monkeypatch):
    monkeypatch.setenv("DOUGONG_TARGET", "Ascend310P")
    torch.manual_seed(0)
    x, weight = torch.randn(4, 32).half(), torch.randint(-9, 9, (32, 32), dtype=torch.int8)
    tensors = {"x": x, "weight": weight, "antiquantScale": torch.ones(32).half(), "y": x}
    absent = dict.fromkeys(["antiquantOffset", "quantScale", "quantOffset", "bias"])
    with Device() as device:
        values = {name: device.copy(tensor) for name, tensor in tensors.items()}
        values |= absent | {"antiquantGroupSize": 0}
        device.prepare("aclnnWeightQuantBatchMatmulV2", values, {"weight": as_nz})()
        found = values["y"].clone()
    torch.testing.assert_close(found, (x.float() @ weight.float().T).half())


BFLOAT16S = positive(3, 64, dtype=torch.bfloat16)
INT8_PRODUCT = {"x": [int8s(7, 32)], "weight": [int8s(3, 32, 64)], "bias": None}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("GroupedMatmulV3", INT8_PRODUCT | {"scale": [packed_scales(3, 64)]}),
        ("GroupedMatmulV5", INT8_PRODUCT | {"scale": [packed_scales(3, 64)]}),
        ("GroupedMatmulV5", INT8_PRODUCT | {"scale": [positive(3, 64)], "bias": [BFLOAT16S]}),
        ("GroupedMatmulFinalizeRoutingWeightNz", {"scale": BFLOAT16S, "bias": BFLOAT16S}),
    ],
)
def test_ascend910b_takes_dtypes_that_only_canns_source_lists(monkeypatch, name, change):
    name, trial = f"aclnn{name}", Trial("plain", torch.half)
    signature, case = SIGNATURES[name], cases_of(name)[0]
    inputs = draw_inputs(signature, case, trial)
    outputs = expected_outputs(signature, expect(signature, case, inputs))
    inputs |= {key: trial.draw(value) for key, value in change.items()}

    def result_on(target):
        monkeypatch.setenv("DOUGONG_TARGET", target)
        with Device() as device:
            values = place(device, inputs, outputs)
            device.prepare(name, values, case.formats)()
            return each(torch.clone, values["out"])

    torch.testing.assert_close(result_on("Ascend910B"), result_on("host"), rtol=0, atol=0)
