"""Times aclnn's APIs on a million elements beside PyTorch, and lists the worst first.

The APIs are the table's, and the arguments and PyTorch's side are the first case of each one's
oracle. A call is both phases. Both sides use every core.
"""

import argparse
import ctypes
import importlib
import math
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
cases, harness, library = (
    importlib.import_module(f"aclnn.{name}") for name in ("cases", "harness", "library")
)

ELEMENTS = 1 << 20
MOST_RATIO = 2
FAMILIES = "Elementwise|Activation|Reduc|Matmul"
REPEATS = 10


def best_seconds(
    run: Callable[[], object], repeats: int, reset: Callable[[], object] = list
) -> float:
    times = []
    for _ in range(repeats + 1):
        reset()
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def largest(inputs: dict[str, Any]) -> torch.Tensor:
    values = [x for value in inputs.values() for x in harness.members(value)]
    return max((x for x in values if torch.is_tensor(x)), key=torch.numel, default=torch.ones(1))


def large_inputs(signature: dict[str, Any], case: Any) -> Iterator[dict[str, Any]]:
    """With every dim enlarged, and then, in case that breaks a rule, with only the rows."""

    def draw(**sizes: object) -> dict[str, Any]:
        trial = cases.Trial("plain", case.dtypes[0], **sizes)
        inputs: dict[str, Any] = harness.draw_inputs(signature, case, trial)
        return inputs

    small = largest(draw())
    growth = ELEMENTS / max(small.numel(), 1)
    factor = round(growth ** (1 / max(sum(dim > 1 for dim in small.shape), 1)))
    for sizes in ({"rows": 3 * factor, "factor": factor}, {"rows": math.ceil(3 * growth)}):
        inputs = draw(full_shape=(1024, 1024), **sizes)
        if ELEMENTS / 2 <= largest(inputs).numel() <= 2 * ELEMENTS:
            yield inputs


def restore(values: dict[str, Any], overwritten: dict[str, Any]) -> None:
    """On one thread, so that PyTorch's others are not spinning during our call."""
    for key, original in overwritten.items():
        for view, x in zip(harness.members(values[key]), harness.members(original), strict=True):
            if x is not None:
                ctypes.memmove(view.data_ptr(), x.contiguous().data_ptr(), x.nbytes)


def race(name: str, repeats: int) -> tuple[float, float] | None:
    """Our seconds and PyTorch's. None if the case cannot be enlarged."""
    signature, case = library.SIGNATURES[name], harness.cases_of(name)[0]
    for inputs in large_inputs(signature, case):
        try:
            expected = harness.expected_outputs(signature, harness.expect(signature, case, inputs))
            with library.Device() as device:
                values = harness.place(device, inputs, expected)
                reset = partial(restore, values, {k: inputs[k] for k in expected if k in inputs})
                ours = best_seconds(device.prepare(name, values, case.formats), repeats, reset)
        except (RuntimeError, IndexError, ValueError, library.Refusal):
            continue
        return ours, best_seconds(partial(harness.expect, signature, case, inputs), repeats)
    return None


def race_all(
    family: str = FAMILIES, api: str = "", repeats: int = REPEATS
) -> dict[str, tuple[float, float] | None]:
    return {
        name: race(name, repeats)
        for name, signature in library.SIGNATURES.items()
        if re.search(family, signature["family"]) and re.search(api, name)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", default=FAMILIES, help="a regex")
    parser.add_argument("--api", default="", help="a regex")
    parser.add_argument("--repeats", type=int, default=REPEATS)
    args = parser.parse_args()

    found = race_all(args.family, args.api, args.repeats)
    timed = sorted(((t[0] / t[1], name, *t) for name, t in found.items() if t), reverse=True)
    print("| API | Dougong, ms | PyTorch, ms | Ratio |\n|---|--:|--:|--:|")
    for ratio, name, ours, theirs in timed:
        print(f"| {name} | {1000 * ours:.3f} | {1000 * theirs:.3f} | {ratio:.2f} |")
    n_slow = sum(ratio > MOST_RATIO for ratio, *_ in timed)
    print(f"\n{n_slow} of {len(timed)} take more than {MOST_RATIO} times PyTorch's time.")
    if left_out := [name for name, times in found.items() if not times]:
        print(f"Not timed, since their cases have fixed shapes: {', '.join(left_out)}")


if __name__ == "__main__":
    main()
