"""Models of one node, run by Ingot and by onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ingot
from conformance import DEVICES, assert_close


def type_code(dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def one_node(operator, inputs, outputs=1, *, opset=23, constant=(), **attributes):
    """The model and its feeds. An input of None is left out, and those at `constant` become weights."""
    domain, _, name = operator.rpartition(".")
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{index}" if index in wanted else "" for index in range(max(wanted) + 1)]
    feeds = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    weights = [numpy_helper.from_array(feeds.pop(names[index]), names[index]) for index in constant]
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        "test",
        [helper.make_tensor_value_info(name, type_code(x.dtype), x.shape) for name, x in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        weights,
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11), feeds


def run(model, feeds, device="cpu") -> list:
    return ingot.InferenceSession(model.SerializeToString(), device=device).run(None, feeds)


def assert_gives(model, feeds, expected, rtol=0.0, atol=0.0) -> None:
    for device in DEVICES:
        for actual, wanted in zip(run(model, feeds, device), expected, strict=True):
            assert_close(actual, wanted, rtol, atol, device)


def assert_agrees(model, feeds, rtol=1e-4, atol=1e-5) -> None:
    """Every device gives what onnxruntime does, and exactly so for integers."""
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_gives(model, feeds, expected, rtol, atol)


def floats(*shape, seed=0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def codes(dtype, *shape, low=None, high=None) -> np.ndarray:
    info = np.iinfo(dtype)
    low, high = info.min if low is None else low, info.max if high is None else high
    return np.asarray(np.random.default_rng([1, *shape]).integers(low, high, shape, dtype, endpoint=True))
