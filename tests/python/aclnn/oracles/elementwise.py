import math

import torch

from aclnn.cases import ALL, FLOATS, INTEGERS, NUMBERS, Each, T, case

BITS = (*INTEGERS, torch.bool)
ONE_DTYPE = {"skip": ("mixed",)}


def special(dtype):
    values = torch.tensor([0.0, -0.0, 1, -1, 2.5, -0.5, 8, math.inf, -math.inf, math.nan])
    return values.to(dtype) if dtype.is_floating_point else values[:7].to(dtype)


def special_column(dtype):
    return special(dtype)[:, None]


def at_edges(names, oracle, **arguments):
    """Every pair of special values, if the API has two operands."""
    skip = ("strided", "broadcast", "empty", "large", "mixed")
    operands = {"self": special_column, "other": special}
    case(names, oracle, dtypes=(torch.float32, torch.float64), skip=skip, **operands | arguments)


# ---- Of one number ----

for name in (
    *("Sqrt", "Reciprocal", "Exp", "Expm1", "Log", "Log2", "Log10", "Log1p", "Sin", "Cos", "Tan"),
    *("Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Erf", "Erfc", "Sigmoid"),
):
    case(f"{name} Foreach{name}", getattr(torch, name.lower()), dtypes=ALL)
    at_edges(name, getattr(torch, name.lower()))
for name in ("Rsqrt", "Exp2", "Asinh", "Acosh", "Atanh", "Erfinv", "Lgamma", "Digamma", "Sinc"):
    case(name, getattr(torch, name.lower()), dtypes=ALL, in_float64=name in {"Digamma", "Sinc"})
    at_edges(name, getattr(torch, name.lower()))
for name in ("Abs", "Neg", "Sign", "Square", "Ceil", "Floor", "Trunc", "Round", "Signbit"):
    case(name, getattr(torch, name.lower()), dtypes=NUMBERS)
    at_edges(name, getattr(torch, name.lower()))
for name in ("IsFinite", "IsPosInf", "IsNegInf"):
    case(name, getattr(torch, name.lower()), dtypes=ALL, self=Each(T(), special))
case("IsInf", torch.isinf, dtypes=ALL, x=Each(T(), special))
case("Erfinv", torch.erfinv, self=T(low=-1, high=1))
case("Frac", torch.frac)
case("RoundDecimals", lambda self, decimals: self.round(decimals=decimals), decimals=Each(1, -1, 0))
case(
    "NanToNum",
    torch.nan_to_num,
    dtypes=ALL,
    self=Each(T(), special),
    forNan=1.5,
    posinf=9.0,
    neginf=-7.0,
)
case(
    "Cast",
    lambda self, to: self.to(to),
    dtypes=ALL,
    self=T(low=0, high=100),
    to=Each(*ALL[1:], torch.float8_e5m2, torch.float32),
)

COMPLEX = (torch.complex64, torch.complex128)


case("Complex", torch.complex, dtypes=(torch.float32, torch.float64), skip=("mixed",))
case("Polar", torch.polar, dtypes=(torch.float32, torch.float64), skip=("mixed",))
case("Real", lambda self: self.real.clone(), dtypes=COMPLEX)
case("Real", torch.real)
case("AngleV2", torch.angle, dtypes=NUMBERS)
case("AngleV2", torch.angle, dtypes=COMPLEX)

# ---- Arithmetic ----

case(
    "Add Adds AddV3 InplaceAddV3",
    lambda self, other, alpha: torch.add(self, other, alpha=alpha),
    dtypes=ALL,
)
case("Add", lambda self, other: self + other, alpha=1)
case("Sub Subs", lambda self, other, alpha: torch.sub(self, other, alpha=alpha), dtypes=NUMBERS)
case("Rsub Rsubs", lambda self, other, alpha: torch.rsub(self, other, alpha=alpha), dtypes=NUMBERS)
case("AddRelu", lambda self, other, alpha: self.add(other, alpha=alpha).relu(), dtypes=NUMBERS)
case("Mul Muls", torch.mul, dtypes=ALL)
case(
    "Addcmul",
    lambda self, tensor1, tensor2, value: self.addcmul(tensor1, tensor2, value=value),
    dtypes=NUMBERS,
)
case("Addcdiv", lambda self, tensor1, tensor2, value: self.addcdiv(tensor1, tensor2, value=value))
case("Lerp", torch.lerp, skip=("mixed",), tolerance=2)
case("Lerps", torch.lerp, weight=Each(0.25, 1.0, 1.5), skip=("mixed",))
case(
    "MaskedScale",
    lambda self, mask, scale: self * mask * scale,
    mask=T(None, torch.uint8, 0, 2),
    scale=2.0,
)
case(
    "Scale",
    lambda x, scale, bias: x * scale[..., None] + (0 if bias is None else bias[..., None]),
    x=T(("n", 4, 5, 2)),
    scale=T((4, 5)),
    bias=Each(T((4, 5)), None),
    axis=Each(1, -3),
    numAxes=2,
    scaleFromBlob=Each(True, False),
    skip=("mixed",),
    in_float64=True,
)

DIVISOR = T(low=1, high=9)
case("Div Divs", torch.div, dtypes=ALL)
for names, oracle in {
    "FloorDivide FloorDivides": torch.floor_divide,
    "FmodTensor FmodScalar": torch.fmod,
    "RemainderTensorTensor RemainderTensorScalar": torch.remainder,
}.items():
    of_tensors, of_scalar = names.split()
    case(names, oracle, in_float64=True)
    case(of_tensors, oracle, dtypes=INTEGERS, other=Each(DIVISOR, T(low=-9, high=-1)))
    case(of_scalar, oracle, dtypes=INTEGERS)
    at_edges(of_tensors, oracle)
case("RemainderScalarTensor", torch.remainder, dtypes=NUMBERS, other=DIVISOR)


def divide(self, other, mode):
    return self.div(other, rounding_mode=[None, "trunc", "floor"][mode])


case("DivMod", divide, dtypes=NUMBERS, other=DIVISOR, mode=Each(2, 1, 0), in_float64=True)
case("DivMods", divide, dtypes=NUMBERS, mode=Each(2, 1, 0), in_float64=True)
case("Gcd", torch.gcd, dtypes=INTEGERS)

case("PowTensorTensor PowScalarTensor", torch.pow, dtypes=NUMBERS)
case("PowTensorScalar", torch.pow, other=Each(1.7, 2, 3, 0.5, -0.5, -1, -2, 0))
case("PowTensorScalar", torch.pow, dtypes=INTEGERS, other=Each(3, 0.5))
for name in ("Atan2", "LogAddExp", "LogAddExp2", "Maximum", "Minimum"):
    case(name, getattr(torch, name.lower()), dtypes=ALL if "imum" in name else FLOATS)
    at_edges(name, getattr(torch, name.lower()))
case("XLogYTensor XLogYScalarOther XLogYScalarSelf", torch.xlogy, dtypes=NUMBERS)
at_edges("XLogYTensor", torch.xlogy)
case("Xlog1py", torch.special.xlog1py)

case("Clamp", torch.clamp, dtypes=NUMBERS, low=Each(1, None, 2.5), high=Each(3, 2, None))
case("Hardtanh", torch.clamp, dtypes=NUMBERS, low=1, high=3)
case("ClampTensor", torch.clamp, dtypes=NUMBERS)
case("ClampMin ClampMinTensor", torch.clamp_min, dtypes=NUMBERS)
case("ClampMax ClampMaxTensor", torch.clamp_max, dtypes=NUMBERS)
LISTS = Each([T(), T()], [T()] * 30, [T()])
case("Sum AddN", lambda tensors: sum(tensors), tensors=LISTS, dtypes=NUMBERS, in_float64=True)
case("MaxN", lambda tensors: torch.maximum(*tensors), dtypes=NUMBERS)
case("MinN", lambda tensors: torch.minimum(*tensors), dtypes=NUMBERS)


def update_scale(scale, growthTracker, foundInf):
    torch._amp_update_scale_(scale, growthTracker, foundInf, 2.0, 0.5, 3)
    return scale, growthTracker


case(
    "AmpUpdateScale",
    update_scale,
    dtypes=(torch.float32,),
    scale=Each(*torch.tensor([[8.0], [8.0], [8.0], [3e38]])),
    growthTracker=Each(*torch.tensor([[0], [2], [1], [2]], dtype=torch.int32)),
    foundInf=Each(*torch.tensor([[0.0], [0.0], [1.0], [0.0]])),
    growthFactor=2.0,
    backoffFactor=0.5,
    growthInterval=3,
)

# ---- Comparisons, logic and bits ----

for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge"):
    case(f"{name}Tensor {name}Scalar", getattr(torch, name.lower()), dtypes=ALL)
    case(
        f"{name}Scalar",
        getattr(torch, name.lower()),
        self=lambda t: torch.tensor([0.1], dtype=t),
        other=0.1,
    )
    at_edges(f"{name}Tensor", getattr(torch, name.lower()))
case(
    "IsClose",
    torch.isclose,
    dtypes=(torch.float32, *INTEGERS),
    rtol=0.5,
    atol=0.3,
    equalNan=False,
    **ONE_DTYPE,
)
at_edges("IsClose", torch.isclose, rtol=0.1, atol=0.0, equalNan=Each(True, False))
SEARCH = {"dtypes": INTEGERS + FLOATS, "assumeUnique": False, "invert": Each(False, True)}
case(
    "IsInScalarTensor", lambda other, self, invert: torch.isin(other, self, invert=invert), **SEARCH
)
case(
    "IsInTensorScalar", lambda self, other, invert: torch.isin(self, other, invert=invert), **SEARCH
)
case("SWhere", torch.where, dtypes=ALL, condition=T(None, torch.bool))
MASK = T(None, torch.bool)
case("InplaceMaskedFillScalar", torch.masked_fill, dtypes=ALL, self=T(), mask=MASK)
case(
    "InplaceMaskedFillTensor",
    torch.masked_fill,
    dtypes=ALL,
    self=T(),
    mask=MASK,
    value=T(()),
    **ONE_DTYPE,
)
case("LogicalNot", torch.logical_not, dtypes=INTEGERS + FLOATS)
case("BitwiseNot", torch.bitwise_not, dtypes=BITS)
for name in ("And", "Or", "Xor"):
    case(f"Logical{name}", getattr(torch, f"logical_{name.lower()}"), dtypes=BITS + FLOATS)
    case(
        f"Bitwise{name}Tensor Bitwise{name}Scalar",
        getattr(torch, f"bitwise_{name.lower()}"),
        dtypes=BITS,
    )
case("BitwiseAndTensorOut", torch.bitwise_and, dtypes=BITS)
case("LeftShift LeftShifts", torch.bitwise_left_shift, dtypes=INTEGERS)
case("RightShift", torch.bitwise_right_shift, dtypes=INTEGERS)
