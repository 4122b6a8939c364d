"""Whole networks on the GPU's kernels against onnxruntime, and what happens where something is missing."""

import ctypes.util
import os

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import ingot
import networks
from conformance import GPU, REAL_GPU
from support import DIGITS, model, refusal, report, save

LIMITS = {32: 1e-4, 16: 5e-3}


def assert_agrees(source, feeds, precision) -> None:
    [expected] = onnxruntime.InferenceSession(source).run(None, feeds)
    [actual] = ingot.InferenceSession(source, device=GPU, precision=precision).run(None, feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert np.linalg.norm(actual - expected) <= LIMITS[precision] * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("network", [networks.resnet18, networks.mobilenetv2])
def test_convolutional_network(network, precision):
    image = np.random.default_rng(1).standard_normal((2, 3, 37, 45), np.float32)
    assert_agrees(network().SerializeToString(), {"image": image}, precision)


@pytest.mark.parametrize("precision", LIMITS)
def test_minilm_with_padding(precision):
    from huggingface_hub import errors, hf_hub_download

    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except errors.LocalEntryNotFoundError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("MiniLM cannot be downloaded")
    ids = np.random.default_rng(2).integers(1000, 20000, (2, 7))
    mask = (np.arange(7) < [[7], [4]]).astype(np.int64)
    assert_agrees(path, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}, precision)


def test_a_session_serves_new_shapes_and_loops():
    doubled = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Add", ["a", "a"], ["b"])],
        "body",
        [helper.make_empty_tensor_value_info(name) for name in ("i", "go", "a")],
        [helper.make_empty_tensor_value_info(name) for name in ("on", "b")],
    )
    loop = helper.make_node("Loop", ["n", "", "x"], ["y"], body=doubled)
    proto = model([loop], {"n": ("int64", []), "x": ("float32", ["len"])}, {"y": ("float32", ["len"])})
    session = ingot.InferenceSession(proto.SerializeToString(), device=GPU)
    for passes, size in [(3, 8), (1, 800_000), (5, 16), (3, 8)]:
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(session.run(None, [np.array(passes), x])[0], x * 2**passes)


def test_a_bad_index_names_its_node():
    gather = helper.make_node("Gather", ["table", "ids"], ["y"], "lookup")
    proto = model(
        [gather], {"ids": ("int64", [2])}, {"y": ("float32", [2])}, {"table": np.ones(5, "float32")}
    )
    with pytest.raises(ingot.Error, match=r"lookup.*index 5 is out of range for an axis of size 5"):
        ingot.InferenceSession(proto.SerializeToString(), device=GPU).run(None, [np.array([0, 5])])


def test_comparing_layers_on_the_gpu_finds_no_fault():
    assert report("compare", DIGITS, "--device", GPU, "--against", "cpu", "--layers")["passed"]


@pytest.mark.skipif(REAL_GPU or ctypes.util.find_library("cuda") is not None, reason="there is a driver")
def test_without_a_driver():
    assert "there is no NVIDIA driver" in refusal("run", DIGITS, "--device", "cuda")
    assert [device["name"] for device in report("devices")["devices"]] == ["cpu", "reference"]


def test_a_device_name_is_checked():
    assert "there is no device" in refusal("run", DIGITS, "--device", "cuda:first")


@pytest.mark.skipif(not REAL_GPU, reason="it needs a GPU")
def test_what_a_real_gpu_refuses(scratch, monkeypatch):
    assert "there is no cuda:99" in refusal("run", DIGITS, "--device", "cuda:99")
    # Each of these tensors takes 8 GB, and all are needed at once.
    shape, count = {"shape": np.array([2, 10**9])}, 40
    nodes = [helper.make_node("Expand", ["x", "shape"], ["t0"])]
    nodes += [helper.make_node("Softmax", [f"t{i}"], [f"t{i + 1}"]) for i in range(count)]
    nodes += [helper.make_node("Sum", [f"t{i}" for i in range(count, 0, -1)], ["total"])]
    nodes += [helper.make_node("ReduceMax", ["total"], ["y"], keepdims=0)]
    path = save(model(nodes, {"x": ("float32", [1, 1])}, {"y": ("float32", [])}, shape))
    assert "more of the GPU's memory is needed" in refusal("run", path, "--device", "cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "finds no GPU" in refusal("run", DIGITS, "--device", "cuda")
