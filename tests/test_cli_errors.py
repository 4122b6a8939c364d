"""Whatever is wrong, the command says what and exits 2."""

import os
import signal
import subprocess

import numpy as np
import onnx
import pytest
from onnx.helper import make_node, make_opsetid

from support import COMMAND, DIGITS, SEVEN, model, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")
every_verb = pytest.mark.parametrize("verb", ["run", "bench", "inspect"])
running_verbs = pytest.mark.parametrize("verb", ["run", "bench"])


@every_verb
def test_a_truncated_file(verb, scratch):
    (scratch / "half.onnx").write_bytes(DIGITS.read_bytes()[:20_000])
    message = refusal(verb, "half.onnx")
    assert "half.onnx" in message
    assert "truncated" in message


@every_verb
@pytest.mark.parametrize("content", [b"<html>Not found</html>", SEVEN.read_bytes()], ids=len)
def test_a_file_that_is_no_model(verb, content, scratch):
    (scratch / "other.onnx").write_bytes(content)
    message = refusal(verb, "other.onnx")
    assert "other.onnx" in message
    assert "ONNX model" in message


@every_verb
def test_a_missing_model(verb, scratch):
    (scratch / "blank.onnx").touch()
    assert "blank.onnx: the file is empty" in refusal(verb, "blank.onnx")
    assert "absent.onnx" in refusal(verb, "absent.onnx")
    assert "no model was given" in refusal(verb)


@every_verb
def test_a_missing_weights_file(verb):
    onnx.save(onnx.load(DIGITS), "split.onnx", save_as_external_data=True, location="split.weights")
    text(verb, "split.onnx")
    os.remove("split.weights")
    assert "split.weights" in refusal(verb, "split.onnx")


def unsupported_model():
    nodes = [
        make_node("Frobnicate", ["x"], ["a"], name="first", domain="com.example"),
        make_node("Relu", ["a"], ["b"], name="harmless"),
        make_node("Frobnicate", ["b"], ["c"], name="second", domain="com.example"),
        make_node("Transmogrify", ["c"], ["y"], name="third", domain="com.example"),
    ]
    proto = model(nodes, {"x": ("float32", [2])}, {"y": ("float32", [2])})
    proto.opset_import.append(make_opsetid("com.example", 1))
    return save(proto)


@running_verbs
def test_every_unsupported_node_is_named(verb):
    message = refusal(verb, unsupported_model())
    assert all(word in message for word in ("first", "second", "third", "Frobnicate", "Transmogrify"))
    assert "harmless" not in message


def test_inspect_describes_a_model_that_cannot_run():
    described = report("inspect", unsupported_model())
    assert [node["name"] for node in described["unsupported"]] == ["first", "second", "third"]
    assert described["plan"] is None
    assert "third" in text("inspect", "model.onnx").partition("Unsupported")[2]
    assert "Transmogrify" in refusal("inspect", "model.onnx", "--graph")


@running_verbs
def test_a_wrong_input_name(verb):
    np.savez("named.npz", imgae=np.zeros((1, 1, 28, 28), np.float32))
    for spec in (f"imgae:{SEVEN}", "imgae:#zeros", "named.npz"):
        assert 'no input "imgae"; did you mean "image"?' in refusal(verb, DIGITS, "-i", spec)


@running_verbs
def test_a_wrong_input_type(verb):
    np.save("x.npy", np.zeros((1, 1, 28, 28)))
    expected = (
        'input "image" has the wrong type: it takes float32[batch, 1, 28, 28], not float64[1, 1, 28, 28]'
    )
    assert expected in refusal(verb, DIGITS, "-i", "x.npy")


@running_verbs
def test_a_wrong_input_shape(verb):
    np.save("x.npy", np.zeros((1, 28, 28, 1), np.float32))
    expected = (
        'input "image" has the wrong shape: it takes float32[batch, 1, 28, 28], not float32[1, 28, 28, 1]'
    )
    assert expected in refusal(verb, DIGITS, "-i", "x.npy")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "tpu"], 'no device "tpu"'),
        (["--threads", "0"], "thread"),
        (["--precision", "8"], "precision 8 is not supported"),
        (["--device", "reference", "--precision", "16"], "precision 16 is not supported"),
        (["--instruction-set", "mmx"], "mmx"),
        (["--disable-rewrite", "nonesuch"], "nonesuch"),
        (["--top", "0"], "--top"),
        (["--labels", "absent.txt"], "cannot read absent.txt"),
        (["--save-outputs", "out.txt"], "saved as .npz"),
        (["--save-outputs", "absent/out.npz"], "cannot write absent/out.npz"),
        (["-i", "absent.npy"], "cannot read absent.npy"),
        (["-i", "."], "the folder holds no data file"),
        (["-i", ""], "is not input data"),
        (["-i", DIGITS], "is not input data"),
        (["-i", "#ones"], "is not input data"),
        (["-i", "#rand(0,1"], "is not input data"),
        (["-i", "#rand(1)"], "is no range"),
        (["-i", "#rand(0,1,-2)"], '"-2" is not a size'),
        (["-i", SEVEN, "--seed", "3"], "--seed would have no effect"),
        (["-i", SEVEN, "--iterations", "3"], "--iterations would have no effect"),
        (["-i", SEVEN, "--val-range", "[0,9]"], "--val-range [0,9] would have no effect"),
        (["--mean", "3"], "no input is a picture"),
        (["--iterations", "0"], "at least 1"),
        (["--val-range", "[2,1]"], "the lower first"),
        (["--val-range", "[0,inf]"], "finite"),
        (["--val-range", "picture:[0,1]"], 'no input "picture"'),
        (["--shape", "picture:1,1,28,28"], 'no input "picture"'),
        (["--shape", "size=8"], 'no input has an axis "size"'),
        (["--shape", "image:1,3,28,28"], "takes float32[batch, 1, 28, 28], not [1, 3, 28, 28]"),
        (["--shape", "image:-1,1,28,28"], '"-1" is not a size'),
        (["--shape", "image:2,1,28,28", "batch=3"], "cannot be both 2 and 3"),
        (["--shape", f"batch={2**60}"], "too large"),
    ],
    ids=lambda value: " ".join(map(os.path.basename, value)) if isinstance(value, list) else "",
)
def test_a_bad_option(flags, message):
    assert message in refusal("run", DIGITS, *flags)


def test_a_failure_on_assumed_sizes_points_to_the_flag():
    nodes = [make_node("Reshape", ["x", "target"], ["y"])]
    save(model(nodes, {"x": ("float32", ["n"])}, {"y": ("float32", [2, 2])}, {"target": np.array([2, 2])}))
    assert "give their sizes with --shape" in refusal("run", "model.onnx")
    assert "give their sizes with --shape" in report("inspect", "model.onnx")["no_plan"]
    assert "--shape" not in refusal("inspect", "model.onnx", "--shape", "n=3")


@running_verbs
def test_generated_inputs_keep_to_the_memory_limit(verb):
    inputs = {name: ("float32", ["n", 1000]) for name in "ab"}
    save(model([make_node("Concat", ["a", "b"], ["y"], axis=1)], inputs, {"y": ("float32", ["n", 2000])}))
    for rows, needed in [(200, 2 * 200 * 4000), (10**6, 10**6 * 4000)]:
        message = refusal(verb, "model.onnx", "--shape", f"n={rows}", "--max-memory", "1MB")
        assert "generating the inputs needs at least" in message
        assert f"({needed} bytes)" in message


def test_an_interrupted_run_leaves_no_file(scratch):
    os.mkfifo("late.npy")
    command = [COMMAND, "run", DIGITS, "-i", SEVEN, "late.npy", "--save-outputs", "out.npz"]
    # The pipe opens once the command has saved the first sample and wants the second.
    with subprocess.Popen(command) as run, open("late.npy", "wb"):
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == -signal.SIGINT
    assert os.listdir() == ["late.npy"]


def test_a_failed_run_leaves_files_as_they_were(scratch):
    (scratch / "out.npz").write_text("earlier")
    np.save("wrong.npy", np.zeros(3))
    message = refusal("run", DIGITS, "-i", SEVEN, "wrong.npy", "--save-outputs", "out.npz")
    assert "sample 1" in message
    assert "wrong.npy" in message
    assert sorted(os.listdir()) == ["out.npz", "wrong.npy"]
    assert (scratch / "out.npz").read_text() == "earlier"


def test_a_closed_pipe_is_no_fault():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([COMMAND, "inspect", DIGITS], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
