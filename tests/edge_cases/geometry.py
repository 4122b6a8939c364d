"""Windows, pads, strides and sampling positions."""

import numpy as np

from .builder import Case, Graph, case


@case()
def conv_with_nothing_symmetric(g: Graph) -> Case:
    """Pads, strides and dilations differ by axis, with 13 channels in and 11 out."""
    x, w = g.input("x", g.normal(2, 13, 9, 11)), g.normal(11, 13, 3, 2)
    window = {"pads": [0, 3, 2, 1], "strides": [1, 2], "dilations": [2, 3]}
    return g.finish(y=g.op("Conv", x, w, g.normal(11), **window))


@case()
def conv_same_lower_and_upper(g: Graph) -> Case:
    """An odd amount of padding leans to the start for SAME_LOWER, else to the end."""
    x, w = g.input("x", g.normal(1, 3, 8, 7)), g.const(g.normal(5, 3, 3, 4))
    return g.finish(
        lower=g.op("Conv", x, w, auto_pad="SAME_LOWER", strides=[2, 2]),
        upper=g.op("Conv", x, w, auto_pad="SAME_UPPER", strides=[2, 2]),
    )


@case(opset=22)
def pool_ceil_mode_skips_padding_only_window(g: Graph) -> Case:
    """With ceil_mode, a window that would start in the end padding is left out."""
    x = g.input("x", g.normal(1, 3, 5, 8))
    window = {
        "kernel_shape": [2, 3],
        "strides": [2, 3],
        "pads": [1] * 4,
        "ceil_mode": 1,
    }
    return g.finish(largest=g.op("MaxPool", x, **window), mean=g.op("AveragePool", x, **window))


@case(opset=19)
def resize_nearest_on_exact_ties(g: Graph) -> Case:
    """Positions halfway between two pixels follow the requested rounding mode."""
    x = g.input("x", g.normal(1, 2, 6, 8))
    modes = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    halved = [1.0, 1.0, 0.5, 0.5]
    return g.finish(**{m: g.op("Resize", x, "", halved, nearest_mode=m) for m in modes})


@case(opset=19)
def resize_linear_to_one_row(g: Graph) -> Case:
    """For a single row, half_pixel reads the middle and pytorch_half_pixel the top."""
    x = g.input("x", g.normal(1, 2, 5, 4))
    outputs = {}
    for mode in ("half_pixel", "pytorch_half_pixel"):
        attrs = {"mode": "linear", "coordinate_transformation_mode": mode}
        outputs[mode] = g.op("Resize", x, "", "", [1, 2, 1, 7], **attrs)
    return g.finish(**outputs)


@case()
def negative_pads_crop_before_conv(g: Graph) -> Case:
    """Negative pads remove rows and columns while positive ones add zeros."""
    x, w = g.normal(1, 3, 6, 6), g.normal(4, 3, 1, 1)
    padded = g.op("Pad", g.input("x", x), [0, 0, -1, 2, 0, 0, 1, -2])
    window = np.pad(x[:, :, 1:, :-2], [(0, 0), (0, 0), (0, 1), (2, 0)])
    expected = np.einsum("nchw,mc->nmhw", window, w[:, :, 0, 0])
    return g.finish({"y": expected}, y=g.op("Conv", padded, w))
