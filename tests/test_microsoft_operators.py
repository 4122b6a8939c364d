"""The operators of the domain com.microsoft, against onnxruntime."""

import numpy as np
import pytest

import ingot
from peer import assert_agrees, codes, floats, one_node, run

f32, i32, u8 = np.float32, np.int32, np.uint8

X, SKIP = floats(2, 5, 12), floats(2, 5, 12, seed=1)
GAMMA, BETA, BIAS = (floats(12, seed=seed) for seed in range(3))
PROJECTION = [X, floats(12, 36) / 3, floats(36)]
FLAGS = i32([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]])
# Unsigned weights keep onnxruntime's sums from saturating.
WEIGHTS, SCALES = codes(u8, 12, 36), np.abs(floats(36)) / 300


def check(operator, *arguments, **attributes):
    assert_agrees(*one_node(f"com.microsoft.{operator}", *arguments, **attributes))


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.3}),
        ("FusedMatMul", [X, SKIP[0]], {"transA": 1}),
        ("FusedMatMul", [floats(4, 2, 3, 5), floats(2, 3, 4, 6)], {"transA": 1, "transBatchA": 1}),
        ("FusedMatMul", [floats(2, 3, 4, 5), floats(5, 2, 3, 6)], {"transBatchB": 1}),
        ("FusedGemm", [X[0], SKIP[0], floats(5)], {"transB": 1, "activation": "Tanh", "alpha": 0.1}),
        ("FusedGemm", [X[0], SKIP[0].T], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
        ("DynamicQuantizeMatMul", [X, WEIGHTS, SCALES, codes(u8, 36), floats(36)], {}),
        ("DynamicQuantizeMatMul", [X, WEIGHTS, f32(0.01)], {}),
        ("MatMulIntegerToFloat", [codes(u8, 5, 12), WEIGHTS, f32(0.1), SCALES, u8(9), None, floats(36)], {}),
        ("QuantizeLinear", [X, f32(0.001), np.int16(3)], {}),
        ("DequantizeLinear", [WEIGHTS, SCALES, codes(u8, 36)], {"axis": 1}),
    ],
)
def test_simple_fusions(operator, inputs, attributes):
    check(operator, inputs, **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"), [("Clip", [-0.5, 2.0]), ("HardSigmoid", [0.3, 0.4]), ("Relu", None)]
)
@pytest.mark.parametrize("residual", [None, floats(1, 4, 6, 6)], ids=["plain", "residual"])
def test_fused_conv(activation, parameters, residual):
    inputs = [floats(1, 3, 6, 6), floats(4, 3, 3, 3), floats(4), residual]
    check("FusedConv", inputs, pads=[1] * 4, activation=activation, activation_params=parameters)


@pytest.mark.parametrize("skip", [SKIP, SKIP[0]], ids=["whole", "shared"])
def test_skip_layer_normalization(skip):
    check("SkipLayerNormalization", [X, skip, GAMMA])
    check("SkipLayerNormalization", [X, skip, GAMMA, BETA, BIAS], [0, 3], epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", [X, skip, GAMMA, BIAS], [0, 3], epsilon=0.1)


def test_simplified_layer_normalization():
    assert_agrees(*one_node("SimplifiedLayerNormalization", [X, GAMMA], opset=17, axis=-1, epsilon=0.1))


def test_embed_layer_normalization():
    ids, tables = codes(i32, 2, 5, low=0, high=8), [floats(9, 12), floats(10, 12)]
    mask = i32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    check("EmbedLayerNormalization", [ids, None, *tables, None, GAMMA, BETA], 2)
    check("EmbedLayerNormalization", [ids, FLAGS, *tables, floats(2, 12), GAMMA, BETA, mask, ids[:1]], 3)


def test_quantised_embed_layer_normalization():
    ids, weights = (
        codes(i32, 2, 5, low=0, high=8),
        [codes(u8, *rows, 12) for rows in ([9], [10], [2], [], [])],
    )
    scales, zeros = [*SCALES[:5] * 5], [*codes(u8, 5)]
    check("QEmbedLayerNormalization", [ids, FLAGS, *weights, FLAGS, *scales, *zeros], 2)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize(
    "mask",
    [
        None,
        i32([3, 5]),
        i32([4, 5, 0, 2]),
        FLAGS,
        (floats(2, 5, 5) > -0.5).astype(i32) | np.eye(5, dtype=i32),
    ],
    ids=["none", "ends", "ends and starts", "keys", "pairs"],
)
def test_attention_masks(mask, unidirectional):
    # A mild penalty shows that it is added to the scores, and does not replace them.
    options = {"unidirectional": unidirectional, "mask_filter_value": -3.0}
    check("Attention", [*PROJECTION, mask], num_heads=3, **options)


def test_attention_options():
    check("Attention", [*PROJECTION, FLAGS, None, floats(1, 3, 5, 5)], num_heads=3, scale=0.2)
    check("Attention", PROJECTION, num_heads=3, qkv_hidden_sizes=[9, 9, 18])
    check("Attention", [*PROJECTION, None, floats(2, 2, 3, 7, 4)], 2, num_heads=3, unidirectional=1)


def test_quantised_attention():
    inputs = [
        codes(u8, 2, 5, 12),
        WEIGHTS,
        floats(36),
        f32(0.01),
        SCALES,
        i32([3, 5]),
        u8(120),
        codes(u8, 36),
    ]
    check("QAttention", inputs, num_heads=3)


def test_multi_head_attention():
    k, v, past = floats(2, 7, 12), floats(2, 7, 6), [floats(2, 3, 6, 4, seed=seed) for seed in range(2)]
    check("MultiHeadAttention", [X, k, v, floats(30), i32([7, 2]), floats(2, 1, 5, 7)], num_heads=3)
    check("MultiHeadAttention", [X, SKIP, -X, None, FLAGS], num_heads=3, scale=0.3)
    check("MultiHeadAttention", [X, *past], num_heads=3)
    check(
        "MultiHeadAttention", [X, SKIP, -X, floats(36), None, None, *past], 3, num_heads=3, unidirectional=1
    )


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Attention", PROJECTION, {"num_heads": 3, "do_rotary": 1}),
        ("Attention", [*PROJECTION, np.ones((2, 1, 8, 8), i32)], {"num_heads": 3}),
        ("MultiHeadAttention", [floats(2, 5, 3, 3, 4)], {"num_heads": 3}),
        ("FusedGemm", [X[0], SKIP[0].T], {"activation": "ScaledTanh"}),
    ],
)
def test_what_is_missing_is_refused(operator, inputs, attributes):
    with pytest.raises(ingot.Error, match="is not supported"):
        run(*one_node(f"com.microsoft.{operator}", inputs, **attributes))
