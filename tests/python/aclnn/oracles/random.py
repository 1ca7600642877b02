"""The random APIs, by their distributions. test_random.py tries their seeds."""

import numpy as np
import torch

from aclnn.cases import ALL, FLOATS, Each, T, case

COUNT = 20000
X = T((4, COUNT // 4))
SEEDS = {"seed": 2**40 + 1, "offset": 12, "skip": ("mixed", "broadcast", "empty", "large")}
SEED_TENSORS = SEEDS | {
    "seed": torch.tensor([2**40 + 1]),
    "offsetTensor": torch.tensor([8]),
    "offset": 4,
}


def assert_distributed(samples, cdf):
    """Kolmogorov-Smirnov, with room for rounding to 16 bits. Neighbours are unrelated."""
    levels = cdf(samples.double().flatten())
    assert (levels.sort().values - torch.linspace(0, 1, len(levels))).abs().max() < 2.5 / len(
        levels
    ) ** 0.5 + 0.004
    assert (
        torch.corrcoef(torch.stack([levels[1:], levels[:-1]]))[0, 1].abs() < 5 / len(levels) ** 0.5
    )


def assert_shares(samples, shares):
    counts = torch.bincount(samples.flatten().long(), minlength=len(shares))
    expected = torch.tensor(shares) * samples.numel()
    assert ((counts - expected).abs() <= 5 * expected.sqrt()).all()


def same_as_self(self):
    return self


def in_both_forms(name, oracle, /, **arguments):
    case(name, oracle, **(SEEDS | arguments))
    case(f"{name}Tensor", oracle, **(SEED_TENSORS | arguments))


def check_uniform(self, **_):
    assert -1 <= self.min() <= self.max() < 3
    assert_distributed(self, torch.distributions.Uniform(-1, 3).cdf)


def check_normal(mean, std, **given):
    assert_distributed(
        (given.get("out", given.get("self")).double() - mean) / std, torch.special.ndtr
    )


def check_whole_range(self, **_):
    digits = {torch.float32: 24, torch.float16: 11, torch.bfloat16: 8, torch.float64: 53}
    most = (
        2 ** digits[self.dtype]
        if self.is_floating_point()
        else 1
        if self.dtype == torch.bool
        else torch.iinfo(self.dtype).max
    )
    assert 0 <= self.double().min() <= self.double().max() <= most
    assert_distributed(self.double() + torch.rand(self.shape), lambda x: x / float(most + 1))


def check_rrelu(self, noise, **given):
    out = given.get("out", self)
    assert (noise[out > 0] == 1).all()
    assert_distributed(
        noise[out < 0], torch.distributions.Uniform(0.125, 0.5, validate_args=False).cdf
    )
    torch.testing.assert_close(out, noise * SLOPED.to(noise.dtype), rtol=0.02, atol=1e-4)


SLOPED = torch.arange(COUNT).view(4, -1).sin()
MEANS, DEVIATIONS = T((COUNT // 4,), low=-1, high=1), T(X.shape, low=1, high=3)
in_both_forms("InplaceUniform", same_as_self, self=X, low=-1.0, high=3.0, check=check_uniform)
in_both_forms("InplaceNormal", same_as_self, self=X, mean=1.0, std=3.0, check=check_normal)
for name, mean, std in [
    ("FloatFloat", 1.0, 3.0),
    ("TensorFloat", MEANS, 3.0),
    ("FloatTensor", 1.0, DEVIATIONS),
    ("TensorTensor", MEANS, DEVIATIONS),
]:
    case(f"Normal{name}", lambda out: out, out=X, mean=mean, std=std, check=check_normal, **SEEDS)
case(
    "SimThreadExponential",
    same_as_self,
    self=X,
    count=COUNT,
    rate=2.0,
    check=lambda self, **_: assert_distributed(self, torch.distributions.Exponential(2.0).cdf),
    **SEEDS,
)
SLOPES = {"self": SLOPED.to, "noise": X, "lower": 0.125, "upper": 0.5} | SEEDS
case(
    "RReluWithNoise InplaceRReluWithNoise",
    lambda self, noise: (noise, self),
    training=True,
    check=check_rrelu,
    **SLOPES,
)
case(
    "RReluWithNoise InplaceRReluWithNoise",
    lambda self, noise: (noise, torch.rrelu(self, 0.125, 0.5)),
    training=False,
    **SLOPES,
)
in_both_forms(
    "InplaceRandom",
    same_as_self,
    self=X,
    low=-2,
    high=3,
    dtypes=(*FLOATS, torch.int8, torch.int64),
    check=lambda self, **_: assert_shares(self + 2, [0.2] * 5),
)
in_both_forms(
    "InplaceRandomWithoutFromTo", same_as_self, self=X, dtypes=ALL, check=check_whole_range
)


def check_bernoulli(prob, **given):
    for row, p in zip(
        given.get("out", given["self"]), torch.as_tensor(prob).expand(4, 1), strict=True
    ):
        assert_shares(row, [1 - p.item(), p.item()])


def check_permutation(out, **_):
    assert torch.equal(out.sort().values, torch.arange(COUNT).to(out.dtype))
    assert_distributed(out[: COUNT // 4], lambda x: x / COUNT)


def check_without_replacement(out, **_):
    assert (out[:, 0] != out[:, 1]).all()
    assert_shares(out[:, 0], SHARES)
    assert_shares(out[out[:, 0] == 1, 1], [0, 0, 0.25, 0, 0.5, 0.25, 0])


def samples_of(self, numsamples):
    return torch.zeros(*self.shape[:-1], numsamples, dtype=torch.int64)


SHARES = [0, 0.5, 0.125, 0, 0.25, 0.125, 0]
case(
    "Bernoulli",
    same_as_self,
    self=X,
    prob=Each(0.25, 0.0, 1.0),
    dtypes=ALL,
    check=check_bernoulli,
    **SEEDS,
)
case(
    "BernoulliTensor",
    same_as_self,
    self=X,
    prob=torch.tensor([[0], [0.25], [0.5], [1]]),
    check=check_bernoulli,
    **SEEDS,
)
case(
    "Randperm",
    lambda out: out,
    n=COUNT,
    out=T((COUNT,)),
    dtypes=(torch.int64, torch.int32, torch.float32),
    check=check_permutation,
    **SEEDS,
)
in_both_forms(
    "Multinomial",
    samples_of,
    self=(torch.tensor(SHARES) * 3).to,
    numsamples=COUNT,
    replacement=True,
    check=lambda out, **_: assert_shares(out, SHARES),
)
in_both_forms(
    "Multinomial",
    samples_of,
    self=torch.tensor([SHARES] * 4000).to,
    numsamples=2,
    replacement=False,
    check=check_without_replacement,
)


def bits_of(mask):
    return torch.from_numpy(np.unpackbits(mask.numpy(), bitorder="little")[:COUNT]).view(X.shape)


def check_mask(mask, p, **given):
    assert_shares(bits_of(mask), [p, 1 - p])
    if "out" in given:
        torch.testing.assert_close(given["out"], given["self"] * bits_of(mask) / (1 - p))


MASK = T((2512,), torch.uint8, 0, 256)
MASKS = {
    "sizes": list(X.shape),
    "p": Each(0.25, 0.0, 1.0),
    "probDataType": torch.float32,
    "mask": MASK,
    "check": check_mask,
    "dtypes": FLOATS[:1],
}
DROPS = {"self": X, "mask": MASK, "optionalNoiseShape": None} | SEEDS
case("DropoutGenMask", lambda mask: mask, **MASKS, **SEEDS)
in_both_forms("DropoutGenMaskV2", lambda mask: mask, **MASKS)
case(
    "DropoutDoMask",
    lambda self, mask, p: self * (bits_of(mask).double() / (1 - p) if 0 < p < 1 else 1 - p),
    p=Each(0.25, 0.0, 1.0),
    in_float64=True,
    **DROPS,
)
case(
    "Dropout DropoutV3",
    lambda self, mask: (self, mask),
    p=0.25,
    train=True,
    check=check_mask,
    **DROPS,
)
case(
    "Dropout DropoutV3",
    lambda self, mask, p: (torch.dropout(self, p, True), mask),
    p=Each(0.0, 1.0),
    train=True,
    **DROPS,
)
case("Dropout", lambda self, mask: (self, mask), p=0.25, train=False, **DROPS)
