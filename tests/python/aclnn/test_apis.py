"""Every API of the table against its oracles, which are in oracles/."""

import pytest

from helpers.support import MAY_SKIP

if MAY_SKIP:
    pytest.importorskip("torch")

from aclnn.cases import CASES, trials
from aclnn.harness import cases_of, run_trial
from aclnn.library import SIGNATURES


@pytest.mark.parametrize("name", SIGNATURES)
def test_values(name):
    n_run = 0
    for index, case in enumerate(cases_of(name)):
        for trial in trials(case):
            try:
                n_run += run_trial(name, case, trial)
            except Exception as error:
                reason = " ".join(str(error).split())
                raise AssertionError(f"{name}, case {index}, {trial}: {reason}") from error
    assert n_run, f"{name} has no oracle"


def test_every_oracle_has_its_api():
    assert CASES.keys() <= SIGNATURES.keys()
