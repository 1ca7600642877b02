"""What the oracles of the quantising APIs cannot say: refusals, and a function without phases."""

import ctypes

import pytest

from helpers.support import MAY_SKIP

if MAY_SKIP:
    pytest.importorskip("torch")

from dataclasses import replace

import torch

from aclnn.cases import Trial
from aclnn.harness import cases_of, run_trial
from aclnn.library import Refusal, acl, array_of, check
from aclnn.quantised import ints, pack_scale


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
