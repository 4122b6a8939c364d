"""Overflow, cancellation, and NaN or infinity that is lost, invented or spread."""

import numpy as np

from .builder import Array, Case, Graph, case


def standardize(x: Array, axis: int | tuple[int, ...]) -> Array:
    """Scale to zero mean and unit variance in float64, with the default epsilon."""
    centred = x - x.mean(axis, dtype=np.float64, keepdims=True)
    result: Array = centred / np.sqrt((centred**2).mean(axis, keepdims=True) + 1e-5)
    return result.astype(x.dtype)


@case(atol=2e-2)
def layernorm_with_large_offset(g: Graph) -> Case:
    """Rows with a mean far above their spread, or with no spread, normalise cleanly."""
    x = g.normal(4, 64) + np.array([[1e3], [-5e3], [1e4], [0]], np.float32)
    x[3] = 3000
    y = g.op("LayerNormalization", g.input("x", x), np.ones(64, np.float32))
    return g.finish({"y": standardize(x, -1)}, y=y)


@case(rtol=4e-3, atol=4e-3)
def layernorm_float16_squares_overflow(g: Graph) -> Case:
    """Statistics of float16 data are kept in float32, where the squares fit."""
    x = (2000 * g.normal(3, 40)).astype(np.float16)
    y = g.op("LayerNormalization", g.input("x", x), np.ones(40, np.float16))
    return g.finish({"y": standardize(x, -1)}, y=y)


@case()
def activations_far_from_zero(g: Graph) -> Case:
    """Saturating activations reach their limits without overflowing on the way."""
    sizes = np.array([0, 1e-3, 5, 20, 89, 104, 1e4, 1e30], np.float32)
    x = g.input("x", np.concatenate([sizes, -sizes, sizes[-3:]]))
    return g.finish(
        sigmoid=g.op("Sigmoid", x),
        silu=g.op("Mul", x, g.op("Sigmoid", x)),
        tanh=g.op("Tanh", x),
        erf=g.op("Erf", x),
        elu=g.op("Elu", x),
    )


@case()
def attention_with_long_masked_prefix(g: Graph) -> Case:
    """A row that opens with many scores of minus infinity still has finite weights."""
    q = g.input("q", g.normal(1, 1, 4, 8))
    k, v = (g.input(name, g.normal(1, 1, 150, 8)) for name in "kv")
    hidden = np.arange(150) < np.array([[0], [16], [130], [149]])
    mask = g.input("mask", np.where(hidden, -np.inf, 0).astype(np.float32))
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2]))
    weights = g.op("Softmax", g.op("Add", g.op("Mul", scores, 8**-0.5), mask))
    return g.finish(y=g.op("MatMul", weights, v))


@case()
def nan_through_relu_and_max(g: Graph) -> Case:
    """Relu, Max and Min pass NaN on in either operand, as the ONNX reference does."""
    values = g.normal(19)
    values[[1, 18]] = np.nan
    values[[4, 9]] = np.inf, -np.inf
    x, other = g.input("x", values), g.input("other", g.normal(19))
    return g.finish(
        relu=g.op("Relu", x),
        max_left=g.op("Max", x, other),
        max_right=g.op("Max", other, x),
        min_left=g.op("Min", x, other),
    )


@case(atol=1e-3)
def nan_stays_inside_its_conv_window(g: Graph) -> Case:
    """One NaN pixel spoils the nine outputs that read it, not a whole Winograd tile."""
    x = g.normal(1, 32, 16, 16)
    x[0, 5, 6, 9] = np.nan
    w = g.normal(32, 32, 3, 3) / 16
    return g.finish(y=g.op("Conv", g.input("x", x), w, pads=[1, 1, 1, 1]))
