"""Pictures reach the model as Pillow would give them."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from support import assert_same, echo_model, received, refusal, save

pytestmark = pytest.mark.usefixtures("scratch")
RGB = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
PICTURE = Image.fromarray(RGB)
BILINEAR = Image.Resampling.BILINEAR


def load(picture, shape, *flags, dtype="float32", name="picture.png", **saving):
    picture.save(name, **saving)
    return received({"x": (dtype, shape)}, "-i", name, *flags)["x"]


def assert_within_a_level(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected, np.float32), atol=1, rtol=0, strict=True)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([1, 3, 20, 30], RGB.transpose(2, 0, 1)[None]),
        (["n", 3, "h", "w"], RGB.transpose(2, 0, 1)[None]),
        (["n", "num_channels", "h", "w"], RGB.transpose(2, 0, 1)[None]),
        ([None, None, None, 3], RGB[None]),
        ([3, 20, 30], RGB.transpose(2, 0, 1)),
        ([20, 30, 3], RGB),
    ],
)
def test_colour_layouts(shape, expected):
    assert_same(load(PICTURE, shape, dtype="uint8"), expected)


@pytest.mark.parametrize("shape", [[1, 1, 20, 30], [1, 20, 30, 1], ["n", 20, 30], [20, 30]])
def test_grey_layouts(shape):
    grey = np.asarray(PICTURE.convert("L"), np.float32).reshape(
        [1 if size == "n" else size for size in shape]
    )
    assert_same(load(PICTURE.convert("L"), shape), grey)
    np.testing.assert_allclose(load(PICTURE, shape), grey, atol=0.51)


@pytest.mark.parametrize(
    ("mode", "name"),
    [(mode, "a.png") for mode in ("1", "L", "LA", "P", "RGBA")]
    + [(mode, "A.BMP") for mode in ("L", "P", "RGB")],
)
def test_pixel_formats(mode, name):
    picture = PICTURE.convert(mode)
    if mode.endswith("A"):
        picture.putalpha(100)
    assert_same(load(picture, [20, 30, 3], dtype="uint8", name=name), np.asarray(picture.convert("RGB")))


def test_sixteen_bits_are_scaled_and_not_rounded():
    levels = np.array([[0, 1, 30_000], [257, 65_534, 65_535]], np.uint16)
    np.testing.assert_allclose(load(Image.fromarray(levels), [2, 3]), levels / 257, rtol=1e-6)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png"])
@pytest.mark.parametrize("orientation", [3, 5, 6, 8])
def test_exif_rotation(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    actual = load(PICTURE.convert("L"), ["h", "w"], name=name, exif=exif)
    with Image.open(name) as saved:
        assert_within_a_level(actual, ImageOps.exif_transpose(saved))


def test_the_content_decides_the_format():
    assert_same(load(PICTURE, [20, 30, 3], dtype="uint8", name="misnamed.jpg", format="png"), RGB)


@pytest.mark.parametrize("size", [(12, 12), (48, 20)])
@pytest.mark.parametrize(
    ("how", "resize"),
    [([], Image.Image.resize), (["crop"], ImageOps.fit), (["letterbox"], ImageOps.pad)],
    ids=["stretch", "crop", "letterbox"],
)
def test_resizing(how, resize, size):
    actual = load(PICTURE, [size[1], size[0], 3], "--resize-input", *how)
    assert_within_a_level(actual, resize(PICTURE, size, BILINEAR))


def test_shape_sets_an_open_size():
    actual = load(PICTURE, ["h", "w", 3], "--shape", "h=10,w=15", "--resize-input")
    assert_within_a_level(actual, PICTURE.resize((15, 10), BILINEAR))


def test_mean_and_deviation_follow_the_swap():
    actual = load(PICTURE, [20, 30, 3], "--bgr", "--mean", "1,-2,3", "--std", "4")
    assert_same(actual, ((RGB[..., ::-1] - [1, -2, 3]) / 4).astype(np.float32))
    assert_same(load(PICTURE, [20, 30, 3], "--mean", 128, dtype="int8"), (RGB - 128.0).astype(np.int8))


@pytest.mark.parametrize("order", [[], ["--bgr"]])
def test_imagenet_preparation(order):
    picture = PICTURE.resize((320, 256), BILINEAR)
    expected = (np.asarray(picture)[16:240, 48:272] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    actual = load(picture, ["h", "w", 3], "--preprocess", "imagenet", *order)
    np.testing.assert_allclose(actual, expected[..., ::-1] if order else expected, atol=1e-6)


@pytest.mark.parametrize(
    ("size", "resized", "corner"), [((500, 375), (341, 256), (58, 16)), ((61, 97), (256, 407), (16, 92))]
)
def test_the_imagenet_crop_is_torchvisions(size, resized, corner):
    picture = PICTURE.resize(size, Image.Resampling.NEAREST)
    expected = picture.resize(resized, BILINEAR).crop((*corner, corner[0] + 224, corner[1] + 224))
    actual = load(picture, ["h", "w", 3], "--preprocess", "imagenet", "--mean", 0, "--std", 1)
    assert_within_a_level(actual, expected)


@pytest.mark.parametrize(
    ("declared", "flags", "message"),
    [
        (("float32", [1, 3, 8, 9]), [], "is 30x20, but the model takes 9x8; add --resize-input"),
        (("float32", [3, "h", "w"]), ["--repeat", "2"], "has no batch axis"),
        (("float32", [1, 5, 20, 30]), [], "no axis of 1 or 3 channels"),
        (("float32", [1, 3, 10**6, 10**6]), ["--resize-input"], "cannot be made"),
        (("int8", [20, 30, 3]), [], "does not fit int8"),
        (("float32", [20, 30]), ["--bgr"], "the model takes grey ones"),
        (("float32", [20, 30, 3]), ["--mean", "1,2"], "the model has 3"),
        (("float32", [20, 30, 3]), ["--std", "0"], "must not be 0"),
        (("float32", [20, 30, 3]), ["--mean", "0.5", "--std", "0.5"], "multiply these fractions by 255"),
    ],
)
def test_pictures_that_do_not_fit(declared, flags, message):
    PICTURE.save("picture.png")
    assert message in refusal("run", save(echo_model({"x": declared})), "-i", "picture.png", *flags)
