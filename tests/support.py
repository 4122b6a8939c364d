"""Small models, and the `ingot` command as the wheel installs it."""

import json
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[1]
DIGITS = ROOT / "examples" / "digits" / "digits.onnx"
SEVEN = DIGITS.with_name("seven.png")
# Three 3x3 convolutions, on 28, 14 and 7 pixels a side, and a dense layer.
DIGITS_MULTIPLY_ADDS = 9 * (28**2 * 1 * 8 + 14**2 * 8 * 16 + 7**2 * 16 * 32) + 288 * 10
COMMAND = Path(sysconfig.get_path("scripts"), "ingot")
DTYPES = [
    *("float16", "float32", "float64", "bool"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
]


def model(nodes, inputs, outputs, weights=None) -> onnx.ModelProto:
    """`inputs` and `outputs` map names to (dtype, shape), and `weights` maps names to arrays."""

    def declare(values):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in values.items()
        ]

    initializers = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def echo_model(inputs) -> onnx.ModelProto:
    """Returns each input `name` as `name_out`."""
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in inputs]
    return model(nodes, inputs, {f"{name}_out": declared for name, declared in inputs.items()})


def save(proto, path="model.onnx") -> str:
    onnx.save(proto, path)
    return path


def invoke(*arguments) -> subprocess.CompletedProcess:
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120)


def text(*arguments) -> str:
    result = invoke(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def report(*arguments):
    return json.loads(text(*arguments, "--json"))


def refusal(*arguments) -> str:
    """The message of a command that must exit 2, with no result and no backtrace."""
    result = invoke(*arguments)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert result.stderr.startswith("error: ")
    assert not any(sign in result.stderr for sign in ("panicked", "Traceback", "internal error"))
    return result.stderr


def received(inputs, *arguments) -> dict[str, np.ndarray]:
    """What a model with these inputs gets from `ingot run` with these flags. Uses the working directory."""
    text("run", save(echo_model(inputs)), *arguments, "--save-outputs", "received.npz")
    with np.load("received.npz") as arrays:
        return {name.removesuffix("_out"): array for name, array in arrays.items()}


def assert_same(actual, expected) -> None:
    np.testing.assert_array_equal(actual, expected, strict=True)
