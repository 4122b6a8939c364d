"""Files as exporters really write them, even where that fails the ONNX checker."""

import numpy as np
import onnx

from .builder import Case, Dims, Graph, case, describe


@case(opset=11)
def softmax_before_opset_13(g: Graph) -> Case:
    """Old Softmax normalises over every axis from `axis` on, by default from 1."""
    x = g.normal(2, 3, 5)
    expected = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    return g.finish({"y": expected}, y=g.op("Softmax", g.input("x", x)))


@case(opset=7)
def initializers_listed_as_inputs(g: Graph) -> Case:
    """An IR 3 file lists its weights ahead of the real input; they need no feeding."""
    w, bias = g.normal(3, 5), g.normal(3)
    w_name, bias_name = g.const(w), g.const(bias)
    g.declared += [describe(w_name, w), describe(bias_name, bias)]
    x = g.input("x", g.normal(2, 5))
    built = g.finish(y=g.op("Gemm", x, w_name, bias_name, transB=1))
    built.model.ir_version = 3
    return built


@case()
def nodes_in_reverse_order(g: Graph) -> Case:
    """Nodes out of dependency order break the format's rule but have one meaning."""
    x = g.input("x", g.normal(2, 5))
    hidden = g.op("Relu", g.op("MatMul", x, g.normal(5, 5)))
    built = g.finish(y=g.op("Add", hidden, x))
    built.model.graph.node.reverse()
    return built


@case()
def external_data_at_unaligned_offsets(g: Graph) -> Case:
    """Weights are read from a file beside the model, at any byte offset."""
    product = g.op("MatMul", g.input("x", g.normal(2, 5)), g.normal(5, 7))
    built = g.finish(y=g.op("Add", product, g.normal(7)))
    blob = b""
    for tensor in built.model.graph.initializer:
        blob += b"\xff" * 3
        place = {"offset": len(blob), "length": len(tensor.raw_data)}
        for key, value in {"location": "weights.bin", **place}.items():
            tensor.external_data.add(key=key, value=str(value))
        blob += tensor.raw_data
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
    built.side_files["weights.bin"] = blob
    return built


@case()
def names_that_are_not_identifiers(g: Graph) -> Case:
    """Names differing only in punctuation stay distinct; dimension names are opaque."""
    dims: Dims = ["batch size.0", "(n + 1)//2"]
    a, b, c = (g.input(name, g.normal(2, 3), dims) for name in ("in:0", "in/0", "in_0"))
    difference = g.op("Sub", a, b)
    return g.finish(**{"0": difference, "größe, 1": g.op("Mul", difference, c)})


@case()
def dimensions_written_as_minus_one(g: Graph) -> Case:
    """Exporters write -1 for an unknown size, and two such sizes need not be equal."""
    x = g.input("x", g.normal(2, 3, 5, 7))
    built = g.finish(y=g.op("Conv", x, g.normal(4, 3, 3, 3)))
    for value in (*built.model.graph.input, *built.model.graph.output):
        for axis in (0, 2, 3):
            value.type.tensor_type.shape.dim[axis].dim_value = -1
    return built
