"""Saturation, rounding and zero points in eight-bit arithmetic."""

import numpy as np

from .builder import Case, Graph, case


@case()
def matmul_integer_at_the_extremes(g: Graph) -> Case:
    """Adjacent products of 255 and -128 or 127 are summed without 16-bit saturation."""
    a = g.input("a", g.choice([0, 254, 255, 255], np.uint8, 5, 67))
    b = g.choice([-128, 127], np.int8, 67, 19)
    return g.finish(y=g.op("MatMulInteger", a, b))


@case(opset=19)
def qdq_conv_with_full_range_weights(g: Graph) -> Case:
    """A per-channel quantised Conv is exact at full range and pads with real zero."""
    # Power-of-two scales make the float result exact, so no rounding is in doubt.
    x = g.input("x", g.choice([0, 37, 255, 255], np.uint8, 1, 5, 6, 6))
    w = g.choice([-127, 127], np.int8, 7, 5, 3, 3)
    scales = 2.0 ** -g.choice([7, 8, 9], np.float32, 7)
    conv = g.op(
        "Conv",
        g.op("DequantizeLinear", x, 2.0**-6, np.uint8(37)),
        g.op("DequantizeLinear", w, scales, np.zeros(7, np.int8), axis=0),
        pads=[1, 1, 1, 1],
    )
    return g.finish(y=g.op("QuantizeLinear", conv, 0.5, np.uint8(120)))


@case()
def quantize_ties_and_saturation(g: Graph) -> Case:
    """Ties round to even before an odd zero point is added; huge values saturate."""
    ties = np.arange(-8, 9) / 2 + 0.25
    x = np.concatenate([ties, [63.5, -66, 200, -200, 3e9, -3e9]]).astype(np.float32)
    steps = np.rint(x / 0.5)
    expected = {
        "signed": np.clip(steps + 3, -128, 127).astype(np.int8),
        "unsigned": np.clip(steps + 127, 0, 255).astype(np.uint8),
    }
    name = g.input("x", x)
    return g.finish(
        expected,
        signed=g.op("QuantizeLinear", name, 0.5, np.int8(3)),
        unsigned=g.op("QuantizeLinear", name, 0.5, np.uint8(127)),
    )
