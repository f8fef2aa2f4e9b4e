import numpy as np
import pytest

from tmac_py import TmacError, reference
from tmac_py.convert.nearest import fitting_group_size, round_to_nearest


@pytest.mark.parametrize(("bits", "best_uniform_error"), [(1, 0.3634), (2, 0.1188), (3, 0.0374), (4, 0.0115)])
def test_beats_min_max_and_the_best_fixed_grid_for_a_gaussian(bits, best_uniform_error):
    matrix = np.random.default_rng(0).standard_normal((256, 512), np.float32) * 0.02
    groups = matrix.reshape(-1, 128)
    low, step = groups.min(1, keepdims=True), np.ptp(groups, axis=1, keepdims=True) / (2**bits - 1)
    error = reference.nmse(round_to_nearest(matrix, bits, 128).dequantize(), matrix)
    assert error < best_uniform_error and error < 0.92 * reference.nmse(
        np.rint((groups - low) / step) * step + low, groups
    )


def test_constant_groups_come_back_exactly():
    matrix = np.repeat([[0.0, -3.0, 0.25]], 32, axis=1)
    np.testing.assert_array_equal(round_to_nearest(matrix, 2, 32).dequantize(), matrix)


def test_the_group_size_fits_every_width():
    assert [fitting_group_size(widths) for widths in ([4096, 11008], [576, 1536], [96, 128])] == [128, 64, 32]
    with pytest.raises(TmacError, match="do not all split into groups of 32"):
        fitting_group_size([100])
