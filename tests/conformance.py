"""What the conformance tests share."""

import os

import numpy as np

REAL_GPU = "INGOT_TEST_GPU" in os.environ
GPU = "cuda" if REAL_GPU else "cuda-emulator"
# The emulator compiles C++ for each model, which is too slow for thousands of them.
DEVICES = ["reference", "cpu", *([GPU] if REAL_GPU else [])]


def assert_close(actual, expected, rtol, atol, name="") -> None:
    """The type and shape match, NaN and infinities sit in the same places, and only floats may differ."""
    expected = np.asarray(expected)
    if expected.dtype.kind == "U":
        expected = expected.astype(object)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected, err_msg=name)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol, err_msg=name)
