"""Sampling, regions and boxes on random shapes and attributes, against onnxruntime."""

import io
import itertools
import random

import numpy as np
import pytest
from PIL import Image

import ingot
from conformance import DEVICES, assert_close
from one_node import check, floats, normal, run

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(device, mode, padding):
    for align, sizes in itertools.product([0, 1], [(5, 7), (2, 3), (3, 4, 2)]):
        if mode != "cubic" or len(sizes) == 2:
            grid = normal(2, *sizes[::-1], len(sizes)) * 1.5
            attributes = {"mode": mode, "padding_mode": padding, "align_corners": align}
            check(device, "GridSample", 20, normal(2, 3, *sizes), grid, **attributes)


def test_grid_sample_in_opset_16_and_with_nothing_to_do(device):
    check(device, "GridSample", 16, normal(1, 2, 4, 4), normal(1, 3, 5, 2), mode="bicubic")
    check(device, "GridSample", 16, normal(1, 2, 4, 4), normal(1, 0, 5, 2))


def test_what_is_outside_an_image_is_zero_whatever_the_image_holds(device):
    grid = floats(9, 0, 0, -np.inf, 1e30, 1e30).reshape(1, 1, 3, 2)
    actual = run(device, "GridSample", 20, [np.full((1, 1, 2, 2), np.nan, np.float32), grid], {})
    assert actual.ravel().tolist() == [0, 0, 0]


def test_affine_grid(device):
    for align, sizes in itertools.product([0, 1], [(4, 7), (2, 2), (3, 2, 5)]):
        theta = normal(2, len(sizes), len(sizes) + 1)
        check(device, "AffineGrid", 20, theta, [2, 3, *sizes], align_corners=align)


def random_window(draw, rank):
    """An image's sizes, a kernel, the number of windows along each axis, and the attributes."""
    sizes, kernel, strides, dilations = (
        np.array([draw.randint(low, high) for _ in range(rank)])
        for low, high in ((5, 8), (1, 3), (1, 3), (1, 2))
    )
    pads = np.array([draw.randint(0, 2) for _ in range(2 * rank)])
    counts = (sizes + pads[:rank] + pads[rank:] - (kernel - 1) * dilations - 1) // strides + 1
    return sizes, kernel, counts, {"strides": strides, "dilations": dilations, "pads": pads}


def test_col2im(device):
    draw = random.Random(0)
    for _ in range(30):
        sizes, kernel, counts, window = random_window(draw, draw.randint(2, 3))
        x = normal(2, 2 * kernel.prod(), counts.prod())
        # With three axes, onnxruntime strays from the specification.
        oracle = "onnxruntime" if len(sizes) == 2 else "onnx"
        check(device, "Col2Im", 18, x, sizes, kernel, oracle=oracle, **window)


def test_deformable_convolutions(device):
    draw = random.Random(0)
    for _ in range(30):
        sizes, kernel, counts, window = random_window(draw, 2)
        group, moving = draw.choice([1, 2, 3]), draw.choice([1, 2, 3])
        taps = moving * kernel.prod()
        inputs = [normal(2, 6, *sizes), normal(6, 6 // group, *kernel), normal(2, 2 * taps, *counts) * 2]
        inputs += [draw.choice([None, normal(6)]), draw.choice([None, normal(2, taps, *counts)])]
        check(device, "DeformConv", 19, *inputs, group=group, offset_group=moving, **window)


def test_max_unpool(device):
    x, indices = normal(2, 3, 3, 2), np.random.default_rng(0).permutation(120)[:36].reshape(2, 3, 3, 2)
    check(device, "MaxUnpool", 11, x, indices, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0])
    with pytest.raises(ingot.Error, match="out of range"):
        run(device, "MaxUnpool", 11, [x, indices], {"kernel_shape": [1, 1]})


def corners(count, scale):
    """Boxes that reach past every side of an image of about this size."""
    points = np.random.default_rng(count).uniform(-0.3, 1.3, (count, 2, 2)) * scale
    return np.sort(points, 1).reshape(count, 4).astype(np.float32)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(device, mode):
    shifts = ["half_pixel", "output_half_pixel"]
    for ratio, shift, count in itertools.product([0, 1, 3], shifts, [0, 12]):
        inputs = normal(2, 3, 9, 11), corners(count, 20), np.arange(count) % 2
        attributes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": ratio}
        check(device, "RoiAlign", 16, *inputs, mode=mode, coordinate_transformation_mode=shift, **attributes)
        check(device, "RoiAlign", 10, *inputs, mode=mode, **attributes)


def test_a_vast_region_is_mostly_zeros(device):
    x = np.ones((1, 1, 4, 4), np.float32)
    assert run(device, "RoiAlign", 16, [x, floats(-1e30, -1e30, 1e30, 1e30)[None], [0]], {}).item() == 0


def test_max_roi_pool(device):
    regions = np.column_stack([np.arange(12, dtype=np.float32) % 2, corners(12, 20)])
    check(device, "MaxRoiPool", 12, normal(2, 3, 9, 11), regions, pooled_shape=[3, 2], spatial_scale=0.5)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(device, centred):
    rng = np.random.default_rng(0)
    boxes = rng.integers(0, 12, (2, 200, 4)).astype(np.float32)
    scores = rng.integers(0, 20, (2, 3, 200)).astype(np.float32)
    for limit, overlap, floor in itertools.product([0, 5, 2**62], [0, 0.25, 0.5], [None, 10, 99]):
        limits = [limit], floats(overlap), None if floor is None else floats(floor)
        check(device, "NonMaxSuppression", 11, boxes, scores, *limits, center_point_box=centred)
    check(device, "NonMaxSuppression", 10, boxes[:, :0], scores[:, :, :0], [5])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiased_resize(device, mode):
    modes = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    x = normal(2, 3, 17, 12)
    for coordinates, exclude in itertools.product(modes, [0, 1]):
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "exclude_outside": exclude}
        check(device, "Resize", 19, x, None, floats(1, 1, 0.3, 0.75), antialias=1, **attributes)
        check(device, "Resize", 19, x, None, None, [2, 3, 4, 19], antialias=1, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop_and_resize(device, mode):
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 7.0,
    }
    for (top, left, bottom, right), sizes in zip(corners(8, 1), itertools.cycle([(4, 13), (1, 3)])):
        roi = floats(0, 0, top, left, 1, 1, bottom, right)
        check(device, "Resize", 13, normal(2, 3, 7, 9), roi, None, [2, 3, *sizes], **attributes)


def test_antialiased_integers_are_rounded_once(device):
    x = np.random.default_rng(0).integers(0, 256, (1, 1, 9, 7), np.uint8)
    inputs, attributes = [None, None, [1, 1, 4, 10]], {"mode": "cubic", "antialias": 1}
    exact = run("onnxruntime", "Resize", 19, [x.astype(np.float32), *inputs], attributes)
    actual = run(device, "Resize", 19, [x, *inputs], attributes)
    assert_close(actual, exact.round().clip(0, 255).astype(np.uint8), 0, 0)


@pytest.mark.parametrize("kind", ["BMP", "PNG", "PPM", "TIFF"])
def test_image_files(device, kind):
    pixels = np.random.default_rng(0).integers(0, 256, (7, 5, 3), np.uint8)
    for image in (Image.fromarray(pixels), Image.fromarray(pixels[..., 0])):
        image.save(file := io.BytesIO(), kind)
        encoded = np.frombuffer(file.getvalue(), np.uint8)
        for layout in ("RGB", "BGR", "Grayscale"):
            check(device, "ImageDecoder", 20, encoded, oracle="onnx", pixel_format=layout)
        assert run(device, "ImageDecoder", 20, [encoded[:20]], {}).shape == (0, 0, 3)
