"""`ingot compare` on outputs: what passes, what is shown, and the false passes that must not be."""

import json

import numpy as np
import onnx
import pytest

import ingot
from comparing import chain, failure, residual, write
from model_text import floats
from support import DIGITS, echo_model, invoke, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")


def judge(actual, expected, **keywords):
    """Compares two arrays, as the output of a model that returns its input and as a saved one."""
    actual, expected = (a if isinstance(a, np.ndarray) else np.float32(a) for a in (actual, expected))
    np.savez("expected.npz", x_out=expected)
    echo = echo_model({"x": (actual.dtype, actual.shape)}).SerializeToString()
    return ingot.compare(echo, {"x": actual}, load_outputs="expected.npz", **keywords)


@pytest.mark.parametrize("against", ["reference", "onnxruntime", "onnxruntime:CPUExecutionProvider"])
def test_a_right_model_passes(against):
    result = report("compare", DIGITS, "--against", against, "--iterations", 3)
    assert (result["passed"], result["samples"], result["failed_samples"]) == (True, 3, [])
    assert result["expected"].endswith("on " + against.split(":")[0])
    assert result["outputs"][0]["compared"] == 10
    assert text("compare", DIGITS, "--against", against).endswith("PASSED: 1 output in 1 sample\n")


def test_every_type_goes_through_onnxruntime():
    types = ["float16", "float64", "bool", "int8", "uint16", "int32", "int64", "uint64"]
    echo = save(echo_model({name: (name, [2, 3]) for name in types} | {"scalar": ("float32", [])}))
    outputs = report("compare", echo, "--against", "onnxruntime")["outputs"]
    assert [output["dtype"] for output in outputs] == [*types, "float32"]


def test_a_device_is_compared_with_itself_only_under_other_options():
    assert "nothing would be checked" in refusal("compare", DIGITS, "--against", "cpu")
    assert "nothing would be checked" in refusal("compare", DIGITS, "--device", "reference")
    widest = ingot.devices().devices[0].instruction_sets[0]
    for same in (["--instruction-set", widest, "--against", "cpu"], [DIGITS], [DIGITS, "--against", "cpu"]):
        assert "nothing would be checked" in refusal("compare", DIGITS, *same)
    assert report("compare", DIGITS, "--against", "cpu", "--no-optimize")["passed"]
    assert report("compare", DIGITS, "--device", "reference", "--against", "cpu")["passed"]


def test_an_engine_that_is_not_there_is_named(monkeypatch):
    assert "onnxruntime[:PROVIDER]" in refusal("compare", DIGITS, "--against", "tensorflow")
    assert "cpu, cuda" in refusal("compare", DIGITS, "--against", "onnxruntime:abacus")
    assert "cannot use tensorrt" in refusal("compare", DIGITS, "--against", "onnxruntime:tensorrt")
    monkeypatch.setenv("ORT_DYLIB_PATH", "./gone.so")
    assert "pip install onnxruntime" in refusal("compare", DIGITS, "--against", "onnxruntime")


def test_the_default_tolerance_follows_the_size_of_the_output():
    assert judge([1000, 0.09], [1000, 0])
    assert not judge([1000, 0.11], [1000, 0])
    assert not judge([2e-7, 1e-7], [1e-7, 1e-7])
    assert not judge([1, np.inf, 0.01], [1, np.inf, 0])


def test_an_element_passes_by_either_tolerance():
    actual, expected = [100.5, 0.005], [100, 0]
    assert judge(actual, expected, atol=0.01, rtol=0.01)
    assert not judge(actual, expected, atol=0.001, rtol=0.01)
    assert not judge(actual, expected, atol=0.01, rtol=0.001)
    assert not judge(actual, expected, atol=0.01, rtol=0.01, check_error_stat="max")
    assert judge(actual, expected, atol={"": 0, "x_out": 0.6}, rtol=0)


@pytest.mark.parametrize(
    ("keywords", "statistic"),
    [
        ({"check_error_stat": "max"}, np.max),
        ({"check_error_stat": "mean"}, np.mean),
        ({"check_error_stat": "median"}, np.median),
        ({"check_error_stat": "quantile"}, lambda errors: np.quantile(errors, 0.99)),
        ({"check_error_stat": "quantile", "error_quantile": 0.7}, lambda errors: np.quantile(errors, 0.7)),
    ],
)
def test_statistics_are_numpys(keywords, statistic):
    actual, expected = floats(50, seed=1), floats(50, seed=2)
    errors = np.abs(actual.astype(float) - expected)
    for own, other, bound in [
        ("atol", "rtol", statistic(errors)),
        ("rtol", "atol", statistic(errors / np.abs(expected))),
    ]:
        assert judge(actual, expected, **keywords, **{own: bound * (1 + 1e-9), other: 0})
        assert not judge(actual, expected, **keywords, **{own: bound * (1 - 1e-9), other: 0})


def test_cosine_top_k_and_maxerr():
    actual, expected = floats(40, seed=1) / 10 + floats(40), floats(40)
    cosine = float(actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected))
    assert judge(actual, expected, compare="cosine", min_cosine=cosine - 1e-5)
    assert not judge(actual, expected, compare="cosine", min_cosine=cosine + 1e-5)
    assert not judge([0, 0], [1, 2], compare="cosine")

    scores = np.float32([[1, 9, 5, 2], [4, 3, 2, 1]]).reshape(2, 4, 1)
    swapped = np.float32([[2, 7, 6, 1], [9, 3, 2, 1]]).reshape(2, 4, 1)
    assert judge(swapped, scores, compare="top-k", top_k=2)
    assert judge(swapped, scores, top_k=3).outputs[0].cause == "the top 3 differ in 1 of 2 rows"
    assert not judge([5], [6], compare="top-k")

    assert judge([200, 0.5], [202, 0.509], maxerr=0.0101)
    assert not judge([200, 0.5], [202, 0.509], maxerr=0.0099)


LOOSE = [{"atol": 1e9}, {"atol": 1e9, "check_error_stat": "median"}, {"min_cosine": 0.01}, {"maxerr": 1e9}]


@pytest.mark.parametrize("loose", [*LOOSE, {"top_k": 1}])
@pytest.mark.parametrize(
    ("actual", "expected", "cause"),
    [
        ([9, 1, np.nan], [9, 1, 1], "NaN or infinity"),
        ([9, 1, 1], [9, 1, np.nan], "NaN or infinity"),
        ([9, 1, np.inf], [9, 1, -np.inf], "NaN or infinity"),
        ([9, 1], [[9, 1]], "shapes differ: it is float32[2], and float32[1, 2] is expected"),
        ([9, 1], np.float64([9, 1]), "types differ"),
        (np.int32([9, 1]), np.int32([9, 2]), "integers must be equal"),
        (np.int64([2**60, 1]), np.int64([2**60 + 1, 1]), "integers must be equal"),
        (np.array([True, False]), np.array([True, True]), "booleans must be equal"),
    ],
)
def test_no_tolerance_excuses(actual, expected, cause, loose):
    assert cause in judge(actual, expected, **loose).outputs[0].cause


def test_equal_nans_pass_and_integers_take_a_tolerance_that_names_them():
    assert judge([1, np.nan, -np.inf], [1, np.nan, -np.inf])
    assert judge(np.int8([100, 3]), np.int8([101, 2]), atol={"x_out": 1})
    assert not judge(np.int8([100, 3]), np.int8([102, 2]), atol={"x_out": 1})


@pytest.mark.parametrize("nothing", [[], [np.nan, np.nan]])
def test_a_check_that_compared_nothing_fails(nothing):
    result = judge(nothing, nothing)
    assert not result
    assert "nothing was compared" in result.problems[0]


def test_a_class_that_is_picked_from_nothing_but_nan_does_not_pass():
    source = (
        "g (float[1, 4] x) => (float[1, 4] y, int64[1, 1] best) { y = Log(x) best = ArgMax<axis = 1>(y) }"
    )
    path = write("model.onnx", source)
    assert 'nothing was compared in "y"' in failure(path, "--val-range", "[-2,-1]")["problems"][0]
    assert report("compare", path, "--val-range", "[-2,-1]", "--only", "best")["passed"]


def test_an_empty_output_beside_others_passes_with_a_note():
    result = report("compare", save(echo_model({"x": ("float32", [2]), "boxes": ("float32", [0, 4])})))
    assert result["notes"] == ['output "boxes_out" was empty on both sides in every sample']


def test_a_failure_shows_the_worst_element_a_histogram_and_what_would_pass():
    expected = np.ones((2, 3), np.float32)
    (output,) = judge(expected + np.float32([[0, 0, 2**-10], [2**-5, 0.5, 0]]), expected).outputs
    assert output.worst == {"index": [1, 1], "actual": 1.5, "expected": 1}
    assert [(b.up_to, b.count) for b in output.histogram] == [(0, 3), (1e-3, 1), (1e-2, 0), (0.1, 1), (1, 1)]
    assert output.would_pass == [{"option": "atol", "value": 0.5}, {"option": "rtol", "value": 0.5}]


@pytest.mark.parametrize(
    "method", [[], ["--check-error-stat", "mean"], ["--compare", "cosine"], ["--maxerr", 0]]
)
def test_what_would_pass_does_so_in_every_sample(method):
    command = [residual("bad.onnx", "w3"), residual("good.onnx"), "--iterations", 4]
    shown = invoke("compare", *command, *method).stdout
    remedies = failure(*command, *method)["outputs"][0]["would_pass"]
    assert remedies
    assert all(
        part in shown for part in ["worst at [0, ", "#####", "FAILED: 1 of 1 output, in 4 of 4 samples"]
    )
    for remedy in remedies:
        option, value = "--" + remedy["option"], remedy["value"]
        assert f"{option} {value}" in shown
        others = [] if option in method else method
        assert report("compare", *command, *others, option, value)["passed"]


def test_one_bad_sample_among_many_fails():
    write("abs.onnx", "g (float[2] x) => (float[2] y) { y = Abs(x) }")
    write("relu.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    feeds = ({"x": np.float32([1, -1 if index == 7 else 1])} for index in range(20))
    result = ingot.compare("abs.onnx", feeds, other="relu.onnx")
    assert (bool(result), result.samples, result.failed_samples) == (False, 20, [7])
    assert (result.outputs[0].sample, result.outputs[0].failures) == (7, 1)


def test_a_sample_at_fault_is_named_once():
    with pytest.raises(ingot.Error, match=r'^sample 1: input "image" is missing'):
        ingot.compare(DIGITS, [{"image": floats(1, 1, 28, 28)}, {}])


def test_a_second_model_in_the_place_of_data_is_pointed_out():
    with pytest.raises(ingot.Error, match="other="):
        ingot.compare(DIGITS, DIGITS)


def test_a_second_model_is_matched_by_names():
    body = "{ d = Sub(a, b) s = Add(a, b) }"
    write("one.onnx", f"g (float[2] a, float[2] b) => (float[2] d, float[2] s) {body}")
    write("two.onnx", f"g (float[2] b, float[2] a) => (float[2] s, float[2] d) {body}")
    assert report("compare", "one.onnx", "two.onnx", "--against", "onnxruntime")["passed"]
    assert 'no input "t0"' in refusal("compare", "one.onnx", chain("chain.onnx"))


@pytest.mark.parametrize("name", ["saved.npz", "saved.json", "saved"])
def test_outputs_that_run_saved_are_compared(name):
    text("run", residual("good.onnx"), "--iterations", 2, "--save-outputs", name)
    assert report("compare", "good.onnx", "--iterations", 2, "--load-outputs", name)["passed"]
    assert failure("good.onnx", "--iterations", 2, "--seed", 5, "--load-outputs", name)["failed_samples"] == [
        0,
        1,
    ]


def test_saved_outputs_without_names_go_by_position(scratch):
    path = write("model.onnx", "g (float[3] x) => (float[3] y, float[3] z) { y = Neg(x) z = Add(x, x) }")
    x = floats(3)
    (scratch / "set").mkdir()
    for name, array in {"input_0": x, "output_0": -x, "output_1": x + x}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"set/{name}.pb")
    np.savez("right.npz", -x, x + x)
    np.savez("swapped.npz", x + x, -x)
    for saved in ("set", "right.npz"):
        assert report("compare", path, "-i", "set", "--load-outputs", saved)["passed"]
    assert failure(path, "-i", "set", "--load-outputs", "swapped.npz")["failed_samples"] == [0]


def test_polygraphys_outputs_are_compared(shared_data):
    files = shared_data / "polygraphy"
    data = ["-i", files / "inputs.json", "--load-outputs", files / "outputs.json"]
    assert report("compare", files / "tiny.onnx", *data)["samples"] == 2
    assert [o["passed"] for o in failure(files / "tiny_bad.onnx", *data)["outputs"]] == [False, True]


def test_every_runner_in_a_polygraphy_file_counts():
    runners = []
    for path in [residual("good.onnx"), residual("bad.onnx", "w3")]:
        text("run", path, "--save-outputs", "one.json")
        with open("one.json") as file:
            saved = json.load(file)
        runners += saved["lst"]
    with open("both.json", "w") as file:
        json.dump(saved | {"lst": runners}, file)
    assert failure("good.onnx", "--load-outputs", "both.json")["outputs"][0]["failures"] == 1


def test_the_report_is_written_whether_or_not_it_passes(scratch):
    failure(residual("bad.onnx", "w2"), residual("good.onnx"), "--layers", "--report", "page.html")
    assert "conv2" in (scratch / "page.html").read_text()
    assert "cannot write" in refusal("compare", "good.onnx", "--report", "gone/page.html")


# Each of these is a false pass in Polygraphy.


def two_outputs(path, first="a", second="b"):
    body = f"{{ {first} = Relu(x) {second} = Neg(x) }}"
    return write(
        path, f"g (float[N, 3, 4, 4] x) => (float[N, 3, 4, 4] {first}, float[N, 3, 4, 4] {second}) {body}"
    )


def test_an_expected_output_is_missing():
    write("fewer.onnx", "g (float[N, 3, 4, 4] x) => (float[N, 3, 4, 4] a) { a = Relu(x) }")
    text("run", two_outputs("both.onnx"), "--save-outputs", "both.json")
    for expected in [["both.onnx"], ["--load-outputs", "both.json"]]:
        result = invoke("compare", "fewer.onnx", *expected)
        assert result.returncode == 1
        assert 'FAILED: expected outputs are missing from the model: "b"' in result.stdout
        assert "PASSED" not in result.stdout
        assert report("compare", "fewer.onnx", *expected, "--only", "a")["passed"]


def test_outputs_have_different_names():
    result = failure(two_outputs("one.onnx"), two_outputs("two.onnx", "p", "q"))
    assert result["outputs"] == []
    assert 'the outputs have different names: two.onnx on cpu has no "a", "b"' in result["problems"]
    assert 'has no "b"' in failure("one.onnx", two_outputs("two.onnx", "a", "q"))["problems"][1]


@pytest.mark.parametrize("iterations", [1, 3])
def test_iteration_counts_differ(iterations):
    text("run", two_outputs("model.onnx"), "--iterations", 2, "--save-outputs", "two.json")
    result = failure("model.onnx", "--iterations", iterations, "--load-outputs", "two.json")
    assert result["failed_samples"] == []
    assert f"iteration counts differ: two.json has 2, and the data gave {iterations}" in result["problems"][0]


@pytest.mark.parametrize(
    "option",
    [
        ["--atol", "c:1"],
        ["--rtol", "1e-3", "c:1"],
        ["--check-error-stat", "c:max"],
        ["--maxerr", "c:1"],
        ["--top-k", "c:1"],
        ["--only", "c"],
        ["--layers", "--atol", "c:1"],
    ],
)
def test_a_tolerance_names_no_tensor(option):
    assert 'the model has no output "c"' in refusal("compare", two_outputs("model.onnx"), *option)


def test_a_shape_names_no_tensor():
    assert '"image"' in refusal("compare", two_outputs("model.onnx"), "--shape", "image:1,3,4,4")


@pytest.mark.parametrize("shape", ["x:1,5,4,4", "x:1,3,4"])
def test_a_shape_is_impossible(shape):
    assert "float32[N, 3, 4, 4]" in refusal("compare", two_outputs("model.onnx"), "--shape", shape)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(floats(1, 4, 4, 3), "[1, 4, 4, 3]"), (np.full((1, 3, 4, 4), 2**40 + 1, np.int64), "int64")],
)
def test_data_has_the_wrong_layout_or_type(array, cause):
    np.save("x.npy", array)
    message = refusal("compare", two_outputs("model.onnx"), "-i", "x.npy")
    assert 'input "x"' in message
    assert cause in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--atol", "nan"], "finite number"),
        (["--rtol", "inf"], "finite number"),
        (["--atol", "1", "2"], "twice"),
        (["--top-k", "0"], "at least 1"),
        (["--check-error-stat", "mode"], "median or quantile"),
        (["--error-quantile", "0.5"], "needs --check-error-stat quantile"),
        (["--compare", "cosine", "--atol", "1"], "different checks"),
        (["--load-outputs", "x.npz", "--against", "cpu"], "give only one"),
        (["--load-outputs", "gone.npz"], "gone.npz"),
    ],
)
def test_an_option_that_would_check_nothing_is_refused(options, cause):
    assert cause in refusal("compare", DIGITS, *options)
