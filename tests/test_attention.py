"""What the onnx package's node tests leave out of attention."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ingot
from conformance import DEVICES
from peer import assert_gives, floats, one_node, run

Q, K, V = floats(2, 6, 37, 8), floats(2, 2, 41, 8), floats(2, 2, 41, 5)
PAST = [floats(2, 2, 3, 8), floats(2, 2, 3, 5)]


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([Q, K, V, floats(1, 6, 37, 41)], {"is_causal": 1}),
        ([Q, K, V, floats(37, 30) > 1.8], {}),
        ([Q, K, V, None, None, None, np.int64([0, 20])], {"is_causal": 1, "left_window_size": 4}),
        ([Q, K[:, :, :9], V[:, :, :9]], {"left_window_size": 2, "right_window_size": 2**63 - 1}),
        ([Q[:, :, :1], K[:, :, :1], V[:, :, :1], None, *PAST], {"is_causal": 1}),
        ([Q[:, :, :1], K[:, :, :2], V[:, :, :2], None, *PAST], {"is_causal": 1}),
    ],
)
@pytest.mark.parametrize("outputs", [[0], [0, 1, 2, 3]], ids=["fused", "stepwise"])
def test_masks_combine_with_shared_heads(inputs, attributes, outputs):
    model, feeds = one_node("Attention", inputs, outputs, opset=25, **attributes)
    assert_gives(model, feeds, ReferenceEvaluator(model).run(None, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_a_blind_query_gives_zeros_and_a_nan_query_gives_nan(device):
    q, mask = Q.copy(), np.ones((37, 41), bool)
    q[:, :, 1], mask[2] = np.nan, False
    [y] = run(*one_node("Attention", [q, K, V, mask]), device)
    assert np.isnan(y[:, :, 1]).all()
    assert (y[:, :, 2] == 0).all()
    assert np.isfinite(np.delete(y, 1, axis=2)).all()


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("Attention", [Q[:, :5], K, V], "do not fit queries"),
        ("Attention", [Q, K, V, None, PAST[0]], "must be given together"),
        ("Attention", [Q, K, V, floats(37, 42)], "cannot broadcast"),
        ("TensorScatter", [K, K[:, :, :2], np.int64([0, 40])], "out of range"),
        ("RotaryEmbedding", [Q, floats(2, 37, 3), floats(2, 37, 3)], "4 pairs need as many angles"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(operator, inputs, message):
    with pytest.raises(ingot.Error, match=message):
        run(*one_node(operator, inputs, opset=24))
