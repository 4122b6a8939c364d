"""What the tests of devices share. Its models are few, as the emulator compiles C++ for each."""

import functools

import numpy as np
import pytest
from onnx import parser

import ingot
from conformance import GPU

on_each_device = pytest.mark.parametrize("device", ["cpu", GPU])
needs_real_gpu = pytest.mark.skipif(GPU != "cuda", reason="INGOT_TEST_GPU is not set")
forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def parse(text) -> bytes:
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}').SerializeToString()


ADD = parse("g (float[n] a, float[n] b) => (float[n] sum) { sum = Add(a, b) }")
PICK = parse("g (float[n] a, int64[1] at) => (float[1] picked) { picked = Gather(a, at) }")
A = np.arange(8, dtype=np.float32)
B = np.full(8, 100, np.float32)


@functools.cache
def session(model, device) -> ingot.InferenceSession:
    return ingot.InferenceSession(model, device)


def name_of(device) -> str:
    """The device as a tensor on it names it."""
    return "cuda:0" if device == "cuda" else device
