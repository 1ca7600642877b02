"""The suites. Each is a module with `RACES`, which maps a race's name to how it is set up."""

from collections.abc import Callable, Mapping

from bench.race import Race
from bench.suites import layouts, matmul, models, moe, operators, scale, serving, sharding

# A race is set up only if it was chosen, for a given number of threads. None skips it.
SUITES: Mapping[str, Mapping[str, Callable[[int], Race | None]]] = {
    "models": models.RACES,
    "matmul": matmul.RACES,
    "moe": moe.RACES,
    "operators": operators.RACES,
    "layouts": layouts.RACES,
    "sharding": sharding.RACES,
    "scale": scale.RACES,
    "serving": serving.RACES,
}
