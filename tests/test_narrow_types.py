"""Types of up to 8 bits, against ml_dtypes."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import ingot
from conformance import assert_close
from peer import assert_gives, one_node, run, type_code
from support import DIGITS

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = [*FLOAT8, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
NARROW = [*FLOATS, "float8_e8m0fnu", *INTEGERS]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(name) -> np.ndarray:
    info = ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo
    return np.arange(2 ** info(np.dtype(name)).bits).astype(np.uint8).view(name)


def hard_values(name) -> np.ndarray:
    """Every value and every tie, with the float32 on either side of each, and what is out of range."""
    values = np.unique(every_value(name).astype(np.float32))
    values = values[np.isfinite(values)]
    past_the_end = values[-1] + (values[-1] - values[-2]) / 2
    points = np.float32([*values, *(values[1:] + values[:-1]) / 2, past_the_end, 1e30, 1e-30, np.inf])
    points = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    return np.concatenate([points, -points, np.float32([np.nan])])


def cast(x, name, **attributes):
    return one_node("Cast", [x], opset=28, to=type_code(name), **attributes)


@pytest.mark.parametrize("name", NARROW)
def test_every_code_is_read(name):
    x = every_value(name)
    assert_gives(*cast(x, "float32"), [x.astype(np.float32)])


@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_the_same_bits(name):
    x = hard_values(name)
    [actual] = run(*cast(x, name, saturate=0))
    np.testing.assert_array_equal(actual.view(np.uint8), x.astype(name).view(np.uint8))


@pytest.mark.parametrize("name", FLOAT8)
def test_floats_saturate_by_default(name):
    x = hard_values(name)
    assert_gives(*cast(x, name), [onnx.numpy_helper.saturate_cast(x, np.dtype(name))])


def test_doubles_are_rounded_once():
    just_past_a_tie = np.float64([1 + 2**-4 + 2**-40])
    assert_gives(*cast(just_past_a_tie, "float8_e4m3fn"), [np.float32([1.125]).astype("float8_e4m3fn")])


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap(name):
    x = np.arange(-40, 40, dtype=np.int32)
    [actual] = run(*cast(x, name))
    np.testing.assert_array_equal(actual.view(np.uint8), x.astype(name).view(np.uint8))


@pytest.mark.parametrize(
    ("mode", "saturate", "exponents"),
    [
        ("up", 1, [-127, -127, 0, 1, 1, 2, 127, 127, np.nan]),
        ("down", 1, [-127, -127, 0, 0, 0, 1, 127, 127, np.nan]),
        ("nearest", 1, [-127, -127, 0, 0, 1, 1, 127, 127, np.nan]),
        ("nearest", 0, [np.nan, np.nan, 0, 0, 1, 1, np.nan, np.nan, np.nan]),
    ],
)
def test_powers_of_two_round_as_told(mode, saturate, exponents):
    x = np.float32([0, 1e-44, 1, 1.25, 1.5, 2.5, 3e38, np.inf, np.nan])
    [actual] = run(*cast(x, "float8_e8m0fnu", round_mode=mode, saturate=saturate))
    np.testing.assert_array_equal(actual.astype(float), np.exp2(exponents))


@pytest.mark.parametrize("storage", ["raw", "listed", "external"])
@pytest.mark.parametrize("count", [1, 7, 9001])
@pytest.mark.parametrize("name", ["int4", "uint2", "float4_e2m1fn", "float6_e3m2fn"])
def test_weights_are_unpacked(name, count, storage, tmp_path):
    x = np.random.default_rng(0).choice(every_value(name), count)
    model, _ = one_node("Identity", [x], opset=25, constant=[0])
    if storage == "listed":
        model.graph.initializer[0].CopyFrom(helper.make_tensor("x0", type_code(name), x.shape, x))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=storage == "external", size_threshold=0)
    [actual] = ingot.InferenceSession(tmp_path / "model.onnx").run(None, {})
    assert_close(actual, x, 0, 0)


def test_packed_data_must_fit_its_shape():
    model, _ = one_node("Identity", [np.zeros(5, "int4")], constant=[0])
    model.graph.initializer[0].raw_data = bytes(5)
    with pytest.raises(ingot.Error, match=r"int4\[5\] takes 3 bytes, but the data has 5"):
        run(model, {})


def test_bit_casts_keep_the_width():
    x = every_value("uint4")
    assert_gives(*one_node("BitCast", [x], opset=26, to=type_code("int4")), [x.view("int4")])
    with pytest.raises(ingot.Error, match="uint4 and uint8 differ in width"):
        run(*one_node("BitCast", [x], opset=26, to=type_code("uint8")))


def test_ordinary_models_do_not_import_ml_dtypes():
    script = """
import sys, numpy, ingot
session = ingot.InferenceSession(sys.argv[1])
[info] = session.get_inputs()
shape = [size if isinstance(size, int) else 1 for size in info.shape]
session.run(None, {info.name: numpy.zeros(shape, "float32")})
assert "ml_dtypes" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, DIGITS], check=True)
