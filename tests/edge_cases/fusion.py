"""Patterns that invite a rewrite where it does not hold."""

import numpy as np

from .builder import Case, Graph, case


@case()
def conv_result_is_also_an_output(g: Graph) -> Case:
    """A Conv result that is a graph output is returned without the ops that follow."""
    x = g.input("x", g.normal(1, 3, 6, 6))
    conv = g.op("Conv", x, g.normal(5, 3, 3, 3), g.normal(5))
    return g.finish(raw=conv, y=g.op("Relu", g.batchnorm(conv, 5)))


@case()
def batchnorm_after_grouped_conv_transpose(g: Graph) -> Case:
    """BatchNormalization scales the output channels of a grouped ConvTranspose."""
    x, w = g.normal(1, 6, 3, 3), g.normal(6, 3, 2, 2)
    scale, bias, mean, variance = g.positive(4, 6)
    up = g.op("ConvTranspose", g.input("x", x), w, group=2, strides=[2, 2])
    y = g.op("BatchNormalization", up, scale, bias, mean, variance)
    # The stride equals the kernel size, so each pixel paints its own 2x2 patch.
    operands = x.reshape(2, 3, 3, 3), w.reshape(2, 3, 3, 2, 2)
    pixels = np.einsum("gchw,gcmij->higwjm", *operands).transpose(0, 1, 3, 4, 2, 5)
    normed = (pixels.reshape(1, 6, 6, 6) - mean) / np.sqrt(variance + 1e-5)
    return g.finish({"y": (normed * scale + bias).transpose(0, 3, 1, 2)}, y=y)


@case()
def shared_weights_with_two_batchnorms(g: Graph) -> Case:
    """Folding into weights that two Conv nodes share does not affect the other node."""
    w = g.const(g.normal(5, 3, 3, 3))
    left = g.op("Conv", g.input("a", g.normal(1, 3, 5, 5)), w)
    right = g.op("Conv", g.input("b", g.normal(1, 3, 5, 5)), w)
    return g.finish(left=g.batchnorm(left, 5), right=g.batchnorm(right, 5))


@case()
def conv_then_add_along_width(g: Graph) -> Case:
    """A vector added after Conv runs along the width, even if it could be a bias."""
    conv = g.op("Conv", g.input("x", g.normal(1, 3, 8, 8)), g.normal(8, 3, 1, 1))
    return g.finish(y=g.op("Add", conv, g.normal(8)))


@case()
def shift_before_padded_conv(g: Graph) -> Case:
    """A shift applied before a padded Conv does not reach the padding."""
    shifted = g.op("Sub", g.input("x", g.normal(1, 3, 6, 6)), g.positive(3, 1, 1))
    scaled = g.op("Div", shifted, g.positive(3, 1, 1))
    return g.finish(y=g.op("Conv", scaled, g.normal(4, 3, 3, 3), pads=[1, 1, 1, 1]))


@case()
def layernorm_lookalike_on_middle_axis(g: Graph) -> Case:
    """Statistics over the middle axis stay there, though the scale fits the last."""
    x = g.input("x", g.normal(2, 8, 8))
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[1]))
    variance = g.op("ReduceMean", g.op("Pow", centred, 2.0), axes=[1])
    normed = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 1e-5)))
    return g.finish(y=g.op("Add", g.op("Mul", normed, g.normal(8)), g.normal(8)))


@case()
def gelu_lookalike_with_other_divisor(g: Graph) -> Case:
    """The GELU pattern with 1.5 in place of the square root of two is not GELU."""
    x = g.input("x", 2 * g.normal(3, 19))
    gate = g.op("Add", g.op("Erf", g.op("Div", x, 1.5)), 1.0)
    return g.finish(y=g.op("Mul", g.op("Mul", x, gate), 0.5))


@case()
def attention_lookalike_over_queries(g: Graph) -> Case:
    """Softmax over the query axis of square scores is not ordinary attention."""
    q, k, v = (g.input(name, g.normal(1, 2, 6, 4)) for name in "qkv")
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2]))
    weights = g.op("Softmax", g.op("Mul", scores, 0.5), axis=2)
    return g.finish(y=g.op("MatMul", weights, v))


@case()
def zero_pad_before_maxpool(g: Graph) -> Case:
    """Zeros written by Pad win a MaxPool over negative values."""
    padded = g.op("Pad", g.input("x", -g.positive(1, 3, 6, 6)), [0, 0, 1, 1] * 2)
    return g.finish(y=g.op("MaxPool", padded, kernel_shape=[3, 3], strides=[2, 2]))


@case()
def nonzero_pad_before_averagepool(g: Graph) -> Case:
    """A nonzero Pad value counts towards the average that follows."""
    padded = g.op("Pad", g.input("x", g.normal(1, 3, 5, 5)), [0, 0, 1, 1] * 2, 2.5)
    return g.finish(y=g.op("AveragePool", padded, kernel_shape=[3, 3]))
