"""How an oracle is declared, and the arguments that are drawn for it.

See docs/internals/aclnn-table.md.
"""

import inspect
from dataclasses import dataclass, field

import torch

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGERS = (torch.int32, torch.int64, torch.int8, torch.uint8, torch.int16)
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, torch.bool)

CASES = {}  # for each API, a list


@dataclass
class T:
    """A random tensor. A dim of "n" is 3, or 0 when empty tensors are tried. Without a shape it
    broadcasts with the others, and without a dtype it takes each of the case's. Without bounds it
    lies about 0, and grows when large magnitudes are tried."""

    shape: tuple | None = None
    dtype: torch.dtype | None = None
    low: float | None = None
    high: float | None = None  # which it stays below


class Each(tuple):
    """Values that a parameter takes in turn. Several of them go in step."""

    __slots__ = ()

    def __new__(cls, *values):
        return super().__new__(cls, values)


@dataclass
class Case:
    oracle: object
    arguments: dict
    dtypes: tuple = FLOATS
    skip: tuple = ()
    tolerance: float = 1
    in_float64: bool = False
    formats: dict = field(default_factory=dict)
    check: object = None

    def expect(self, values, **on_request):
        """The oracle takes the parameters that it names, or else the inputs in their order."""
        if inspect.isfunction(self.oracle) and not self.oracle.__module__.startswith("torch"):
            values = values | on_request
            takes_all = inspect.getfullargspec(self.oracle).varkw
            names = values if takes_all else inspect.signature(self.oracle).parameters
            results = self.oracle(**{name: values[name] for name in names if name in values})
        else:
            results = self.oracle(*values.values())
        return list(results) if isinstance(results, tuple) else [results]


def case(names, oracle, /, **arguments):
    options = {key: arguments.pop(key) for key in Case.__annotations__ if key in arguments}
    for name in names.split():
        CASES.setdefault(f"aclnn{name}", []).append(Case(oracle, arguments, **options))


@dataclass
class Trial:
    """One way of drawing a case's arguments."""

    variant: str
    dtype: torch.dtype
    turn: int = 0  # of each Each
    other_dtype: torch.dtype | None = None  # of the tensors after the first
    full_shape: tuple = (2, 3, 38)
    rows: int = 3  # a dim of "n"
    factor: int = 1  # of the other dims but those of 1
    n_drawn: int = 0

    def __str__(self):
        return f"{self.variant} {self.dtype} {self.other_dtype or ''} turn {self.turn}"

    def shape(self, spec):
        if spec.shape is not None:
            rows = 0 if self.variant == "empty" else self.rows
            sizes = {"n": rows, 1: 1}
            return tuple(sizes[dim] if dim in sizes else dim * self.factor for dim in spec.shape)
        if self.variant == "broadcast" and self.n_drawn:
            return [(38,), (3, 1), ()][self.n_drawn % 3]
        return (2, 0, 38) if self.variant == "empty" else self.full_shape

    def tensor(self, spec):
        shape = self.shape(spec)
        dtype = spec.dtype or (self.n_drawn and self.other_dtype) or self.dtype
        self.n_drawn += 1
        if dtype == torch.bool:
            return torch.rand(shape) < 0.5
        if spec.low is not None:
            values = spec.low + (spec.high - spec.low) * torch.rand(shape, dtype=torch.float64)
            return (values if dtype.is_floating_point else values.floor()).to(dtype)
        if dtype.is_complex:
            return torch.randn(shape, dtype=dtype)
        values = torch.randn(shape, dtype=torch.float64) * (2 if dtype.is_floating_point else 5)
        if self.variant == "large":
            values *= 10 ** (4 * torch.rand(shape))
        return (values if dtype.is_signed else values.abs()).to(dtype)

    def draw(self, spec):
        if isinstance(spec, Each):
            return self.draw(spec[self.turn % len(spec)])
        if isinstance(spec, list):
            return [self.draw(item) for item in spec]
        if isinstance(spec, T):
            return self.tensor(spec)
        return spec(self.dtype) if callable(spec) else spec

    def default(self, parameter):
        number = 1.5 if self.dtype.is_floating_point else True if self.dtype == torch.bool else 3
        specs = {"tensor": T(), "list": [T(), T()], "scalar": number, "scalars": [number, number]}
        assert parameter["kind"] in specs, f"the case must give {parameter['name']}"
        return specs[parameter["kind"]]


def trials(case):
    first = case.dtypes[0]
    turns = max([len(spec) for spec in case.arguments.values() if isinstance(spec, Each)] or [1])
    found = [Trial("plain", first, turn) for turn in range(turns)]
    found += [Trial("plain", dtype, turn) for turn, dtype in enumerate(case.dtypes[1:])]
    found += [Trial(variant, first) for variant in ("strided", "broadcast", "empty", "large")]
    found += [Trial("mixed", first, other_dtype=other) for other in case.dtypes[1::3]]
    return [trial for trial in found if trial.variant not in case.skip]
