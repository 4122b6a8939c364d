"""Older opsets, and mixtures of attributes that the node tests leave out, against onnxruntime and numpy."""

import random

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import ingot
from conformance import DEVICES, assert_close

pytestmark = pytest.mark.parametrize("device", DEVICES)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def floats(*values):
    return np.array(values, np.float32)


def run(device, operator, opset, inputs, attributes):
    """One node's result on a device or on onnxruntime. Every input is fed; None leaves one out."""
    feeds = {f"x{index}": np.asarray(value) for index, value in enumerate(inputs) if value is not None}
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    node = helper.make_node(operator, names, ["y"], **attributes)
    graph = helper.make_graph([node], "test", declared, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    if device == "onnxruntime":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    else:
        session = ingot.InferenceSession(model.SerializeToString(), device=device)
    return session.run(None, feeds)[0]


def check(device, operator, opset, *inputs, **attributes):
    actual, expected = (run(each, operator, opset, inputs, attributes) for each in (device, "onnxruntime"))
    assert_close(actual, expected, 1e-4, 1e-5, f"{operator}-{opset} {attributes}")


def test_attributes_that_later_became_inputs(device):
    x = normal(2, 1, 4, 6)
    check(device, "Clip", 7, x, min=-0.5, max=0.25)
    check(device, "Pad", 10, x, pads=[0, 0, 1, -2, 0, 1, 0, 3], value=2.0)
    check(device, "ReduceL2", 11, x, axes=[-1, 0], keepdims=0)
    check(device, "Slice", 9, x, starts=[1, -3], ends=[9, -1], axes=[3, 2])
    check(device, "Squeeze", 11, x, axes=[-3])
    check(device, "Unsqueeze", 11, x, axes=[5, -6])
    check(device, "Upsample", 7, x, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")


def test_meanings_that_changed(device):
    x = normal(2, 4, 3, 5)
    for operator in ("Softmax", "LogSoftmax", "Hardmax"):
        check(device, operator, 11, x)
        check(device, operator, 11, x, axis=-2)
    check(device, "Resize", 10, x, floats(1, 1, 1.5, 0.6))
    check(device, "Upsample", 9, x, floats(1, 1, 2, 3))


def test_group_normalization_by_group(device):
    x, scale, bias = normal(2, 6, 5), floats(2, -3), floats(1, 7)
    actual = run(device, "GroupNormalization", 18, [x, scale, bias], {"num_groups": 2})
    groups = x.reshape(2, 2, 15)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    assert_close(actual, (standard * scale[:, None] + bias[:, None]).reshape(x.shape), 1e-4, 1e-5)


def test_nearest_resize_by_scales_that_float32_rounds(device):
    for mode in ("asymmetric", "half_pixel"):
        for rounding in ("floor", "round_prefer_floor"):
            attributes = {"coordinate_transformation_mode": mode, "nearest_mode": rounding}
            check(device, "Resize", 19, normal(1, 2, 8, 10), None, floats(1, 1, 0.6, 0.7), **attributes)


def test_resize_of_channels_last_images(device):
    check(device, "Resize", 19, normal(1, 4, 5, 3), None, floats(1, 2, 3, 1), mode="linear")


def random_window(draw):
    """The spatial sizes of an image, a kernel that fits them, and attributes that slide it."""
    rank = draw.randint(1, 3)
    sizes, kernel, strides = (
        [draw.randint(low, high) for _ in range(rank)] for low, high in ((5, 9), (1, 3), (1, 3))
    )
    if draw.random() < 0.3:
        # onnxruntime strays from the specification where automatic padding would be negative.
        strides = list(map(min, strides, kernel))
        return (
            sizes,
            kernel,
            {"strides": strides, "auto_pad": draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])},
        )
    pads, dilations = [draw.randrange(size) for size in kernel * 2], [draw.randint(1, 2) for _ in kernel]
    return sizes, kernel, {"strides": strides, "pads": pads, "dilations": dilations}


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_random_pools(device, operator):
    draw = random.Random(operator)
    for _ in range(40):
        sizes, kernel, window = random_window(draw)
        if operator == "AveragePool":
            window["count_include_pad"] = draw.randint(0, 1)
        check(
            device,
            operator,
            22,
            normal(2, 3, *sizes),
            kernel_shape=kernel,
            ceil_mode=draw.randint(0, 1),
            **window,
        )


def test_random_convolutions(device):
    draw = random.Random(0)
    for _ in range(40):
        sizes, kernel, window = random_window(draw)
        group, channels, filters = (draw.randint(1, 3) for _ in range(3))
        x, bias = normal(2, group * channels, *sizes), normal(group * filters)
        check(device, "Conv", 17, x, normal(group * filters, channels, *kernel), bias, group=group, **window)
        weights = normal(group * channels, filters, *kernel)
        window["output_padding"] = [draw.randrange(stride) for stride in window["strides"]]
        check(device, "ConvTranspose", 17, x, weights, bias, group=group, **window)


def test_random_einsums(device):
    draw = random.Random(0)
    for _ in range(100):
        sizes, batch = {letter: draw.randint(1, 3) for letter in "abcA"}, draw.choice(["", "..."])
        terms = [draw.choices("abcA", k=draw.randint(0, 3)) for _ in range(draw.randint(1, 3))]
        equation = ",".join(batch + "".join(term) for term in terms)
        if draw.random() < 0.7:
            letters = sorted(set().union(*terms))
            equation += "->" + batch + "".join(draw.sample(letters, draw.randint(0, len(letters))))
        inputs = [normal(*[draw.randint(1, 2)] * bool(batch), *map(sizes.get, term)) for term in terms]
        actual = run(device, "Einsum", 12, inputs, {"equation": equation})
        assert_close(actual, np.einsum(equation, *inputs), 1e-4, 1e-5, equation)


def test_an_index_cannot_spill_into_the_next_row(device):
    with pytest.raises(ingot.Error, match="out of range"):
        run(device, "GatherND", 13, [normal(3, 4), [[0, 4]]], {})
