"""Runs a model of one node, on a device of Ingot's, on onnxruntime or on the onnx package's evaluator."""

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator

import ingot
from conformance import assert_close
from peer import one_node


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def floats(*values):
    return np.array(values, np.float32)


def prepare(device, operator, opset, inputs, attributes, outputs=1):
    """A function that runs the node and returns its outputs. Every input is fed; None leaves one out."""
    model, feeds = one_node(operator, inputs, outputs, opset=opset, **attributes)
    if device == "onnxruntime":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    elif device == "onnx":
        session = ReferenceEvaluator(model)
    else:
        session = ingot.InferenceSession(model.SerializeToString(), device=device)
    return lambda: session.run(None, feeds)


def run(device, operator, opset, inputs, attributes):
    return prepare(device, operator, opset, inputs, attributes)()[0]


def check(device, operator, opset, *inputs, outputs=1, oracle="onnxruntime", **attributes):
    """The device agrees with the oracle."""
    results = (prepare(each, operator, opset, inputs, attributes, outputs)() for each in (device, oracle))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-4, 1e-5, f"{operator}-{opset} {attributes}")
