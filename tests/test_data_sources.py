"""Every kind of source, folders and lists, batches, and transforms."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import numpy_helper
from onnx.helper import make_node, make_tensor
from PIL import Image

import ingot
from support import DTYPES, assert_same, echo_model, model, received, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")
ROWS = np.arange(30, dtype=np.float32).reshape(5, 1, 2, 3)
OPEN = {"x": ("float32", ["n", 2, 3])}
FIXED = {"x": ("float32", [4, 2, 3])}
PAIR = {"x": ("float32", ["n", 2, 3]), "ids": ("int64", ["n"])}


def echoed(inputs, data=None, **keywords):
    """For each sample, the arrays that a model with these inputs gives back."""
    result = ingot.run(echo_model(inputs).SerializeToString(), data, **keywords)
    return [[output.array for output in sample.outputs] for sample in result.samples]


def folder_of(arrays, name="data", extension="npy"):
    os.mkdir(name)
    for number, array in enumerate(arrays):
        path = f"{name}/{number}.{extension}"
        array.tofile(path) if extension == "bin" else np.save(path, array)
    return name


def batches(inputs, data, **keywords):
    """The first input of each run, and the first output of each sample."""
    samples = echoed(inputs, data, save_inputs="seen.npz", **keywords)
    with np.load("seen.npz") as seen:
        return [seen[name] for name in seen if name.endswith("x")], [outputs[0] for outputs in samples]


def test_safetensors_and_onnx_tensors_of_every_type():
    arrays = {dtype: ROWS[1].astype(dtype) for dtype in DTYPES}
    arrays["bfloat16"] = ROWS[1].astype(ml_dtypes.bfloat16)
    inputs = {name: (array.dtype, array.shape) for name, array in arrays.items()}
    safetensors.numpy.save_file(arrays, "all.SafeTensors")
    for name, array in arrays.items():
        onnx.save_tensor(numpy_helper.from_array(array), f"{name}.pb")
    for spec in ("all.SafeTensors", ",".join(f"{name}.pb" for name in arrays)):
        for actual, expected in zip(echoed(inputs, spec)[0], arrays.values(), strict=True):
            assert_same(actual, expected)


def test_an_onnx_test_data_set_is_one_sample():
    os.mkdir("set")
    large = np.arange(60_000, dtype=np.float32).reshape(-1, 2, 3)
    onnx.save_tensor(numpy_helper.from_array(large), "set/input_0.pb")
    onnx.save_tensor(make_tensor("ids", onnx.TensorProto.INT64, [10_000], range(10_000)), "set/input_1.pb")
    onnx.save_tensor(numpy_helper.from_array(large), "set/output_0.pb")
    ((x, ids),) = echoed(PAIR, "set")
    assert_same(x, large)
    assert_same(ids, np.arange(10_000))


@pytest.mark.parametrize("name", ["a.pb", "a.safetensors", "a.json", "a.png", "a.gif"])
@pytest.mark.parametrize("content", [b"", b"1,2,3\n", b"[1]", b'{"lst": [1]}', b"\xff" * 64])
def test_a_file_that_is_not_what_its_name_says(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(ingot.Error, match=f"cannot read {name}"):
        echoed({"x": ("float32", ["n", 2, 3])}, name)


def test_a_folder_is_in_natural_order_without_its_strays():
    os.makedirs("data/nested.npy")
    names = ["2.npy", "10.NPY", "a9.npy", "a10.npy", "b, c.Npy"]
    for name, array in reversed(list(zip(names, ROWS, strict=True))):
        with open(f"data/{name}", "wb") as file:
            np.save(file, np.asfortranarray(array).astype(">f4"))
    for stray in (".DS_Store", "._2.npy", "Thumbs.db", "README.txt", "labels.json"):
        Path("data", stray).write_text("stray")
    actual = received(OPEN, "-i", "data")
    assert_same([actual[f"{number}/x"] for number in range(len(actual))], ROWS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_file_as_people_save_it(encoding):
    folder_of(ROWS, "données")
    Path("list.txt").write_bytes("données/3.npy \r\n\r\nx:données/1.npy\r\n#zeros\r\n\r\n".encode(encoding))
    assert_same([x for (x,) in echoed(OPEN, "@list.txt")], [ROWS[3], ROWS[1], ROWS[0] * 0])


def test_faults_of_a_list_file():
    Path("list.txt").write_text("\n")
    assert "list.txt lists no input" in refusal("run", save(echo_model(OPEN)), "-i", "@list.txt")
    Path("list.txt").write_text("#zeros\nabsent.npy")
    assert "list.txt: cannot read absent.npy" in refusal("run", "model.onnx", "-i", "@list.txt")


def test_folders_pair_up_and_a_lone_file_goes_with_each():
    folder_of(ROWS, "x"), folder_of(np.arange(5)[:, None], "ids"), folder_of(np.arange(4)[:, None], "few")
    assert [(x[0, 0, 0], ids[0]) for x, ids in echoed(PAIR, "x,ids")] == [(6 * n, n) for n in range(5)]
    assert [ids[0] for _, ids in echoed(PAIR, "ids:ids/3.npy;x:x")] == [3] * 5
    with pytest.raises(ingot.Error, match="one input has 5 samples, but another has 4"):
        echoed(PAIR, "x,few")


@pytest.mark.parametrize("extension", ["npy", "bin"])
@pytest.mark.parametrize(("inputs", "keywords"), [(FIXED, {}), (OPEN, {"shape": "n=4"})])
def test_a_fixed_batch_is_padded_with_a_real_sample(inputs, keywords, extension):
    runs, results = batches(inputs, folder_of(ROWS, extension=extension), **keywords)
    assert_same(runs, [ROWS[:4, 0], ROWS[[4, 4, 4, 4], 0]])
    assert_same(results, ROWS)


@pytest.mark.parametrize("arrays", [ROWS, ROWS[:, 0]], ids=["with a batch axis", "without"])
def test_an_open_batch_is_not_padded(arrays):
    runs, results = batches(OPEN, folder_of(arrays), batch=2)
    assert [len(run) for run in runs] == [2, 2, 1]
    assert_same(results, ROWS)


def test_samples_of_another_shape_start_another_batch():
    feeds = [np.full((1, width), width, np.float32) for width in (2, 2, 3, 2)]
    runs, results = batches({"x": ("float32", ["n", "w"])}, feeds, batch=4)
    assert [run.shape for run in runs] == [(2, 2), (1, 3), (1, 2)]
    assert [result.tolist() for result in results] == [feed.tolist() for feed in feeds]


def test_an_input_without_a_batch_axis_is_never_mixed_up():
    scales = np.float32([[1], [1], [2], [2], [2]])
    inputs = FIXED | {"scale": ("float32", [1])}
    scaled = model([make_node("Mul", ["x", "scale"], ["y"])], inputs, {"y": FIXED["x"]})
    samples = ingot.run(scaled.SerializeToString(), zip(ROWS, scales, strict=True)).samples
    assert [sample.iteration for sample in samples] == [0, 0, 1, 1, 1]
    assert_same([sample.outputs[0].array for sample in samples], ROWS * scales[..., None, None])


def test_an_axis_that_the_model_fixes_is_not_the_batch_that_shape_sets():
    inputs = OPEN | {"state": ("float32", [2, "n"])}
    feeds = [(row, np.ones((2, 2), np.float32)) for row in ROWS[:2]]
    runs, _ = batches(inputs, feeds, shape="n=2")
    assert_same(runs, [ROWS[:2, 0]])


def test_padding_that_cannot_be_cut_from_an_output_is_refused():
    total = model([make_node("ReduceSum", ["x"], ["y"], keepdims=0)], FIXED, {"y": ("float32", [])})
    assert ingot.run(total.SerializeToString(), list(ROWS[:4])).samples[3].outputs[0].array == ROWS[:4].sum()
    with pytest.raises(ingot.Error, match='was padded, but output "y"'):
        ingot.run(total.SerializeToString(), list(ROWS))


def test_pictures_fill_a_batch():
    os.mkdir("data")
    for level in range(3):
        Image.new("RGB", (3, 2), (level,) * 3).save(f"data/{level}.PNG")
    runs, results = batches({"x": ("uint8", [2, 3, 2, 3])}, "data")
    assert [run[:, 0, 0, 0].tolist() for run in runs] == [[0, 1], [2, 2]]
    assert [result.shape for result in results] == [(1, 3, 2, 3)] * 3


def test_generated_data_fills_the_batch_at_once():
    ((x, ids),) = echoed(PAIR, batch=3, pure_data_type="zero")
    assert_same(x, np.zeros((3, 2, 3), np.float32))
    assert_same(ids, np.zeros(3, np.int64))


def test_repeat_tiles_along_the_batch():
    np.save("x.npy", ROWS[:2, 0])
    assert_same(received(PAIR, "-i", "x.npy,#zeros", "--repeat", 3)["x"], np.tile(ROWS[:2, 0], (3, 1, 1)))
    assert_same(received(FIXED, "-i", "x.npy", "--repeat", 2)["x"], np.tile(ROWS[:2, 0], (2, 1, 1)))


def test_the_flags_of_ais_bench_set_open_axes():
    inputs = {
        "a": ("float32", ["n", 3, "h", None]),
        "b": ("uint8", [None, None, None, 3]),
        "c": ("bool", [2]),
    }
    actual = received(inputs, "--dymBatch", 4, "--dymHW", "5,6")
    assert [array.shape for array in actual.values()] == [(4, 3, 5, 6), (4, 5, 6, 3), (2,)]


@pytest.mark.parametrize(
    ("inputs", "flags", "message"),
    [
        (
            FIXED,
            ["-i", "three.bin"],
            "three.bin has 72 bytes, which do not add up to the 96 of float32[4, 2, 3]",
        ),
        (FIXED, ["-i", "empty.bin"], "empty.bin has 0 bytes"),
        (OPEN, ["-i", "three.bin"], "give the sizes of its open axes with --shape"),
        (FIXED, ["-i", "three.npy"], "it takes float32[4, 2, 3], not float32[3, 2, 3]"),
        (OPEN, ["-i", "three.npy", "--batch", 4], "3 rows, which do not add up to --batch 4"),
        (OPEN, ["-i", "three.npy", "--shape", "n=6"], "but --shape asks for float32[6, 2, 3]"),
        (OPEN, ["-i", "bare.npy"], "add --batch 1"),
        (PAIR, ["-i", "three.npy,two.npy"], 'the axis "n" cannot be both 3 and 2'),
        ({"x": ("float32", [1, 3, 2, 2])}, ["-i", "last.npy"], "its channels are last"),
        ({"x": ("int32", ["n"])}, ["-i", "two.npy"], "it takes int32[n], not int64[2]"),
        (FIXED, ["--batch", 2], "the batch is fixed at 4"),
        (FIXED, ["--dymBatch", 2], "no input leaves its first axis open"),
        (OPEN, ["--dymHW", "2,3"], "no input leaves its height and width open"),
        (OPEN, ["--batch", 0], "at least 1"),
        (OPEN, ["--repeat", 2], "--repeat would have no effect"),
        (OPEN, ["-i", "three.npy", "--repeat", 10**6, "--max-memory", "1MB"], "--repeat needs at least"),
        (OPEN, ["-i", "three.npy", "--pure_data_type", "zero"], "--pure_data_type would have no effect"),
        (OPEN, ["--input-transform", "data"], "would have no effect"),
    ],
)
def test_data_that_does_not_add_up(inputs, flags, message):
    ROWS[:3].tofile("three.bin")
    Path("empty.bin").touch()
    arrays = {"three": ROWS[:3, 0], "bare": ROWS[0, 0], "two": [1, 2], "last": np.ones((1, 2, 2, 3), "f4")}
    for name, array in arrays.items():
        np.save(name, array)
    assert message in refusal("run", save(echo_model(inputs)), *flags)


@pytest.mark.parametrize(
    "expression",
    [
        "(data - 127.5) / 128",
        "data / np.std(data)",
        "-data**2 - 2**-1 - 3 + 2**3**.5",
        "(data - data.min()) / (data.max()-data.min()) * 1e-1",
        "np.clip(np.round(data / 2), 3, np.maximum(np.sqrt(data), 5.))",
        "numpy.log(1 + abs(data - np.mean(data))) / data.sum() / np.var(data)",
    ],
)
def test_transforms_are_numpys(expression):
    data = ROWS[:, 0].astype(np.uint8)
    ((actual,),) = echoed(OPEN, data, input_transform=expression)
    expected = eval(expression, {"np": np, "numpy": np, "data": data.astype(np.float64)})
    np.testing.assert_allclose(actual, expected.astype(np.float32), rtol=2e-7, strict=True)


def test_a_transform_leaves_integers_alone_unless_it_names_them():
    feed = {"x": ROWS[0], "ids": np.array([4])}
    assert [array.max() for array in echoed(PAIR, feed, input_transform="data * 2")[0]] == [10, 4]
    assert [array.max() for array in echoed(PAIR, feed, input_transform={"ids": "data * 2"})[0]] == [5, 8]
    Image.new("L", (3, 2), 200).save("grey.png")
    assert (
        received({"x": ("int8", [2, 3])}, "-i", "grey.png", "--input-transform", "-128+data")["x"].max() == 72
    )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("data +", "expected data, a number or a function .* at the end"),
        ("data // 2", 'at "/ 2"'),
        ("data.transpose(2, 0, 1)", 'at "transpose'),
        ("np.mean(data, axis=0)", r'expected "\)" at ", axis'),
        ("(" * 5000, "at most 400 characters"),
        ("1 / data", "gives inf"),
        ("data * 100", "200 does not fit int8"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_transforms(expression, message):
    with pytest.raises(ingot.Error, match=message):
        echoed({"x": ("int8", [6])}, np.arange(6), input_transform=expression)


def test_inspect_describes_data():
    np.savez("arrays.npz", a=np.float32([1, np.nan, 3]), b=np.arange(20))
    (iteration,) = report("inspect", "arrays.npz")["iterations"]
    a, b = iteration["tensors"]
    assert (a["name"], a["mean"], a["nan"], b["dtype"], b["shape"]) == ("a", 2, 1, "int64", [20])
    assert "a  float32[3]  min 1.000, mean 2.000, max 3.000, 1 NaN" in text("inspect", "arrays.npz")

    described = ingot.inspect(folder_of([ROWS] * 12))
    assert (described.format, described.files, len(described.iterations)) == ("folder", 12, 10)
    Image.new("L", (3, 2)).save("grey.png")
    assert ingot.inspect("grey.png").iterations[0].tensors[0].shape == [2, 3, 3]
    assert ingot.inspect(save(echo_model(OPEN), "model.pb")).operators == {"Identity": 1}
    assert "the file is data" in refusal("inspect", "grey.png", "--graph")
