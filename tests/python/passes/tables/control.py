"""The table for inlining branches."""

import numpy as np

from passes.pass_cases import Case


def choose(result, condition, then, otherwise):
    """An If. Each branch is a text whose last node defines its output."""
    outputs = [branch.split(";")[-1].split("=")[0] for branch in (then, otherwise)]
    return f"""{result} = If({condition}) <then_branch = t () => ({outputs[0]}) {{ {then} }},
                                      else_branch = e () => ({outputs[1]}) {{ {otherwise} }}>"""


def squeeze(y, x):
    """As TorchScript writes x.squeeze(-1)."""
    return f"{y}_size = Shape<start=-1>({x}); {y}_is = Equal({y}_size, [1]);" + choose(
        y, f"{y}_is", f"{y}_t = Squeeze({x}, [-1])", f"{y}_e = Identity({x})"
    )


X = "float[B,6] x"
FLAGS = {"yes": np.array(True), "no": np.array(False)}

INLINE_BRANCHES = [
    Case(
        "true",
        X,
        choose("y", "yes", "a = Mul(x, 3); b = Exp(a)", "c = Neg(x)"),
        "Mul Exp",
        weights=FLAGS,
    ),
    Case(
        "false",
        X,
        "p = Abs(x);" + choose("y", "no", "a = Exp(p)", "c = Neg(x)"),
        "Neg",
        weights=FLAGS,
    ),
    Case("squeeze", "float[B,1] x", squeeze("y", "x"), "Squeeze"),
    Case("nothing to squeeze", X, squeeze("y", "x"), "Identity"),
    Case(
        "one decides the next",
        "float[B,1,1] x",
        f"{squeeze('a', 'x')}; {squeeze('y', 'a')}",
        "Squeeze Squeeze",
    ),
    Case("a size that may be 1", "float[B,S] x", squeeze("y", "x")),
    Case(
        "a condition that is fed",
        f"{X}, bool c",
        choose("y", "c", "a = Exp(x)", "b = Neg(x)"),
        feeds={"c": np.array(True)},
    ),
]
