"""Arrays from files and from the generator reach the model unchanged."""

import base64
import io
import json

import ml_dtypes
import numpy as np
import pytest

from support import DTYPES, assert_same, echo_model, received, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ONE = {"x": ("float32", ["n", 3, 4])}
TWO = {"a:0": ("float32", ["n", 3, 4]), "a": ("int64", ["n"])}
IDS = np.array([5, 6])


@pytest.mark.parametrize("save_archive", [np.savez, np.savez_compressed])
def test_every_type_order_and_byte_order(save_archive):
    plain = {dtype: CUBE.astype(dtype) for dtype in DTYPES} | {"scalar": np.array(7), "empty": CUBE[:0]}
    arrays = plain | {
        f"{name} fortran swapped": array.astype(array.dtype.newbyteorder(), order="F")
        for name, array in plain.items()
    }
    save_archive("all.npz", **arrays)
    expected = {name: plain[name.split()[0]] for name in arrays}
    actual = received({name: (array.dtype, array.shape) for name, array in expected.items()}, "-i", "all.npz")
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(actual[name], array)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        *((name, np.float32) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn")),
        *((name, np.int8) for name in ("int4", "uint4", "int2")),
    ],
)
def test_types_that_numpy_lacks_are_stored_wider(name, stored):
    dtype = np.dtype(getattr(ml_dtypes, name))
    every_value = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(stored)
    np.save("x.npy", every_value)
    assert_same(received({"x": (dtype, ["n"])}, "-i", "x.npy")["x"], every_value)


def test_they_are_never_rounded():
    np.save("x.npy", np.float32([1, 257]))
    message = refusal("run", save(echo_model({"x": (ml_dtypes.bfloat16, [2])})), "-i", "x.npy")
    assert 'input "x": x.npy: bfloat16 cannot hold 257 exactly' in message


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_npy(version):
    with open("X.NPY", "wb") as file:
        np.lib.format.write_array(file, CUBE, version)
    assert_same(received(ONE, "-i", "X.NPY")["x"], CUBE)


@pytest.mark.parametrize(
    "spec",
    [
        "cube, first.npy,ids.npy",
        "a:ids.npy;a:0:cube, first.npy",
        "a:0:cube, first.npy, a:ids.npy",
        "named.npz",
        "positional.npz",
        "a:0:named.npz,a:alone.npz",
    ],
)
def test_ways_to_name_inputs(spec):
    np.save("cube, first.npy", CUBE)
    np.save("ids.npy", IDS)
    np.savez("named.npz", **{"a": IDS, "a:0": CUBE})
    np.savez("positional.npz", CUBE, IDS)
    np.savez("alone.npz", other=IDS)
    actual = received(TWO, "-i", spec)
    assert_same(actual["a:0"], CUBE)
    assert_same(actual["a"], IDS)


def test_several_sources_for_one_input_are_several_samples():
    for index in range(3):
        np.save(f"{index}.npy", CUBE + index)
    actual = received(ONE, "-i", "0.npy,1.npy", "--data", "2.npy")
    assert_same([actual[f"{index}/x"] for index in range(3)], [CUBE, CUBE + 1, CUBE + 2])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-i", "a:ids.npy"], 'input "a:0" is missing'),
        (["-i", "a:ids.npy,a:ids.npy"], 'input "a" is given twice'),
        (["-i", "#zeros,#zeros,#zeros"], "more sources than the model's 2 inputs"),
        (
            ["-i", "#zeros,ids.npy", "--shape", "n=3"],
            "ids.npy has the shape [2], but --shape asks for int64[3]",
        ),
        (["--shape", "a:0:2,3,4;a:3"], 'the axis "n" cannot be both 2 and 3'),
        (["--shape", "2,3,4"], "say which input"),
        (["--val-range", "[0,1e30]"], "does not fit int64"),
    ],
)
def test_samples_that_do_not_add_up(flags, message):
    np.save("ids.npy", IDS)
    assert message in refusal("run", save(echo_model(TWO)), *flags)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


BAD_FILES = {
    "pickled.npy": (npy(np.array([{}])), "pickled"),
    "strings.npy": (npy(np.array(["a"])), "not a float, integer or boolean"),
    "short.npy": (npy(CUBE)[:-1], "cut short"),
    "long.npy": (npy(CUBE) * 2, "goes on past its array"),
    "boastful.npy": (npy_header((2**40,)), "cut short"),
    "overflowing.npy": (npy_header((2**40, 2**40)), "too large"),
    "text.npy": (b"1,2,3\n", "NPY"),
    "text.npz": (b"1,2,3\n", "Zip"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files(name, scratch):
    content, cause = BAD_FILES[name]
    (scratch / name).write_bytes(content)
    message = refusal("run", save(echo_model(ONE)), "-i", name)
    assert f"cannot read {name}" in message
    assert cause in message


def draw(generator, dtype, shape, low, high):
    if np.dtype(dtype).kind == "f":
        return (generator.random_sample(shape) * (high - low) + low).astype(dtype)
    high = bool(high) if dtype == "bool" else high
    return generator.randint(low, high + 1, shape, dtype)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 100), (1, 1)])
def test_generated_values_are_numpys(low, high):
    shape = (7, 9001)
    flags = ["--seed", 41, "--iterations", 2, "--val-range", f"[{low},{high}]"]
    actual = received({dtype: (dtype, shape) for dtype in DTYPES}, *flags)
    for iteration in range(2):
        generator = np.random.RandomState(41 + iteration)
        for dtype in DTYPES:
            assert_same(actual[f"{iteration}/{dtype}"], draw(generator, dtype, shape, low, high))


def test_each_input_may_have_its_own_range():
    ranges = {
        "int8": (-128, 127),
        "uint32": (0, 2**32 - 1),
        "int64": (-(2**40), 2**41),
        "uint64": (0, 2**64 - 1),
        "float32": (-2.5, -1),
    }
    flags = [f"{dtype}:[{low},{high}]" for dtype, (low, high) in ranges.items()]
    actual = received({dtype: (dtype, [33]) for dtype in ranges}, "--val-range", *flags)
    generator = np.random.RandomState(1)
    for dtype, bounds in ranges.items():
        assert_same(actual[dtype], draw(generator, dtype, 33, *bounds))


def test_generated_values_are_polygraphys(shared_data):
    folder = shared_data / "polygraphy"
    flags = ["--input-shapes", "x:[2,3,8,8]", "ids:[2]", "--iterations", 2, "--save-inputs", "inputs.npz"]
    text("run", folder / "tiny.onnx", *flags)
    with np.load("inputs.npz") as actual:
        for name in actual:
            iteration, input_name = name.split("/")
            saved = json.loads((folder / "inputs.json").read_text())[int(iteration)][input_name]["array"]
            assert_same(actual[name], np.load(io.BytesIO(base64.b64decode(saved))))
        assert len(actual) == 4


def test_patterns_take_their_sizes_from_the_other_inputs():
    np.save("ids.npy", IDS)
    assert_same(received(TWO, "-i", "#zeros,ids.npy")["a:0"], np.zeros_like(CUBE))
    actual = received(TWO, "-i", "a:#rand(3,9),a:0:#rand(-1,1,5,...)")
    generator = np.random.RandomState(1)
    assert_same(actual["a:0"], draw(generator, "float32", (5, 3, 4), -1, 1))
    assert_same(actual["a"], draw(generator, "int64", 5, 3, 9))


@pytest.mark.parametrize("shape", ["n=2", "a:2", "a:0:[2,3,4]", "a:0:2x3x4;a:[2]"])
def test_a_named_axis_has_one_size(shape):
    actual = received(TWO, "-i", "#rand", "--shape", shape)
    assert (actual["a:0"].shape, actual["a"].shape) == ((2, 3, 4), (2,))


def test_an_input_that_is_a_shape_draws_nothing():
    actual = received({"size": ("int64", [2]), "x": ("float32", [3])}, "--shape", "size:30,40")
    assert_same(actual["size"], np.array([30, 40]))
    assert_same(actual["x"], draw(np.random.RandomState(1), "float32", 3, 0, 1))


def test_generated_data_and_assumed_sizes_are_reported():
    path = save(echo_model({"x": ("float32", ["n", None, 2])}))
    (origin,) = report("run", path)["samples"][0]["inputs"]
    assert (origin["shape"], origin["assumed"]) == ([1, 1, 2], ["n", "axis 1"])
    assert "generated in [0,1] with seed 1 (n, axis 1 set to 1; see --shape)" in text("run", path)
