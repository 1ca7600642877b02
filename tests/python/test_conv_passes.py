"""The passes around convolutions. The epilogue needs channels-last to have run."""

import pytest

import pass_tables_conv as tables
from pass_cases import check_case, check_with_control_edges, check_with_each_value_exposed

TABLES = {
    ("conv-constants",): tables.CONV_CONSTANTS,
    ("channels-last",): tables.CHANNELS_LAST,
    ("channels-last", "conv-epilogue"): tables.CONV_EPILOGUE,
}
ROWS = [
    pytest.param(passes, case, id=f"{passes[-1]}/{case.name}")
    for passes, table in TABLES.items()
    for case in table
]


@pytest.mark.parametrize(("passes", "case"), ROWS)
def test_row(passes, case):
    check_case(case, passes)
    case.run(case.model(), passes=None)
    if case.left is not None:
        check_with_each_value_exposed(case, passes)
        check_with_control_edges(case, passes)
