import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from aclnn.cases import Each, case
from aclnn.gradients import ALIKE, cast, positive, small

SIGNED, POSITIVE = small("n", 7), positive("n", 7)
STATE = {"var": SIGNED, "grad": SIGNED, "m": SIGNED, "v": POSITIVE, **ALIKE}
# Numbers that bfloat16 holds, as it does the betas' squares.
SETTINGS = {"lr": 0.125, "beta1": 0.75, "beta2": 0.875, "eps": 2**-6, "weightDecay": 0.25}
FLAGS = {"amsgrad": Each(True, False, False), "maximize": Each(False, True, False)}
PEAK = Each(POSITIVE, None, POSITIVE)


def third_step(var, grad, m, v, peak=None, amsgrad=False, maximize=False, **changes):
    options = {"lr": 0.125, "beta1": 0.75, "beta2": 0.875, "eps": 2**-6, "weight_decay": 0.25}
    options |= {"decoupled_weight_decay": True, "amsgrad": amsgrad, "maximize": maximize}
    steps = [torch.tensor(changes.pop("step", 2.0))]
    adam([var], [grad], [m], [v], [peak] * amsgrad, steps, foreach=False, **options | changes)
    return var, m, v, peak


def adamw(var, grad, m, v, peak, amsgrad, maximize):
    return third_step(var, grad, m, v, peak, amsgrad, maximize)


def tensorflow(var, grad, m, v, useNesterov):
    old = var.clone()
    third_step(var, grad, m, v, step=1.0, weight_decay=0, eps=2**-6 / (1 - 0.875**2) ** 0.5)
    if useNesterov:
        var = old + (var - old) / m * m.lerp(grad, 0.25)
    return var, m, v


def scaled(var, grad, m, v, peak, gradScale, found, amsgrad, maximize):
    if found:
        return var, m, v, peak
    return adamw(var, grad / (gradScale or 1), m, v, peak, amsgrad, maximize)


def averaged(var, grad, m, v, average, mode, biasCorrection):
    third_step(var, grad, m, v, decoupled_weight_decay=mode, step=2.0 if biasCorrection else 1e6)
    return var, m, v, var.lerp(average, 0.9)


def descend(var, grad, velocity, gradScale, nesterov, maximize, isFirstStep):
    grad, buffers = grad / (gradScale or 1), [None if isFirstStep else velocity]
    options = {"weight_decay": 0.25, "lr": 0.125, "dampening": 0.5, "foreach": False}
    momentum = 0 if velocity is None else 0.75
    sgd([var], [grad], buffers, momentum=momentum, nesterov=nesterov, maximize=maximize, **options)
    return var, grad, buffers[0]


TENSORS = {
    key: cast(torch.tensor([value]))
    for key, value in (SETTINGS | {"power1": 0.75**2, "power2": 0.875**2}).items()
}
case("ApplyAdam", tensorflow, useLocking=False, useNesterov=Each(False, True), **STATE, **TENSORS)
case(
    "ApplyAdamW",
    lambda var, grad, m, v, peak, amsgrad, maximize: adamw(
        var, grad, m, v, peak, amsgrad, maximize
    )[:3],
    peak=PEAK,
    **STATE | TENSORS | FLAGS,
)
STEP = Each(torch.tensor([2]), torch.tensor(2.0))
case("ApplyAdamWV2", adamw, peak=PEAK, step=STEP, **STATE | SETTINGS | FLAGS)
case(
    "ApplyFusedEmaAdam",
    averaged,
    average=SIGNED,
    step=torch.tensor([3]),
    emaDecay=0.9,
    mode=Each(0, 1),
    biasCorrection=Each(True, True, False),
    **STATE | SETTINGS,
)

LISTS = {"var": [SIGNED] * 2, "grad": [SIGNED] * 2, "gradScale": Each(torch.tensor([4.0]), None)}
case(
    "FusedAdamw",
    scaled,
    m=[SIGNED] * 2,
    v=[POSITIVE] * 2,
    peak=Each([POSITIVE] * 2, None, [POSITIVE] * 2),
    step=[torch.tensor([2.0])] * 2,
    found=Each(torch.zeros(1), None, None, torch.ones(1)),
    **LISTS | SETTINGS | FLAGS | ALIKE,
)
case(
    "FusedSgd",
    descend,
    velocity=Each(*[[SIGNED] * 2] * 3, None),
    momentum=0.75,
    dampening=0.5,
    nesterov=Each(False, True, False, False),
    maximize=Each(False, True, True),
    isFirstStep=Each(False, False, True, False),
    **LISTS | SETTINGS | ALIKE,
)
