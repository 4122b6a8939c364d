"""`ingot compare --layers`."""

import numpy as np
import onnx
import pytest

import ingot
from comparing import chain, failure, overflowing, residual, write
from conformance import GPU
from model_text import floats, onnxruntime_outputs
from support import DIGITS, invoke, refusal, report, text

pytestmark = pytest.mark.usefixtures("scratch")


def names(nodes):
    return [node["name"] for node in nodes]


def culprit(*arguments, **keywords):
    result = ingot.compare(*arguments, layers=True, **keywords)
    assert not result
    return result.layers.culprit


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_the_layers_are_the_commands_that_really_run(against):
    result = report("compare", residual("good.onnx"), "--layers", "--against", against, "--shape", "N=2")
    layers = {layer["tensor"]: layer for layer in result["layers"]["layers"]}
    assert result["layers"]["culprit"] is None
    assert names(layers["relu1"]["nodes"]) == ["conv1", "norm1", "relu1"]
    assert names(layers["relu2"]["nodes"]) == ["conv2", "gain2", "sum2", "relu2"]
    assert layers["relu2"]["shape"] == [2, 16, 12, 12]
    assert all(layer["total"]["scaled"] < 1e-4 for layer in layers.values())
    steps = ingot.bench("good.onnx", shape="N=2", loop=1, profile=True).results[0].profile.steps
    for tensor in ["relu1", "relu2", "side", "y"]:
        assert layers[tensor]["kernel"] in [step.kernel for step in steps if tensor in names(step.nodes)]


@pytest.mark.parametrize("against", [None, "reference", "onnxruntime"])
@pytest.mark.parametrize(
    ("weight", "node"),
    [("w1", "conv1"), ("shift", "norm1"), ("w2", "conv2"), ("gain", "gain2"), ("w3", "product"), ("b3", "y")],
)
def test_a_spoiled_weight_names_its_node_inside_a_fusion(weight, node, against):
    found = culprit(residual("bad.onnx", weight), other=residual("good.onnx"), against=against)
    assert (found.node.name, found.cause, found.rewrites) == (node, "node", [])


@pytest.mark.parametrize("precision", [32, 16])
def test_a_gpus_layers_are_watched_too(precision):
    keywords = {"device": GPU, "precision": precision}
    result = ingot.compare(residual("good.onnx"), layers=True, **keywords)
    assert result
    assert ["at precision 16" in note for note in result.notes] == [True] * (precision == 16)
    assert {"relu1", "relu2", "y"} <= {layer.tensor for layer in result.layers.layers if layer.kernel}
    assert (
        culprit(residual("bad.onnx", "gain"), other="good.onnx", against="cpu", **keywords).node.name
        == "gain2"
    )


def test_own_error_is_apart_from_inherited_error():
    source = "g (float[4] x) => (float[4] y) { a = Add(x, p) s = Softmax(x) m = Concat<axis = 0>(a, s) "
    source += "r = ReduceMax(m) y = Mul(x, r) }"
    write("good.onnx", source, {"p": np.float32(2)})
    write("bad.onnx", source, {"p": np.float32(2.5)})
    result = ingot.compare("bad.onnx", {"x": np.float32([1, 2, 3, 4])}, other="good.onnx", layers=True)
    errors = {each.tensor: (each.own.absolute, each.inherited.absolute) for each in result.layers.layers}
    assert (errors["a"], errors["s"], errors["r"], errors["y"]) == ((0.5, 0), (0, 0), (0, 0.5), (0, 2))
    assert [layer.tensor for layer in result.layers.layers if not layer.passed] == ["a"]


def test_polygraphys_bad_model_names_fc(shared_data):
    files = shared_data / "polygraphy"
    shown = invoke("compare", files / "tiny_bad.onnx", files / "tiny.onnx", "--layers")
    assert shown.returncode == 1
    assert "First diverging node: fc (Gemm)" in shown.stdout

    saved = ["-i", files / "inputs.json", "--load-outputs", files / "outputs_layerwise.json"]
    assert failure(files / "tiny_bad.onnx", *saved, "--layers")["layers"]["culprit"]["node"]["name"] == "fc"
    assert report("compare", files / "tiny.onnx", *saved, "--layers")["passed"]
    assert "which --layers compares" in failure(files / "tiny.onnx", *saved)["problems"][0]


def test_a_fault_of_a_fusion_is_found_though_marking_outputs_hides_it():
    found = culprit(overflowing("model.onnx"))
    assert (found.cause, found.node.name, found.rewrites) == ("fusion", "scaled", ["fold-scale"])
    assert names(found.nodes) == ["product", "scaled"]
    assert "--disable-rewrite fold-scale" in invoke("compare", "model.onnx", "--layers").stdout

    marked = onnx.load("model.onnx")
    marked.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in marked.graph.node[:-1])
    assert ingot.compare(marked.SerializeToString())


def test_a_layer_that_diverges_fails_though_the_outputs_hide_it():
    source = "g (float[2, 4] x) => (int64[2, 1] y) { s = Mul(x, k) y = ArgMax<axis = 1>(s) }"
    models = [write(f"{k}.onnx", source, {"k": np.float32(k)}) for k in (2, 3)]
    assert report("compare", *models)["passed"]
    result = failure(*models, "--layers")
    assert (result["failed_samples"], result["layers"]["culprit"]["node"]["name"]) == ([], "s")
    assert report("compare", *models, "--layers", "--atol", "s:1")["passed"]


def test_errors_that_add_up_name_the_largest():
    source = "g (float[4] x) => (float[4] y) { a = Mul(x, k) b = CumSum(a, zero) y = Sub(b, c) }"
    x = np.float32([1, 1, 1, 1])
    for path, k in [("good.onnx", 1), ("bad.onnx", 1 + 2e-5)]:
        write(path, source, {"k": np.float32(k), "zero": np.int64(0), "c": np.cumsum(x) - np.float32(0.01)})
    found = culprit("bad.onnx", {"x": x}, other="good.onnx")
    assert (found.cause, found.node.name) == ("accumulation", "a")


def test_the_first_failing_sample_is_the_one_looked_into():
    write("abs.onnx", "g (float[2] x) => (float[2] y) { a = Abs(x) y = Exp(a) }")
    write("relu.onnx", "g (float[2] x) => (float[2] y) { a = Relu(x) y = Exp(a) }")
    feeds = [{"x": np.float32([1, value])} for value in (1, 2, -3, -4)]
    found = culprit("abs.onnx", feeds, other="relu.onnx")
    assert (found.node.operator, found.difference.worst.actual) == ("Abs", 3)


def test_models_of_different_structure_meet_where_their_names_do():
    head = "g (float[2, 4] x) => (float[2, 4] y) { a = Softmax(x) "
    weights = {"w": floats(4, 4), "c": floats(4)}
    write("fused.onnx", head + "b = Gemm(a, w, c) y = Softmax(b) }", weights)
    write("apart.onnx", head + "p = MatMul(a, w) b = Add(p, c) y = Softmax(b) }", weights)
    write("wrong.onnx", head + "p = MatMul(a, w) b = Sub(p, c) y = Softmax(b) }", weights)
    assert ingot.compare("apart.onnx", other="fused.onnx", layers=True)
    found = culprit("wrong.onnx", other="fused.onnx")
    assert (found.cause, names(found.nodes)) == ("group", ["p", "b"])
    assert culprit("fused.onnx", other="wrong.onnx").node.name == "b"


SEGMENTS = """g (float[N] x) => (float[M] y) {
    shifted = Sub(x, half)
    positive = Greater(shifted, zero)
    kept = Compress(shifted, positive)
    parts = SplitToSequence(kept)
    again = ConcatFromSequence<axis = 0>(parts)
    total = ReduceSum<keepdims = 0>(again)
    large = Greater(total, zero)
    picked = If(large) <
        then_branch = a () => (float[M] t) { t = Mul(again, gain) },
        else_branch = b () => (float[M] e) { e = Neg(again) }
    >
    y = Softmax(picked)
}"""


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_layers_go_on_through_host_operators_and_branches(against):
    weights = {"half": np.float32(0.5), "zero": np.float32(0), "gain": np.float32(2)}
    keywords = {"other": write("good.onnx", SEGMENTS, weights), "against": against, "shape": "N=16"}
    assert ingot.compare("good.onnx", layers=True, **keywords)
    found = culprit(write("bad.onnx", SEGMENTS, weights | {"gain": np.float32(3)}), **keywords)
    assert (found.node.name, found.node.operator) == ("picked", "If")
    # From here on, even the shapes differ.
    assert (
        culprit(write("bad.onnx", SEGMENTS, weights | {"half": np.float32(0.1)}), **keywords).tensor
        == "shifted"
    )


def test_float16_layers_have_the_models_type_though_they_are_computed_in_float32():
    source = """g (float16[2, 8] x) => (float16[2, 8] y) {
        a = MatMul(x, w)
        b = Softmax<axis = 0>(a)
        y = MatMul(b, w)
    }"""
    write("half.onnx", source, {"w": floats(8, 8).astype(np.float16)})
    result = ingot.compare("half.onnx", layers=True)
    assert result.notes == ["for float16, the default tolerances are widened from 1e-4 to 1e-2"]
    layers = result.layers.layers
    assert [(layer.tensor, layer.dtype, layer.passed) for layer in layers] == [
        (n, "float16", True) for n in "aby"
    ]


def test_saved_layers_from_onnxruntime_are_compared():
    marked, x = onnx.load(residual("good.onnx")), floats(1, 3, 12, 12)
    marked.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in marked.graph.node[:-1])
    values = onnxruntime_outputs(marked.SerializeToString(), {"x": x})
    np.savez(
        "layers.npz",
        **{output.name: value for output, value in zip(marked.graph.output, values, strict=True)},
    )
    assert culprit(residual("bad.onnx", "gain"), {"x": x}, load_outputs="layers.npz").node.name == "gain2"


def test_layers_need_names_in_common_and_lead_only_to_the_outputs_that_count():
    text("run", residual("good.onnx"), "--save-outputs", "outputs.npz")
    assert "under the same names" in refusal(
        "compare", "good.onnx", "--load-outputs", "outputs.npz", "--layers"
    )

    source = "g (float[2] x) => (float[2] y, float[2] z) { a = Softmax(x) y = Exp(a) z = %s(a) }"
    models = [write(f"{operator}.onnx", source % operator) for operator in ("Sin", "Cos")]
    assert failure(*models, "--layers")["layers"]["culprit"]["tensor"] == "z"
    assert report("compare", *models, "--layers", "--only", "y")["passed"]


def test_a_long_fusion_is_narrowed_and_so_is_a_device_without_commands():
    bad, good = chain("bad.onnx", bad=41), chain("good.onnx")
    assert culprit(bad, other=good).node.name == "n41"
    assert culprit(bad, other=good, device="reference").node.name == "n41"
    assert len(ingot.compare(DIGITS, layers=True).layers.layers) > 3
