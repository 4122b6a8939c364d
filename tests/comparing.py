"""Models with a known fault, for the tests of `compare` and `reduce`."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from model_text import floats, parse
from support import invoke, model, save


def failure(*arguments):
    """The report of a comparison that must exit 1."""
    result = invoke("compare", *arguments, "--json")
    assert (result.returncode, result.stderr) == (1, "")
    report = json.loads(result.stdout)
    assert report["passed"] is False
    return report


def write(path, text, weights=None) -> str:
    """A model in the onnx package's text syntax. Each node is named after its first result."""
    return save(onnx.load_from_string(parse(text, weights)), path)


def chain(path, length=64, bad=None, error=0.5) -> str:
    """Nodes `n0`, `n1`, ... in a row. The weight of node `bad` is off by `error`."""
    nodes, weights = [], {}
    for index in range(length):
        weights[f"w{index}"] = np.full(8, 1 + (error if index == bad else 0), np.float32)
        operator = ("Mul", "Add", "Div", "Sub")[index % 4]
        nodes.append(helper.make_node(operator, [f"t{index}", f"w{index}"], [f"t{index + 1}"], f"n{index}"))
    declared = ("float32", [2, 8])
    return save(model(nodes, {"t0": declared}, {f"t{length}": declared}, weights), path)


RESIDUAL = """g (float[N, 3, 12, 12] x) => (float[N, 5] y) {
    conv1 = Conv<pads = [1, 1, 1, 1]>(x, w1)
    norm1 = BatchNormalization(conv1, scale, shift, mean, variance)
    relu1 = Relu(norm1)
    conv2 = Conv<pads = [1, 1, 1, 1]>(relu1, w2, b2)
    gain2 = Mul(conv2, gain)
    sum2 = Add(gain2, relu1)
    relu2 = Relu(sum2)
    side = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(relu1)
    joined = Concat<axis = 1>(relu2, side)
    pooled = GlobalAveragePool(joined)
    flat = Flatten(pooled)
    product = MatMul(flat, w3)
    y = Add(product, b3)
}"""


def residual(path, spoiled=None) -> str:
    """A small image model with most kinds of fusion. A few elements of the weight `spoiled` are wrong."""
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (32, 5), "b3": (5,), "gain": (1, 16, 1, 1)}
    shapes |= dict.fromkeys(["scale", "shift", "mean", "variance", "b2"], (16,))
    weights = {name: floats(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    weights["variance"] = np.abs(weights["variance"]) + 1
    if spoiled:
        weights[spoiled].flat[:: max(1, weights[spoiled].size // 4)] += 2
    return write(path, RESIDUAL, weights)


def overflowing(path) -> str:
    """Right node by node and wrong when fused: an infinite scale in the weights gives NaN."""
    text = """g (float[2, 4] x) => (float[2, 3] y) {
        shifted = Add(x, one)
        product = MatMul(shifted, w)
        scaled = Mul(product, scale)
        y = Tanh(scaled)
    }"""
    w = np.array([[3, 3, 3], [-1, -1, -1], [2, 2, 2], [1, 1, 1]], np.float32)
    return write(path, text, {"one": np.float32(1), "w": w, "scale": np.array([1, np.inf, 1], np.float32)})


def weights_of(path) -> dict[str, np.ndarray]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
