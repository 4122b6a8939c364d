"""`ingot reduce`, and through it the cutting and writing of ONNX files."""

import shlex
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import ingot
from comparing import chain, failure, overflowing, residual, weights_of, write
from model_text import floats, onnxruntime_outputs
from support import COMMAND, assert_same, refusal, report, text

pytestmark = pytest.mark.usefixtures("scratch")


def kept(path="small.onnx"):
    onnx.checker.check_model(path, full_check=True)
    return [node.name or node.output[0] for node in onnx.load(path).graph.node]


def shell(script):
    """A check in which `$1` is the model."""
    return f"sh -c {shlex.quote(script)} check {{model}}"


@pytest.mark.parametrize("bad", [0, 1, 31, 32, 41, 63])
def test_one_bad_node_of_64_is_found_in_a_few_checks(bad):
    result = report("reduce", chain("bad.onnx", bad=bad), chain("good.onnx"), "-o", "small.onnx")
    assert kept() == kept("small.other.onnx") == [f"n{bad}"]
    assert (result["original_nodes"], result["outputs"]) == (64, [f"t{bad + 1}"])
    assert result["checks"] <= 2 + 2 * 6
    failure("small.onnx", "small.other.onnx", "-i", "small.inputs.npz")


def test_the_inputs_are_those_that_the_node_had():
    x = floats(2, 3, 12, 12)
    bad, good = residual("bad.onnx", "w2"), residual("good.onnx")
    result = ingot.reduce(bad, {"x": x}, other=good, output="small.onnx", save_inputs="fed.npz")
    assert (kept(), result.inputs_file) == (["conv2"], "fed.npz")
    assert weights_of("small.onnx").keys() == {"w2", "b2"}
    assert_same(weights_of("small.onnx")["w2"], weights_of(bad)["w2"])

    onnx.utils.extract_model(good, "head.onnx", ["x"], ["relu1"])
    with np.load("fed.npz") as fed:
        np.testing.assert_allclose(fed["relu1"], onnxruntime_outputs("head.onnx", {"x": x})[0], atol=1e-4)
        assert onnxruntime_outputs("small.onnx", dict(fed))[0].shape == (2, 16, 12, 12)


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_a_fusion_keeps_the_nodes_that_it_needs(against):
    shown = text("reduce", overflowing("model.onnx"), "--against", against, "-o", "small.onnx")
    assert "Reduced 4 nodes to 2" in shown
    assert kept() == ["product", "scaled"]
    failure("small.onnx", "--against", against, "-i", "small.inputs.npz")


def test_an_error_that_adds_up_over_many_nodes_ends_with_the_best_so_far():
    # Each node is off by 1e-3, so it takes 151 in a row to be off by more than 0.1505.
    for path, step in {"bad.onnx": 1e-3, "good.onnx": 0}.items():
        nodes = " ".join(f"t{index + 1} = Add(t{index}, step)" for index in range(200))
        write(path, f"g (double[1] t0) => (double[1] t200) {{ {nodes} }}", {"step": np.float64(step)})
    check = {"atol": 0.1505, "rtol": 0}
    result = ingot.reduce("bad.onnx", other="good.onnx", output="small.onnx", max_tries=10, **check)
    assert (result.minimal, result.checks) == (False, 2 + 10)
    assert "--max-tries" in result.notes[0]
    assert 151 <= len(kept()) < 200
    assert not ingot.compare("small.onnx", "small.inputs.npz", other="small.other.onnx", **check)


def test_the_first_failing_sample_is_used():
    write("abs.onnx", "g (float[2] x) => (float[2] y) { n = Neg(x) a = Abs(n) y = Exp(a) }")
    write("relu.onnx", "g (float[2] x) => (float[2] y) { n = Neg(x) a = Relu(n) y = Exp(a) }")
    feeds = [{"x": np.float32([-1, value])} for value in (-1, -2, 3, 4)]
    assert ingot.reduce("abs.onnx", feeds, other="relu.onnx", output="small.onnx").sample == 2
    assert_same(np.load("small.inputs.npz")["n"], np.float32([1, -3]))


def test_a_model_that_ingot_cannot_run_is_reduced_to_the_cause():
    proto = onnx.load(chain("model.onnx", 12))
    proto.graph.node[7].CopyFrom(helper.make_node("Scaler", ["t7"], ["t8"], "n7", domain="ai.onnx.ml"))
    proto.graph.node[7].attribute.extend(helper.make_attribute(name, [2.0]) for name in ("offset", "scale"))
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    onnx.save(proto, "model.onnx")
    result = report("reduce", "model.onnx", "--against", "onnxruntime", "-o", "small.onnx")
    assert kept() == ["n7"]
    assert "Scaler" in result["failure"]


def test_a_cut_keeps_constants_functions_and_what_subgraphs_read():
    source = """g (float[4] x, bool c) => (float[4] y) {
        k = Constant<value = float {%s}>()
        a = local.Twice(x)
        parts = SplitToSequence(a)
        b = ConcatFromSequence<axis = 0>(parts)
        picked = If(c) <
            then_branch = t () => (float[4] t1) { t0 = local.Half(b) t1 = Mul(t0, k) },
            else_branch = e () => (float[4] e1) { e1 = Add(a, w) }
        >
        y = Exp(picked)
    }
    <domain: "local", opset_import: ["": 18]> Twice (p) => (q) { q = Add(p, p) }
    <domain: "local", opset_import: ["": 18]> Half (p) => (q) {
        two = Constant<value_float = 2.0>()
        q = Div(p, two)
    }
    """
    for path, k in [("bad.onnx", 2), ("good.onnx", 1)]:
        write(path, source % k, {"w": floats(4), "unused": floats(9)})
    ingot.reduce("bad.onnx", {"x": floats(4), "c": np.array(True)}, other="good.onnx", output="small.onnx")
    small = onnx.load("small.onnx")
    assert kept() == ["k", "picked"]
    assert {value.name for value in small.graph.input} == {"a", "b", "c"}
    assert ([f.name for f in small.functions], list(weights_of("small.onnx"))) == (["Half"], ["w"])
    failure("small.onnx", "small.other.onnx", "-i", "small.inputs.npz", "--against", "onnxruntime")


def test_external_weights_end_up_in_the_one_file(scratch):
    expected = weights_of(residual("bad.onnx", "w2"))["w2"]
    onnx.save(
        onnx.load("bad.onnx"), "bad.onnx", save_as_external_data=True, location="weights", size_threshold=0
    )
    text("reduce", "bad.onnx", residual("good.onnx"), "-o", "small.onnx")
    (scratch / "weights").unlink()
    assert_same(weights_of("small.onnx")["w2"], expected)


@pytest.mark.parametrize(
    "options",
    [
        ["--check", shell('! grep -q n41 "$1"')],
        ["--check", "sh -c '! grep -q n41 polygraphy_debug.onnx'"],
        ["--check", shell('grep -q n41 "$1" && echo it is bad; exit 3'), "--fail-regex", "is b.d"],
        # Another way of failing must not lead the search astray.
        ["--check", shell('grep -q n41 "$1" && exit 1; grep -q Add "$1" && exit 2; exit 0')],
    ],
)
def test_a_command_decides(options):
    text("reduce", chain("model.onnx"), "-o", "small.onnx", *options)
    assert kept() == ["n41"]


def test_a_command_gets_the_inputs_too():
    check = f"{COMMAND} compare {{model}} -i {{inputs}}"
    assert ingot.reduce(overflowing("model.onnx"), output="small.onnx", check=check).checks > 2
    assert kept() == ["product", "scaled"]


# Polygraphy exits 0 on a broken check, and on one that passes.


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("./no-such-program {model}", "cannot be run"),
        (shell("no-such-program"), "not found"),
        (f"{sys.executable} -c 'import no_such_module' {{model}}", "No module named 'no_such_module'"),
        (f"{COMMAND} compare {{model}} --no-such-flag", "fails even on a model with no nodes"),
        ("false", "put {model} where the path belongs"),
    ],
)
def test_the_check_is_broken(check, cause, scratch):
    message = refusal("reduce", chain("model.onnx"), "-o", "small.onnx", "--check", check)
    assert "the check is broken" in message
    assert cause in message
    assert [path.name for path in scratch.iterdir()] == ["model.onnx"]


def test_an_option_that_fails_on_any_model_is_a_broken_check():
    message = refusal("reduce", chain("model.onnx"), "-o", "small.onnx", "--disable-rewrite", "no-such")
    assert 'no rewrite named "no-such"' in message


@pytest.mark.parametrize(
    "options", [[], ["--check", "true {model}"], ["--check", "false {model}", "--fail-regex", "x"]]
)
def test_the_check_already_passes(options, scratch):
    assert "already passes on the whole model" in refusal(
        "reduce", chain("model.onnx"), "-o", "small.onnx", *options
    )
    assert [path.name for path in scratch.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "bad.onnx"], "would overwrite the input"),
        (["-o", "./good.onnx"], "would overwrite the input"),
        (["-o", "gone/small.onnx"], "cannot write"),
        (["-o", "small.onnx", "--atol", "nothing:1"], 'no output "nothing"'),
        (["-o", "small.onnx", "--check", "true {model}"], "give only one"),
        (["-o", "small.onnx", "--fail-regex", "x"], "needs --check"),
    ],
)
def test_bad_options_are_refused(options, cause):
    assert cause in refusal("reduce", chain("bad.onnx", bad=3), chain("good.onnx"), *options)
