"""Runs one trial of a case, and compares the outputs with the oracle's."""

import importlib
import pkgutil

import torch

from aclnn import oracles
from aclnn.cases import CASES
from aclnn.library import FILLER, SIGNATURES, Device

# Relative, and absolute beside results of about 1.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
TOLERANCES |= {torch.complex128: 1e-9, torch.complex64: 2e-5}

for module in pkgutil.iter_modules(oracles.__path__):
    importlib.import_module(f"{oracles.__name__}.{module.name}")


def cases_of(name):
    return CASES.get(name) or CASES.get(SIGNATURES[name]["base"], [])


def each(function, value):
    """Applies it to a tensor, or to those of a list."""
    if isinstance(value, list):
        return [each(function, item) for item in value]
    return function(value) if isinstance(value, torch.Tensor) else value


def members(value):
    return value if isinstance(value, list) else [value]


def outputs_of(signature):
    by_label = {p["label"]: p for p in signature["parameters"]}
    return [by_label[label] for label in signature["outputs"]]


def draw_inputs(signature, case, trial):
    """An output is an input too if the case gives it, or the row knows it by another name."""
    return {
        p["name"]: trial.draw(
            case.arguments[p["name"]] if p["name"] in case.arguments else trial.default(p)
        )
        for p in signature["parameters"]
        if p["result"] != p["name"] or p["name"] in case.arguments
    }


def expect(signature, case, inputs):
    if not signature["is_foreach"]:
        return case.expect(inputs)
    lists = {name: value for name, value in inputs.items() if isinstance(value, list)}
    rows = zip(*lists.values(), strict=True)
    results = [
        case.expect(inputs | dict(zip(lists, row, strict=True)), index=index)
        for index, row in enumerate(rows)
    ]
    return [None if column[0] is None else list(column) for column in zip(*results, strict=True)]


def expect_in_float64(signature, case, inputs, dtype):
    def widen(x):
        return x.double() if x.is_floating_point() else x

    results = expect(signature, case, {name: each(widen, x) for name, x in inputs.items()})
    return each(lambda y: y.to(dtype) if y.dtype == torch.float64 else y, results)


def expected_outputs(signature, results):
    return dict(zip([p["name"] for p in outputs_of(signature)], results, strict=True))


def place(device, inputs, expected, is_strided=False):
    """Every argument, in the device's memory."""
    outputs = {
        key: each(lambda y: device.empty(y.shape, y.dtype, is_strided), result)
        for key, result in expected.items()
        if key not in inputs
    }
    return outputs | {k: each(lambda x: device.copy(x, is_strided), x) for k, x in inputs.items()}


def fits(result, target):
    return all(
        y.shape == x.shape and torch.can_cast(y.dtype, x.dtype)
        for y, x in zip(members(result), members(target), strict=True)
    )


def assert_close(found, expected, factor):
    tolerance = factor * max(TOLERANCES.get(x.dtype, 0) for x in (found, expected))
    if not tolerance and found.is_floating_point():
        found, expected = found.float(), expected.float()
    torch.testing.assert_close(
        found, expected.to(found.dtype), rtol=tolerance, atol=tolerance, equal_nan=True
    )


def assert_gaps_untouched(view):
    elements = torch.empty(0, dtype=torch.uint8).set_(view.untyped_storage())
    assert (elements.view(-1, view.itemsize)[2::2] == FILLER).all(), "a gap was written"


def run_trial(name, case, trial):
    """False if it does not apply: the result would not fit the tensor that it overwrites."""
    signature, is_strided = SIGNATURES[name], trial.variant == "strided"
    torch.manual_seed(trial.turn)
    inputs = draw_inputs(signature, case, trial)
    copies = {key: each(torch.clone, value) for key, value in inputs.items()}
    if case.in_float64 and trial.dtype.is_floating_point:
        results = expect_in_float64(signature, case, copies, trial.dtype)
    else:
        results = expect(signature, case, copies)
    expected = expected_outputs(signature, results)
    if not all(inputs.get(key) is None or fits(y, inputs[key]) for key, y in expected.items()):
        return False

    with Device() as device:
        values = place(device, inputs, expected, is_strided)
        device.prepare(name, values, case.formats)()
        for key in expected if is_strided else ():
            each(assert_gaps_untouched, values[key])
        found = {key: each(torch.clone, value) for key, value in values.items()}

    if case.check:
        case.check(**found)
    for key, wanted in ({} if case.check else inputs | expected).items():
        for x, y in zip(members(found[key]), members(wanted), strict=True):
            if isinstance(y, torch.Tensor):
                assert_close(x, y, case.tolerance if key in expected else 0)
    return True
