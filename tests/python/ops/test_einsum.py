"""Einsum, against numpy."""

import numpy as np
import pytest

import dougong
from helpers.support import assert_same, node_model, open_session, ops_after, randn, run_dougong


def einsum(equation, operands, *, symbolic=False, **keywords):
    """With `symbolic`, each axis of each input has a name of its own in place of its size."""
    model, feeds = node_model("Einsum", operands, equation=equation, **keywords)
    for value in model.graph.input if symbolic else []:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"{value.name}_{axis}"
    return model, feeds


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("->", [()]),
        ("ij", [(2, 3)]),
        ("bA", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("ijiji->ji", [(2, 3, 2, 3, 2)]),
        ("i...i", [(3, 2, 4, 3)]),
        ("i,j", [(3,), (4,)]),
        ("i,i", [(3,), (3,)]),
        (",i->", [(), (3,)]),
        ("ik,kj", [(2, 0), (0, 3)]),
        ("ab,ba", [(1, 3), (1, 2)]),
        (" b h q d , b h k d -> b h q k ", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 6)]),
        ("bshd,hde->bse", [(2, 3, 4, 5), (4, 5, 6)]),
        ("bse,ehd->bhsd", [(2, 3, 4), (4, 5, 6)]),
        ("ij,jk,kl,li", [(2, 3), (3, 4), (4, 5), (5, 2)]),
    ],
)
def test_agrees_with_numpy(equation, shapes, symbolic):
    operands = [randn(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    results = run_dougong(*einsum(equation, operands, symbolic=symbolic))
    assert_same(results, [np.einsum(equation, *operands)])


@pytest.mark.parametrize("seed", range(150))
def test_random_equations(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcdE", rng.integers(1, 5, 5), strict=True))
    terms = ["".join(rng.choice([*sizes], rng.integers(5))) for _ in range(rng.integers(1, 4))]
    letters = rng.permutation(sorted(set("".join(terms))))
    equation = ",".join(terms) + "->" + "".join(letters[: rng.integers(len(letters) + 1)])
    dtype = rng.choice([np.float32, np.int64, np.int8])
    operands = [rng.integers(-3, 4, [sizes[c] for c in term]).astype(dtype) for term in terms]
    model = einsum(equation, operands, symbolic=seed % 2, constants=[0] * (seed % 3 == 0))
    assert_same(run_dougong(*model), [np.einsum(equation, *operands)])


@pytest.mark.parametrize(
    ("equation", "shapes", "constants"),
    [
        ("bsi,io->bso", [(2, 3, 4), (4, 5)], [1]),
        ("oi,bsi->bso", [(5, 4), (2, 3, 4)], [0]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)], []),
    ],
)
def test_a_product_is_one_matmul(equation, shapes, constants):
    model, _ = einsum(equation, [randn(*shape) for shape in shapes], constants=constants)
    (op,) = ops_after(open_session(model))
    assert op in ("MatMul", "Linear")


@pytest.mark.parametrize(
    ("equation", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "a term for each input"),
        ("ijk", [(2, 3)], 'names 3 axes of "x0", which has 2'),
        ("ij->k", [(2, 3)], "that no input has"),
        ("ij->ii", [(2, 3)], "repeats a letter"),
        ("ij-j", [(2, 3)], "does not belong"),
        ("...i...", [(2, 3)], "two ellipses"),
        ("a" * 13, [(2, 3)], "more axes than"),
        ("ii", [(2, 3)], "cannot reshape"),
        ("ij,ij", [(2, 3), (3, 2)], "do not broadcast"),
    ],
)
def test_refusals(equation, shapes, message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*einsum(equation, [randn(*shape) for shape in shapes], symbolic=True))
