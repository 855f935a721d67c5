"""These tests need the package to be installed, so that its entry points register the operator."""

import numpy as np
import pytest
from clselect_blurpool import BlurPool

import clselect as cs
from clselect.testing import check_kernel


def test_direct_kernel_matches_reference():
    assert check_kernel("blur_pool.direct", budget=10).configs == 2


def test_plan_reflects_borders():
    x = np.array([[[[0, 4, 8], [16, 20, 24]]]], np.float32)
    np.testing.assert_array_equal(cs.plan(BlurPool(input=x.shape))(x), [[[[10, 14]]]])


def test_layer_rejects_input_smaller_than_padding():
    with pytest.raises(ValueError, match="above 2"):
        BlurPool(input=(1, 1, 2, 8), filter_size=5)
