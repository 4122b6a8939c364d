"""Ingot and the real Polygraphy generate the same data, and read each other's files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from polygraphy.backend.onnx import OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.common import TensorMetadata
from polygraphy.comparator import Comparator, DataLoader
from polygraphy.json import save_json

import ingot
from ingot.polygraphy import IngotRunner
from support import DIGITS, DTYPES, assert_same, echo_model, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")
LAUNCHER = "from polygraphy.tools import main; raise SystemExit(main())"
INPUTS = {"x:0": ("float32", ["n", 5]), 'ids "é"': ("int64", ["n"]), "mask": ("bool", [3, 7])}


def polygraphy(*arguments):
    command = [sys.executable, "-c", LAUNCHER, "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def assert_same_feeds(actual, expected):
    assert [list(feed) for feed in actual] == [list(feed) for feed in expected]
    for actual_feed, expected_feed in zip(actual, expected, strict=True):
        for name, array in expected_feed.items():
            assert_same(actual_feed[name], array)


def metadata(inputs):
    declared = TensorMetadata()
    for name, (dtype, shape) in inputs.items():
        declared.add(name, np.dtype(dtype), shape)
    return declared


def feeds_of(result):
    return [{out.name.removesuffix("_out"): out.array for out in sample.outputs} for sample in result.samples]


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"seed": 7, "iterations": 3, "val_range": (0, 100)},
        {"val_range": {"": (1, 9), "int8": (-9.5, -2)}},
    ],
)
def test_generated_inputs_are_bit_equal(keywords):
    inputs = {dtype: (dtype, (3, "open", 101)) for dtype in DTYPES}
    expected = list(DataLoader(input_metadata=metadata(inputs), **keywords))
    assert_same_feeds(list(ingot.DataLoader(input_metadata=inputs, **keywords)), expected)
    assert_same_feeds(list(ingot.DataLoader(input_metadata=metadata(inputs), **keywords)), expected)
    path = save(echo_model(inputs))
    assert_same_feeds(feeds_of(ingot.run(path, **keywords)), expected)
    assert_same_feeds(feeds_of(ingot.run(path, ingot.DataLoader(**keywords))), expected)


def test_the_data_loader_is_a_sequence():
    loader = ingot.DataLoader(iterations=3, input_metadata=ingot.InferenceSession(DIGITS).get_inputs())
    assert (len(loader), loader[0]["image"].shape) == (3, (1, 1, 28, 28))
    assert_same_feeds([loader[2], loader[-3]], [list(loader)[2], loader[0]])
    assert ingot.run(DIGITS, loader).count == 3
    with pytest.raises(IndexError):
        loader[3]
    with pytest.raises(ingot.Error, match="give it input_metadata"):
        ingot.DataLoader()[0]
    with pytest.raises(ingot.Error, match='no input "y"'):
        ingot.DataLoader(input_metadata={"x": ("float32", [2])}, val_range={"y": (0, 1)})[0]


@pytest.mark.parametrize("extension", [".json", ""], ids=["file", "folder"])
def test_each_reads_the_others_files(extension):
    path = save(echo_model(INPUTS))
    theirs, ours = ([f"{who}_{side}{extension}" for side in ("in", "out")] for who in ("their", "our"))
    generate = ["--iterations", 2, "--seed", 5, "--val-range", "[0,9]"]
    assert (
        polygraphy(
            path, "--onnxrt", *generate, "--save-inputs", theirs[0], "--save-outputs", theirs[1]
        ).returncode
        == 0
    )
    expected = list(DataLoader(5, 2, metadata(INPUTS), (0, 9)))
    assert_same_feeds(feeds_of(ingot.run(path, theirs[0])), expected)
    iterations = report("inspect", theirs[1])["iterations"]
    assert iterations[1]["runner"].startswith("onnxrt-runner")
    assert [each["tensors"][0]["max"] for each in iterations] == [feed["x:0"].max() for feed in expected]

    text("run", path, *generate, "--save-inputs", ours[0], "--save-outputs", ours[1])
    check = polygraphy(
        path, "--onnxrt", "--load-inputs", ours[0], "--load-outputs", ours[1], "--atol", 0, "--rtol", 0
    )
    assert check.returncode == 0, check.stdout
    assert "2/2" in check.stdout
    assert polygraphy(path, "--onnxrt", "--iterations", 2, "--load-outputs", ours[1]).returncode == 1


def test_saved_inputs_come_back_the_same():
    path = save(echo_model(INPUTS))
    for saved in ("in.npz", "in.json", "in"):
        first = ingot.run(path, iterations=11, shape="n=2", save_inputs=saved)
        assert_same_feeds(feeds_of(ingot.run(path, saved)), feeds_of(first))
    assert "it exists already" in refusal("run", path, "--save-inputs", "in")


def test_saved_inputs_of_the_wrong_layout_or_type_are_refused():
    for array, what in [(np.zeros((1, 28, 28, 1), np.float32), "shape"), (np.zeros((1, 1, 28, 28)), "type")]:
        save_json([{"image": array}], "in.json")
        assert f'input "image" has the wrong {what}' in refusal("run", DIGITS, "--load-inputs", "in.json")
    Path("in.json").write_text('[{"image": {"tensor": "gAI=", "polygraphy_class": "Tensor"}}]')
    assert "pickled" in refusal("run", DIGITS, "--load-inputs", "in.json")


@pytest.mark.parametrize(
    "model", [DIGITS, OnnxFromPath(str(DIGITS)), ingot.InferenceSession(DIGITS)], ids=type
)
def test_the_runner_works_in_a_polygraphy_script(model):
    runners = [IngotRunner(model), OnnxrtRunner(SessionFromOnnx(str(DIGITS)))]
    loader = ingot.DataLoader(
        iterations=2, input_metadata={"image": (None, (4, 1, 28, 28))}, val_range=(0, 255)
    )
    results = Comparator.run(runners, data_loader=loader)
    ours = results[runners[0].name]
    assert (len(ours), ours[1]["probabilities"].shape) == (2, (4, 10))
    assert ours[0].runtime > 0
    assert Comparator.compare_accuracy(results)
