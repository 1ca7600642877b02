"""The losses."""

import numpy as np
import torch
from torch.nn import functional as F

from aclnn.cases import FLOATS, Each, T, case

WORDS = ("none", "mean", "sum", "batchmean")
OPTIONS = {"in_float64": True, "skip": ("mixed",)}
ALIKE = {"in_float64": True, "skip": ("mixed", "broadcast"), "reduction": Each(0, 1, 2)}
BY_WORD = ALIKE | {"reduction": Each(*WORDS[:3])}
UNIT, SCORES = T(low=0, high=1), T(("n", 7))
WEIGHTS, CLASSES = T((7,), low=0.5, high=2), T(("n",), torch.int64, 0, 7)


def by_code(function, *names, **fixed):
    def oracle(self, target, reduction, **given):
        word = reduction if isinstance(reduction, str) else WORDS[reduction]
        options = fixed | {key: given[name] for key, name in (pair.split("=") for pair in names)}
        return function(*torch.broadcast_tensors(self, target), reduction=word, **options)

    return oracle


def signs(dtype):
    return (torch.randint(0, 2, (3, 7)) * 2 - 1).to(dtype)


case("L1Loss", by_code(F.l1_loss), reduction=Each(0, 1, 2), **OPTIONS)
case("LpLoss", by_code(F.l1_loss), p=1, **BY_WORD)
case("MseLoss", by_code(F.mse_loss), reduction=Each(0, 1, 2), **OPTIONS)
for code, reduced in enumerate([lambda x: x, lambda x: x.mean(0), lambda x: x.sum(0)]):
    case(
        "MseLossOut",
        lambda self, target, reduced=reduced: reduced((self - target) ** 2),
        reduction=code,
        **OPTIONS,
    )
case("HuberLoss", lambda self, target: F.huber_loss(self, target, "none", 1.5), delta=1.5, **ALIKE)
case(
    "SmoothL1Loss", by_code(F.smooth_l1_loss, "beta=beta"), beta=Each(1.5, 0.25, 1.0, 0.0), **ALIKE
)
case(
    "SoftMarginLoss",
    by_code(F.soft_margin_loss),
    self=T((3, 7), low=-200, high=200),
    target=signs,
    **ALIKE,
)
case("HingeLoss", lambda predict, target: (1 - predict * target).relu(), **OPTIONS)
case(
    "HingeEmbeddingLoss",
    lambda input, target, reduction: F.hinge_embedding_loss(
        input, target, 0.5, reduction=reduction
    ),
    input=T((3, 7)),
    target=signs,
    margin=0.5,
    **BY_WORD,
)
case(
    "KlDiv",
    by_code(F.kl_div, "log_target=logTarget"),
    target=UNIT,
    logTarget=Each(False, True, False),
    reduction=Each(0, 1, 2, 3),
    **OPTIONS,
)
case(
    "KlDiv",
    by_code(F.kl_div),
    self=T((3, 7)),
    target=lambda dtype: signs(dtype).relu(),
    logTarget=False,
    **ALIKE,
)
case(
    "GaussianNllLoss",
    F.gaussian_nll_loss,
    input=T((3, 7)),
    target=Each(T((3, 7)), T((3, 1))),
    full=Each(True, False),
    eps=0.25,
    var=Each(T((3, 7), low=0, high=2), T((3, 1), low=0, high=2), T((3,), low=0, high=2)),
    **BY_WORD,
)
case(
    "BinaryCrossEntropy",
    by_code(F.binary_cross_entropy, "weight=weight"),
    self=UNIT,
    target=UNIT,
    weight=Each(None, UNIT),
    **ALIKE,
)
case(
    "BinaryCrossEntropy",
    by_code(F.binary_cross_entropy),
    self=lambda dtype: signs(dtype).relu(),
    target=T((3, 7), low=0, high=1),
    weight=None,
    **ALIKE,
)
case(
    "BinaryCrossEntropyWithLogits",
    by_code(F.binary_cross_entropy_with_logits, "weight=weight", "pos_weight=positive"),
    target=UNIT,
    weight=Each(None, UNIT),
    positive=Each(T((38,), low=0, high=3), None),
    **ALIKE,
)


def nll_loss(self, target, weight, reduction, **given):
    forward = (
        torch.ops.aten.nll_loss2d_forward if self.dim() == 4 else torch.ops.aten.nll_loss_forward
    )
    loss, total = forward(self, target, weight, reduction, given["ignoreIndex"])
    return loss, total if reduction else given["totalWeightOut"]


def cross_entropy(input, target, weight, reduction, **given):
    options = {"ignore_index": given["ignoreIndex"], "label_smoothing": given["labelSmoothing"]}
    return F.cross_entropy(
        input, target, weight, reduction=reduction, **options
    ), input.log_softmax(1)


def multilabel(self, target, reduction):
    return torch.ops.aten.multilabel_margin_loss_forward(self, target, reduction)


PICKS = {"weight": WEIGHTS, "ignoreIndex": Each(-100, 2), "totalWeightOut": T(())} | ALIKE
case(
    "NLLLoss",
    nll_loss,
    self=Each(SCORES, T((40, 7)), T((7,))),
    target=Each(CLASSES, T((40,), torch.int64, 0, 7), T((), torch.int64, 0, 7)),
    **PICKS,
)
case("NLLLoss2d", nll_loss, self=T((2, 7, 3, 4)), target=T((2, 3, 4), torch.int64, 0, 7), **PICKS)
case(
    "CrossEntropyLoss",
    cross_entropy,
    input=T((40, 7)),
    target=T((40,), torch.int64, 0, 7),
    weight=Each(None, WEIGHTS),
    ignoreIndex=2,
    labelSmoothing=Each(0.0, 0.25, 0.5, 0.125, 0.0),
    lseSquareScaleForZloss=0.0,
    returnZloss=False,
    **BY_WORD,
)
case(
    "MultilabelMarginLoss",
    multilabel,
    self=Each(T((5, 7)), T((7,))),
    target=Each(T((5, 7), torch.int64, -1, 7), T((7,), torch.int64, -1, 7)),
    **ALIKE,
)


def local_terms(x, target, peak):
    """For the classes 4 to 10."""
    shifted, is_here = x - peak[:, None], (target >= 4) & (target < 11)
    classes = (target - 4) * is_here
    predicted = shifted[torch.arange(len(x)), classes] * is_here
    return (
        predicted.float(),
        shifted.exp().sum(1).float(),
        shifted.exp().float(),
        classes,
        (~is_here).int(),
    )


def linear_terms(input, weight, target):
    x = input @ weight.T
    predicted, total, _, classes, mask = local_terms(x, target, x.amax(1))
    bits = np.packbits(F.pad(mask, (0, 4), value=1).numpy(), bitorder="little")
    return x.amax(1).float(), total, predicted, torch.from_numpy(bits), classes, x


def loss_from_terms(logits, **_):
    return F.cross_entropy(
        logits, torch.ones(5, dtype=torch.int64), reduction="none"
    ), logits.softmax(1)


PART = {
    "vocabStartIndex": 4,
    "target": T((20,), torch.int32, 0, 15),
    "in_float64": True,
    "skip": ("mixed", "large"),
}
LOGITS = torch.arange(35.0).view(5, 7).sin() * 3
SHIFTED = LOGITS - LOGITS.amax(1, keepdim=True)
case(
    "CrossEntropySumExpAndIndexLogit",
    local_terms,
    x=T((20, 7)),
    peak=T((20,)),
    vocabEndIndex=11,
    dtypes=FLOATS[::2],
    **PART,
)
case(
    "FusedLinearOnlineMaxSum",
    linear_terms,
    input=T((20, 5)),
    weight=T((7, 5)),
    vocabEndIndex=10,
    dtypes=FLOATS[1:3],
    **PART,
)
case(
    "FusedCrossEntropyLossWithMaxSum",
    loss_from_terms,
    logitsMax=LOGITS.amax(1),
    sumExpLogits=SHIFTED.exp().sum(1),
    predictedLogits=SHIFTED[:, 1],
    labelSmoothing=0.0,
    inputOptional=None,
    weightOptional=None,
    logits=LOGITS,
    dtypes=FLOATS[:1],
)


def ctc_loss(**given):
    """PyTorch leaves unwritten the forward variables past a sequence's ends."""
    losses, alphas = torch._ctc_loss(*given.values())
    if given["zeroInfinity"]:
        losses = losses.nan_to_num(posinf=0)
    for alpha, steps, labels in zip(
        alphas, given["inputLengths"], given["targetLengths"], strict=True
    ):
        alpha[steps:] = alpha[:, 2 * labels + 1 :] = -torch.inf
    return losses, alphas


CTC_INPUTS = {
    "logProbs": T((9, 4, 5), low=-4, high=0),
    "targets": Each(T((4, 6), torch.int64, 1, 4), T((12,), torch.int32, 1, 4)),
    "inputLengths": [9, 7, 2, 5],
    "targetLengths": [5, 3, 4, 0],
}
case(
    "CtcLoss",
    ctc_loss,
    **CTC_INPUTS,
    blank=Each(0, 4),
    zeroInfinity=Each(False, True),
    **OPTIONS,
)
