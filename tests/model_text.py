"""Models in the onnx package's text syntax, run by Ingot and by onnxruntime."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

import ingot
from conformance import DEVICES, assert_close


def parse(text, weights=None, opset=18) -> bytes:
    proto = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in (weights or {}).items())
    return proto.SerializeToString()


def floats(*shape, seed=0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_values_close(actual, expected) -> None:
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for pair in zip(actual, expected, strict=True):
            assert_values_close(*pair)
    elif expected is None:
        assert actual is None
    else:
        assert_close(actual, expected, 1e-4, 1e-5)


def assert_gives(model, feeds, expected) -> None:
    """On every device, and again when the segments are compiled and the workspace is used."""
    for device in DEVICES:
        session = ingot.InferenceSession(model, device=device)
        for _ in range(2):
            assert_values_close(session.run(None, feeds), expected)


def onnxruntime_outputs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


def assert_agrees(model, feeds) -> None:
    assert_gives(model, feeds, onnxruntime_outputs(model, feeds))
