"""How an edge case is written and registered."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]
Dims = Sequence[int | str]


@dataclass
class Case:
    """A model, the arrays to feed it and the arrays it must return."""

    model: onnx.ModelProto
    inputs: dict[str, Array]
    expected: dict[str, Array]
    side_files: dict[str, bytes] = field(default_factory=dict)


def describe(name: str, array: Array, dims: Dims | None = None) -> onnx.ValueInfoProto:
    """Declare a value with the array's type and, unless `dims` is given, its shape."""
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    shape = array.shape if dims is None else dims
    return helper.make_tensor_value_info(name, element, shape)


class Graph:
    """Collects the nodes, constants and seeded inputs of one case."""

    def __init__(self, name: str, opset: int) -> None:
        self.name = name
        self.opset = opset
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.declared: list[onnx.ValueInfoProto] = []
        self.feeds: dict[str, Array] = {}

    def normal(self, *shape: int) -> Array:
        """Draw standard normal float32 values."""
        return self.rng.standard_normal(shape).astype(np.float32)

    def positive(self, *shape: int) -> Array:
        """Draw float32 values between 0.5 and 2."""
        return self.rng.uniform(0.5, 2.0, shape).astype(np.float32)

    def choice(self, values: Sequence[int], dtype: DTypeLike, *shape: int) -> Array:
        """Draw from a fixed set of integers."""
        return self.rng.choice(values, shape).astype(dtype)

    def input(self, name: str, array: Array, dims: Dims | None = None) -> str:
        """Add a graph input together with the array that feeds it."""
        self.declared.append(describe(name, array, dims))
        self.feeds[name] = array
        return name

    def const(self, value: ArrayLike) -> str:
        """Add an initializer; Python floats become float32 and Python ints int64."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def multi(self, op: str, count: int, *args: ArrayLike, **attrs: Any) -> list[str]:
        """Add a node with `count` outputs; arguments other than names are constants."""
        inputs = [arg if isinstance(arg, str) else self.const(arg) for arg in args]
        name = f"{op}{len(self.nodes)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attrs))
        return outputs

    def op(self, op: str, *args: ArrayLike, **attrs: Any) -> str:
        """Add a node with one output."""
        return self.multi(op, 1, *args, **attrs)[0]

    def batchnorm(self, x: str, channels: int) -> str:
        """Add a BatchNormalization whose scales alternate in sign."""
        scale = self.positive(channels)
        scale[::2] *= -1
        bias, mean = self.normal(2, channels)
        variance = self.positive(channels)
        return self.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=0.1)

    def fake_quantize(self, x: str, scale: float, zero: np.integer[Any]) -> str:
        """Add a QuantizeLinear and the DequantizeLinear that undoes it."""
        quantized = self.op("QuantizeLinear", x, scale, zero)
        return self.op("DequantizeLinear", quantized, scale, zero)

    def finish(self, expected: Mapping[str, ArrayLike] | None = None, /, **outputs: str) -> Case:
        """Name the outputs; `expected` defaults to the reference evaluator's values."""
        public = {value: name for name, value in outputs.items()}
        for node in self.nodes:
            node.input[:] = [public.get(value, value) for value in node.input]
            node.output[:] = [public.get(value, value) for value in node.output]
        untyped = [helper.make_empty_tensor_value_info(name) for name in outputs]
        model = helper.make_model_gen_version(
            helper.make_graph(self.nodes, self.name, self.declared, untyped, self.constants),
            opset_imports=[helper.make_opsetid("", self.opset)],
        )
        model.ir_version = max(model.ir_version, 4)
        if expected is None:
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(model).run(None, self.feeds)
            expected = dict(zip(outputs, results, strict=True))
        arrays = {name: np.array(expected[name], order="C") for name in outputs}
        for output in model.graph.output:
            output.CopyFrom(describe(output.name, arrays[output.name]))
        onnx.checker.check_model(model, full_check=True)
        return Case(model, self.feeds, arrays)


Recipe = Callable[[Graph], Case]


@dataclass(frozen=True)
class Entry:
    """A registered case that has not been built yet."""

    recipe: Recipe
    opset: int
    rtol: float
    atol: float

    @property
    def name(self) -> str:
        return self.recipe.__name__

    def build(self) -> Case:
        return self.recipe(Graph(self.name, self.opset))


REGISTRY: list[Entry] = []


def case(*, opset: int = 17, rtol: float = 1e-4, atol: float = 1e-4) -> Callable[[Recipe], Recipe]:
    """Register a case under its function's name."""

    def register(recipe: Recipe) -> Recipe:
        REGISTRY.append(Entry(recipe, opset, rtol, atol))
        return recipe

    return register
