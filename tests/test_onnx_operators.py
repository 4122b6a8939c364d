"""Older opsets, and mixtures of attributes that the node tests leave out, against onnxruntime and numpy."""

import random

import numpy as np
import pytest

import ingot
from conformance import DEVICES, assert_close
from one_node import check, floats, normal, run

pytestmark = pytest.mark.parametrize("device", DEVICES)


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


def test_the_indices_of_max_pools(device):
    draw = random.Random(0)
    for _ in range(40):
        sizes, kernel, window = random_window(draw)
        window |= {
            "kernel_shape": kernel,
            "ceil_mode": draw.randint(0, 1),
            "storage_order": draw.randint(0, 1),
        }
        # Rounding makes ties, of which the first must win.
        check(device, "MaxPool", 12, normal(2, 3, *sizes).round(), outputs=2, **window)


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


@pytest.mark.parametrize("length", [-1, 3])
def test_a_length_must_lie_within_its_sequence(device, length):
    with pytest.raises(ingot.Error, match="out of range"):
        run(device, "ReverseSequence", 10, [normal(2, 1), [length]], {})


def test_float16_operators_round_only_their_results(device):
    a, b, large = np.float16([[100, 200]]), np.float16([[300], [400]]), np.float16([6e4])
    for alpha in (1e-8, 0.01):
        check(device, "Gemm", 13, a, b, alpha=alpha)
        check(device, "com.microsoft.FusedMatMul", 13, a, b, alpha=alpha)
    check(device, "ThresholdedRelu", 18, np.float16([0.3, 0.1]), alpha=0.3)
    check(device, "Sum", 13, large, large, -large)
    check(device, "Einsum", 12, np.float16([[6e4, 6e4]]), np.float16([0.01]), equation="ij,k->ik")


def test_float16_attention_to_nothing_but_padding(device):
    x, mask = np.float16([[[1, 2], [3, 6]]]), np.zeros((1, 2), np.int32)
    attributes = {"num_heads": 1, "mask_filter_value": float(np.finfo(np.float32).min)}
    check(device, "com.microsoft.MultiHeadAttention", 17, x, x, x, None, mask, **attributes)


def test_an_attention_mask_stretches_over_the_keys_in_opset_23(device):
    q, k, mask = normal(1, 1, 2, 4), normal(1, 1, 3, 4), normal(2, 1)
    expected = run("onnxruntime", "Attention", 23, [q, k, k, mask.repeat(3, 1)], {})
    assert_close(run(device, "Attention", 23, [q, k, k, mask], {}), expected, 1e-4, 1e-5)


def test_running_folds(device):
    x = normal(3, 4, 5)
    for axis in range(-3, 3):
        assert_close(run(device, "CumProd", 26, [x, axis], {}), np.cumprod(x, axis), 1e-5, 0)
        expected = np.logaddexp.accumulate(x * 100, axis)
        assert_close(run(device, "LogCumSumExp", 29, [x * 100], {"axis": axis}), expected, 1e-5, 1e-5)
    assert_close(run(device, "CumProd", 26, [floats(0, 1, 1e30, 1e30), 0], {}), floats(0, 0, 0, 0), 0, 0)
    large = np.array([3**20, 3**19, -1])
    assert_close(run(device, "CumProd", 26, [large, 0], {}), np.cumprod(large), 0, 0)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint8, np.uint64])
def test_scattered_means_round_down_and_do_not_overflow(device, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x, updates = (rng.integers(limits.min, limits.max, size, dtype) for size in (9, 20))
    indices = rng.integers(-9, 9, 20)
    groups = [[int(x[at]), *map(int, updates[indices % 9 == at])] for at in range(9)]
    actual = run(device, "ScatterElements", 29, [x, indices, updates], {"reduction": "mean"})
    assert_close(actual, np.array([sum(group) // len(group) for group in groups], dtype), 0, 0)


def test_batch_normalization_in_training_and_for_each_activation(device):
    statistics = [normal(4, 3)[row] ** 2 for row in range(4)]
    check(
        device,
        "BatchNormalization",
        15,
        normal(4, 3, 5),
        *statistics,
        training_mode=1,
        momentum=0.7,
        outputs=3,
    )
    check(device, "BatchNormalization", 7, normal(2, 3, 5), *normal(4, 3, 5) ** 2, spatial=0)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses(device, reduction):
    rng = np.random.default_rng(0)
    for shape in [(6, 4), (2, 4, 3), (2, 4, 1, 3, 2)]:
        labels = rng.integers(0, 4, shape[:1] + shape[2:])
        for weights in ([], [floats(1, 0.5, 2, 3)]):
            for ignored in (1, -100):
                inputs = [normal(*shape), np.where(labels == 1, ignored, labels), *weights]
                attributes = {"reduction": reduction, "ignore_index": ignored}
                check(device, "SoftmaxCrossEntropyLoss", 13, *inputs, outputs=2, **attributes)
                check(device, "NegativeLogLikelihoodLoss", 13, *inputs, **attributes)


def test_determinants(device):
    for x in (
        normal(2, 3, 7, 7),
        normal(1, 1),
        normal(0, 3, 3),
        normal(2, 0, 0),
        np.eye(3)[::-1],
        np.ones((3, 3)),
    ):
        assert_close(run(device, "Det", 22, [x], {}), np.linalg.det(x), 1e-4, 0)


def test_unique(device):
    x = (normal(6, 2, 9) > 1).astype(np.int64) * -(2**62 + 1)
    for ordered in (0, 1):
        check(device, "Unique", 11, normal(4, 9).round(), outputs=4, sorted=ordered)
        for axis in (0, 1, -1):
            check(device, "Unique", 11, x, outputs=4, sorted=ordered, axis=axis)
    for x in (floats(), floats(np.nan, 0, np.inf, -0.0, np.nan, -1)):
        assert_close(run(device, "Unique", 11, [x], {}), np.unique(x), 0, 0)


def test_compress(device):
    for condition in ([True, False, True], [False] * 3, np.zeros(0, bool)):
        check(device, "Compress", 11, normal(3, 4), condition)
        check(device, "Compress", 11, normal(3, 4, 2), condition, axis=-2)
