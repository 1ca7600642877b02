"""The library's operators, as `dougong ops` describes them, and why some have no case."""

import re
from dataclasses import dataclass
from functools import cache

from dougong._library import call_for_text, lib

ONNX, MICROSOFT = "ai.onnx", "com.microsoft"
LATEST_OPSET = 28  # that ONNX Runtime reads

EXCUSES = {
    (ONNX, "Scatter"): "deprecated, and read as ScatterElements",
    (ONNX, "Upsample"): "deprecated, and read as Resize",
    (ONNX, "Optional"): "moves no data",
    (ONNX, "OptionalGetElement"): "moves no data",
    (ONNX, "OptionalHasElement"): "moves no data",
    (MICROSOFT, "GridSample"): "read as ONNX's GridSample",
    (MICROSOFT, "MoE"): "the suite moe races such layers",
    (MICROSOFT, "QMoE"): "the suite moe races such layers",
}


@dataclass(frozen=True)
class Operator:
    name: str
    domain: str
    opset: int  # the first that has it
    inputs: list[list[str]]  # the dtypes of each one that is required
    is_variadic: bool
    is_elementwise: bool


def parse(description: str) -> Operator:
    heading = re.match(r"(\w+) \((\S+), from opset (\d+)\)", description)
    assert heading
    inputs: dict[str, list[str]] = {}
    ports = description.partition("\nInputs\n")[2].partition("\nOutputs\n")[0]
    for port, dtypes in re.findall(r"^  (\w+)(?: \(one or more\))?: (.*)", ports, re.MULTILINE):
        inputs[port] = inputs.get(dtypes.removeprefix("as ")) or re.split(", | or ", dtypes)
    return Operator(
        heading[1],
        heading[2],
        int(heading[3]),
        list(inputs.values()),
        is_variadic="(one or more)" in ports,
        is_elementwise="\nSharding\n  ab,b -> ab." in description,
    )


@cache
def operators() -> dict[tuple[str, str], Operator]:
    """By domain and name."""
    lines = call_for_text(lib.dg_describe_ops, None).splitlines()
    names = dict.fromkeys(line.split()[0] for line in lines)
    texts = (call_for_text(lib.dg_describe_ops, name.encode()) for name in names)
    # Two domains may have operators of one name.
    found = (parse(part) for text in texts for part in re.split(r"\n(?=\w+ \(\S+, from)", text))
    return {(operator.domain, operator.name): operator for operator in found}


def excuse(operator: Operator) -> str | None:
    """Why it needs no case."""
    if operator.domain not in (ONNX, MICROSOFT) or operator.opset > LATEST_OPSET:
        return "ONNX Runtime has no counterpart"
    return EXCUSES.get((operator.domain, operator.name))
