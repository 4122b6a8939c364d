"""What `run`, `inspect` and `devices` report."""

import collections
import math
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node
from PIL import Image

from support import DIGITS, DIGITS_MULTIPLY_ADDS, ROOT, SEVEN, echo_model, model, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")


def on_values(values):
    """The arguments that make a model put out these values."""
    values = np.asarray(values)
    np.save("values.npy", values)
    return "run", save(echo_model({"x": (values.dtype, values.shape)})), "-i", "values.npy"


def top(*arguments, field="index"):
    return [[entry[field] for entry in row] for row in report(*arguments)["samples"][0]["top"]]


def test_the_readme_classifies_the_example(monkeypatch):
    monkeypatch.chdir(ROOT)
    command = re.search(r"^cargo run .*?-- (run examples/digits/.*)", (ROOT / "README.md").read_text(), re.M)
    assert re.search(r"Top \d+\n  class 7  +0\.99", text(*command[1].split()))


def test_the_example_agrees_with_onnxruntime():
    with Image.open(SEVEN) as picture:
        pixels = np.asarray(picture, np.float32)[None, None]
    ((expected,),) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": pixels})
    flags = ["-i", SEVEN, "--labels", DIGITS.with_name("labels.txt"), "--save-outputs", "out.npz"]
    ((best, *others),) = report("run", "--model", DIGITS, *flags)["samples"][0]["top"]
    assert best == {"index": 7, "label": "seven", "score": pytest.approx(expected[7], abs=1e-5)}
    assert [entry["index"] for entry in others] == list(np.argsort(-expected)[1:5])
    with np.load("out.npz") as saved:
        np.testing.assert_allclose(saved["probabilities"], [expected], atol=1e-5)


def test_top_ranks_each_row():
    scores = np.array([[1, 3, 3, -np.inf], [0, 5, -np.nan, 7]])
    assert top(*on_values(scores), "--top", 3) == [[1, 2, 0], [2, 3, 1]]
    assert top(*on_values(scores[:1, :, None, None]), "--top", 9) == [[1, 2, 0, 3]]
    assert "a score for each class" in refusal(*on_values(1.0), "--top", 1)


LABEL_FILES = {
    "plain": "cat\ndog\nflamingó\n".encode(),
    "windows": "cat \r\ndog\r\n\r\nflamingó\r\n\r\n".encode("utf-8-sig"),
    "utf-16": "cat\r\ndog\r\nflamingó".encode("utf-16"),
    "background": "__background__\ncat\ndog\nflamingó".encode(),
}


@pytest.mark.parametrize("kind", LABEL_FILES)
def test_labels_as_people_save_them(kind, scratch):
    (scratch / "labels.txt").write_bytes(LABEL_FILES[kind])
    assert top(*on_values([2.0, 1, 3]), "--labels", "labels.txt", field="label") == [
        ["flamingó", "cat", "dog"]
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb", "has 2 labels, but the model has 3"),
        (b"a\nb\nc\nd", "has 4 labels"),
        (b"a\nb\n\xf3", "UTF-8"),
    ],
)
def test_labels_that_do_not_match(content, message, scratch):
    (scratch / "labels.txt").write_bytes(content)
    assert message in refusal(*on_values([2.0, 1, 3]), "--labels", "labels.txt")


@pytest.mark.parametrize(("classes", "index"), [(1000, 652), (1001, 653)])
def test_imagenet_labels_with_a_background_class(classes, index, shared_data):
    flags = ["--top", 1, "--labels", shared_data / "images" / "imagenet_labels.txt"]
    assert top(*on_values(np.eye(classes)[index]), *flags, field="label") == [["military uniform"]]


def test_summaries_hide_nothing():
    arguments = on_values(np.array([1.5, np.nan, -np.inf, 4.5], np.float32))
    (output,) = report(*arguments)["samples"][0]["outputs"]
    statistics = {"min": 1.5, "max": 4.5, "mean": 3, "nan": 1, "infinite": 1, "first": [1.5, None, None, 4.5]}
    assert output == {"name": "x_out", "dtype": "float32", "shape": [4], **statistics}
    assert "1 NaN, 1 infinite\n    [1.5, NaN, -inf, 4.5]\n" in text(*arguments)
    assert f"[{2**62 + 1}, " in text(*on_values([2**62 + 1] * 11))


@pytest.mark.parametrize("verb", [["run"], ["inspect"], ["bench", "--profile", "--loop", 1]], ids=str)
def test_names_cannot_command_the_terminal(verb):
    name = "a\x1b[2J\nb"
    save(model([make_node("Relu", [name], ["y"], name)], {name: ("float32", [2])}, {"y": ("float32", [2])}))
    shown = text(*verb, "model.onnx")
    assert r"a\u{1b}[2J\nb" in shown
    assert "\x1b" not in shown


def test_inspect_agrees_with_the_onnx_package():
    graph, described = onnx.load(DIGITS).graph, report("inspect", DIGITS, "--shape", "batch=5")
    assert described["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["batch", 1, 28, 28]}]
    assert described["operators"] == collections.Counter(node.op_type for node in graph.node)
    assert described["parameters"] == sum(math.prod(weight.dims) for weight in graph.initializer)
    assert described["unsupported"] == []
    plan = described["plan"]
    assert plan["outputs"] == [{"name": "probabilities", "dtype": "float32", "shape": [5, 10]}]
    assert (plan["multiply_adds"], plan["io_bytes"]) == (5 * DIGITS_MULTIPLY_ADDS, 5 * 4 * (28 * 28 + 10))
    assert plan["peak_bytes"] == plan["constant_bytes"] + plan["arena_bytes"] + plan["io_bytes"]


def test_the_graph_shows_what_the_optimiser_did():
    optimised, plain = (text("inspect", DIGITS, "--graph", *flags) for flags in ([], ["--no-optimize"]))
    assert optimised.count("= conv") == plain.count("= conv") == 3
    assert optimised.count("= transpose") < plain.count("= transpose")


def test_every_listed_device_and_instruction_set_runs():
    cpu, *others = report("devices")["devices"]
    assert (cpu["name"], cpu["instruction_sets"][0] in text("devices")) == ("cpu", True)
    choices = [("--instruction-set", name) for name in cpu["instruction_sets"]]
    for flags in choices + [("--device", device["name"]) for device in others]:
        assert top("run", DIGITS, "-i", SEVEN, "--top", 1, *flags) == [[7]]
