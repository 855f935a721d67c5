from clselect_filters import Rows

import clselect as cs
from clselect.testing import check_kernel


def test_rows_kernel_matches_reference():
    wide_layer = cs.Conv(input=(2, 3, 20, 75), weights=(2, 3, 5, 5))
    assert check_kernel(Rows(), layers=[wide_layer], budget=20).configs == 3
