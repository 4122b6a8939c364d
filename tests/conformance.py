"""What the conformance tests share."""

import os

import numpy as np

DEVICES = ["reference", "cpu"]
# Where INGOT_TEST_GPU is set, the GPU's tests run on a real one.
GPU = "cuda" if "INGOT_TEST_GPU" in os.environ else "cuda-emulator"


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
