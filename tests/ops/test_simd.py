import numpy as np
import pytest
from numba import njit

from vmr_zoo.ops.cpu import simd


@pytest.mark.slow
@pytest.mark.parametrize("exp2", [simd.exp2, simd._exp2_by_bits], ids=["this CPU's", "without AVX-512"])
def test_exp2_is_numpys(exp2):
    @njit
    def apply(x):
        for i in range(0, len(x), simd.LANES):
            simd.store(x, (i,), exp2(simd.load(x, (i,))))
        return x

    x = np.linspace(-80, 80, 1000 * simd.LANES, dtype=np.float32)
    x[1] = np.nan
    np.testing.assert_allclose(apply(x.copy()), np.exp2(x.astype(float)), rtol=3e-7)
    assert (apply(np.full(simd.LANES, 1e30, np.float32)) >= 2.0**80).all()
