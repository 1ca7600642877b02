import torch

from aclnn.cases import FLOATS, Each, T, case
from aclnn.gradients import ALIKE, autograd, small

# Three tokens with two experts each. In DROPPED there are two experts with two places each.
PLACES = torch.tensor([4, 0, 2, 5, 1, 3], dtype=torch.int32)
DROPPED = torch.tensor([2, 0, -1, 3, 1, -1], dtype=torch.int32)
ROUTED = {"dtypes": FLOATS[:3], **ALIKE}


def choices(indices, count):
    """[tokens, experts, rows]: 1 where a choice went."""
    return (indices.view(3, 2, 1) == torch.arange(count)).double()


def permuted(dy, indices):
    dy = dy.flatten(0, -2)
    spread = choices(indices, len(dy)).sum(1).T
    return autograd(lambda x: spread @ x, dy, dy.new_zeros(3, 5))


def combined(dy, indices, x, weights, bias=None, expertIdx=None):
    def forward(x, weights):
        rows = choices(indices, x.numel() // 5) @ x.view(-1, 5)
        return ((rows if bias is None else rows + bias[expertIdx]) * weights[..., None]).sum(1)

    dx, d_weights = autograd(forward, dy, x, x.new_ones(3, 2) if weights is None else weights)
    return dx, None if weights is None else d_weights


ROWS = Each(small(6, 5), small(4, 5))
case("MoeTokenPermuteGrad", permuted, dy=ROWS, indices=PLACES, top_k=2, paddedMode=False, **ROUTED)
ROUTES = {
    "indices": Each(PLACES, PLACES, DROPPED),
    "dropPadMode": Each(0, 0, 1),
    "activeNum": Each(0, 4, 0),
    **ROUTED,
}
case("MoeInitRoutingV2Grad", permuted, dy=Each(*ROWS, small(2, 2, 5)), top_k=2, **ROUTES)
case(
    "MoeTokenUnpermuteGrad",
    combined,
    x=ROWS,
    dy=small(3, 5),
    indices=PLACES,
    weights=Each(small(3, 2), small(3, 2), None),
    paddedMode=False,
    restoreShapeOptional=None,
    **ROUTED,
)
case(
    "MoeFinalizeRoutingV2Grad",
    combined,
    x=Each(*ROWS, small(2, 2, 5)),
    dy=small(3, 5),
    weights=small(3, 2),
    expertIdx=T((3, 2), torch.int32, 0, 2),
    bias=Each(small(2, 5), None, None),
    expertNum=2,
    expertCapacity=2,
    **ROUTES,
)
