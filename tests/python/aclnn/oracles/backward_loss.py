import torch
from torch.nn import functional as F

from aclnn.cases import Each, T, case
from aclnn.gradients import ALIKE, autograd, cast, fixed, positive, small
from aclnn.oracles.loss import CTC_INPUTS

aten = torch.ops.aten
WORDS = ["none", "mean", "sum", "batchmean"]
ROWS = small("n", 7)
SHARES = T(("n", 7), low=0.05, high=0.95)


def pointwise(name, loss, /, *, wrt=0, reductions=3, **arguments):
    """`loss` takes `self` and `target`, and the other arguments by name."""
    tensors = {"self": T(("n", 7)), "target": T(("n", 7))}

    def oracle(dy, self, target, reduction, **values):
        others = {key: values[key] for key in arguments.keys() - tensors}
        function = lambda x, y: loss(x, y, reduction=WORDS[reduction], **others)  # noqa: E731
        return autograd(function, dy, self, target)[wrt]

    dy = Each(ROWS, *[small()] * (reductions - 1))
    case(name, oracle, dy=dy, reduction=Each(*range(reductions)), **ALIKE, **tensors | arguments)


def divergence(x, y, reduction, logTarget):
    return F.kl_div(x, y, reduction=reduction, log_target=logTarget)


def of_logits(x, y, reduction, weight, positive):
    return F.binary_cross_entropy_with_logits(
        x, y, weight, reduction=reduction, pos_weight=positive
    )


pointwise("L1LossBackward", F.l1_loss)
for beta in (1.5, 0.0):
    pointwise("SmoothL1LossBackward", F.smooth_l1_loss, beta=beta)
pointwise("MseLossBackward", F.mse_loss)
pointwise(
    "SoftMarginLossBackward",
    lambda x, y, reduction: F.soft_margin_loss(x, y.detach(), reduction=reduction),
    self=ROWS,
    target=ROWS,
)
for wrt, name in enumerate(("KlDivBackward", "KlDivTargetBackward")):
    for is_log in (False, True):
        pointwise(name, divergence, wrt=wrt, reductions=4, target=SHARES, logTarget=is_log)
WEIGHT = Each(positive(7), None)
pointwise(
    "BinaryCrossEntropyBackward", F.binary_cross_entropy, self=SHARES, target=SHARES, weight=WEIGHT
)
for wrt, name in enumerate(("WithLogitsBackward", "WithLogitsTargetBackward")):
    pointwise(
        f"BinaryCrossEntropy{name}",
        of_logits,
        wrt=wrt,
        target=SHARES,
        weight=WEIGHT,
        positive=Each(positive(7), positive(7), None),
    )

for name, function, rest in (
    ("NLLLossBackward", aten.nll_loss_backward, ()),
    ("NLLLoss2dBackward", aten.nll_loss2d_backward, (2, 4)),
):
    case(
        name,
        function,
        dy=Each(small(6, *rest), small(), small()),
        self=T((6, 3, *rest)),
        target=T((6, *rest), torch.int64, 0, 3),
        weight=positive(3),
        reduction=Each(0, 1, 2),
        ignoreIndex=1,
        totalWeight=positive(),
        **ALIKE,
    )

LOGITS = fixed(6, 5)
case(
    "CrossEntropyLossGrad",
    lambda dy, target, weight, reduction, labelSmoothing: autograd(
        lambda x: F.cross_entropy(
            x, target, weight, ignore_index=1, reduction=reduction, label_smoothing=labelSmoothing
        ),
        dy,
        LOGITS,
    ),
    dy=Each(small(6), small(), small()),
    y=cast(LOGITS.log_softmax(1)),
    target=torch.tensor([0, 4, 1, 2, 2, 3]),
    weight=Each(positive(5), positive(5), None),
    gradZlossOptional=None,
    lseForZlossOptional=None,
    reduction=Each("none", "mean", "sum"),
    ignoreIndex=1,
    labelSmoothing=Each(0.0, 0.25, 0.25, 0.25, 0.0),
    lseSquareScaleForZloss=0.0,
    **ALIKE,
)

# The rows 1 and 8 have their targets on another device, and so only the loss's first term.
HIDDEN, TABLE, CLASSES = fixed(10, 4), fixed(5, 4), torch.arange(10) % 5
SCORES = HIDDEN @ TABLE.T
IS_HERE = torch.tensor([i not in {1, 8} for i in range(10)])
case(
    "FusedLinearCrossEntropyLossGrad",
    lambda dy, x, weight: autograd(
        lambda x, w: (x @ w.T).logsumexp(1) - (x * w[CLASSES]).sum(1) * IS_HERE, dy, x, weight
    ),
    dy=T((10,), torch.float32, -2, 2),
    x=cast(HIDDEN),
    weight=cast(TABLE),
    targetMask=torch.tensor([2, 1], dtype=torch.uint8),
    classes=CLASSES,
    labelSmoothing=0.0,
    peak=SCORES.amax(1).float(),
    total=(SCORES - SCORES.amax(1, keepdim=True)).exp().sum(1).float(),
    softmax=Each(None, SCORES.softmax(1).float()),
    dtypes=(torch.float32, torch.float16, torch.bfloat16),
    **ALIKE,
)


def ctc(gradOut, logProbs, targets, inputLengths, targetLengths, blank, zeroInfinity):
    lengths = (inputLengths, targetLengths)
    return autograd(
        lambda x: F.ctc_loss(x, targets.long(), *lengths, blank, "none", zeroInfinity),
        gradOut,
        logProbs,
    )


case(
    "CtcLossBackward",
    ctc,
    gradOut=small(4),
    **CTC_INPUTS,
    negLogLikelihood=T((4,)),
    logAlpha=T((4, 9, 11)),
    blank=Each(0, 4),
    zeroInfinity=Each(False, True),
    **ALIKE,
)

POINTS, OTHERS = fixed(2, 4, 3), fixed(2, 5, 3) * 1.5
for p in (0.0, 0.5, 1.0, 2.0, 3.0, torch.inf):
    case(
        "CdistBackward",
        lambda dy, x1, x2, p: autograd(lambda x: torch.cdist(x, x2, p), dy, x1),
        dy=small(2, 4, 5),
        x1=cast(POINTS),
        x2=cast(OTHERS),
        cdist=cast(torch.cdist(POINTS, OTHERS, p)),
        p=p,
        tolerance=3,
        **ALIKE,
    )


def chamfer(xyz1, xyz2, idx1, idx2, gradDist1, gradDist2):
    def loss(a, b):
        squares = (a[:, :, None] - b[:, None]).square().sum(-1)
        first, second = squares.gather(2, idx1[..., None]), squares.gather(1, idx2[:, None])
        return (first[..., 0] * gradDist1).sum() + (second[:, 0] * gradDist2).sum()

    return autograd(loss, torch.ones(()), xyz1, xyz2)


case(
    "ChamferDistanceBackward",
    chamfer,
    xyz1=small("n", 4, 2),
    xyz2=small("n", 5, 2),
    idx1=T(("n", 4), torch.int32, 0, 5),
    idx2=T(("n", 5), torch.int32, 0, 4),
    gradDist1=small("n", 4),
    gradDist2=small("n", 5),
    **ALIKE,
)
