"""The breadth benchmark leaves no operator out, and its cases run."""

import numpy as np
import pytest

from bench.breadth import timing
from bench.breadth.cases import cases
from bench.breadth.families import FAMILIES
from bench.breadth.operators import EXCUSES, excuse, operators
from bench.race import DisagreementError

TINY = [case for case in cases(seed=0) if case.size == "tiny"]


def test_every_operator_has_cases_or_a_reason():
    covered = {(node.domain, node.name) for case in TINY for node in case.nodes}
    excused = {key for key, operator in operators().items() if excuse(operator)}
    left_out = set(operators()) - covered - excused
    assert not left_out, "add a case to bench/breadth/families/, or a reason to EXCUSES"
    assert set(EXCUSES) <= excused - covered


@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_cases_agree_with_onnxruntime(family):
    failures, agreed = [], 0
    for case in (case for case in TINY if case.family == family):
        try:
            timing.contestants(case, timing.with_onnxruntime, threads=1, seed=0)
            agreed += 1
        except timing.NoKernelError:
            pass
        except DisagreementError as error:
            failures.append(f"{case.name}, {case.operands}: {error}")
    assert agreed and not failures


@pytest.mark.parametrize("wrong", [[1.0, 2.1], [1.0, np.nan], [[1.0, 2.0]]])
def test_a_wrong_result_is_not_timed(wrong):
    with pytest.raises(DisagreementError):
        timing.check_agreement(TINY[0], [np.float32(wrong)], [np.float32([1, 2])])
