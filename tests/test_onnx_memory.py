"""`max_memory` holds the operators that run on the host, and small models that grow without end."""

import io
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import ingot
from model_text import parse

LIMIT = 16 << 20
LONG = "a" * 10_000
LETTERS = ", ".join(['"a"'] * 600)


def blank_picture() -> np.ndarray:
    file = io.BytesIO()
    Image.new("1", (9000, 9000)).save(file, "PNG")
    return np.frombuffer(file.getvalue(), np.uint8)


# The nodes of a model that needs far more than LIMIT, and its weights.
GREEDY = {
    "random": ("y = RandomNormal <shape = [30000, 30000]> ()", {}),
    "samples": ("y = Multinomial <sample_size = 900000000> (x)", {"x": np.zeros((1, 2), np.float32)}),
    "many strings": (
        'x = Constant <value_string = "a"> () y = Expand(x, size)',
        {"size": np.array([10000, 10000])},
    ),
    "long strings": (
        f'x = Constant <value_string = "{LONG}"> () y = Expand(x, size)',
        {"size": np.array([100_000])},
    ),
    "joined strings": (
        f"""a = Constant <value_string = "{LONG}"> () b = Constant <value_strings = [{LETTERS}]> ()
        rows = StringConcat(a, b) columns = Unsqueeze(b, one) y = StringConcat(rows, columns)""",
        {"one": np.array([1])},
    ),
    "padded signal": (
        "y = DFT(x, size)",
        {"x": np.zeros((4, 2, 1), np.float32), "size": np.array(2**24 - 3)},
    ),
    "regions": (
        "y = RoiAlign <output_width = 200000, sampling_ratio = 256> (x, boxes, images)",
        {
            "x": np.zeros((1, 1, 2, 2), np.float32),
            "boxes": np.ones((1, 4), np.float32),
            "images": np.array([0]),
        },
    ),
    "n-grams": (
        """y = TfIdfVectorizer <max_gram_length = 1, min_gram_length = 1, max_skip_count = 0, mode = "TF",
        ngram_counts = [0], ngram_indexes = [900000000], pool_int64s = [1]> (x)""",
        {"x": np.array([1])},
    ),
    "picture": ("y = ImageDecoder(x)", {"x": blank_picture()}),
    "empty parts": ("y = SplitToSequence(x)", {"x": np.zeros((2**20, 0), np.float32)}),
    "empty items": (
        'y = Loop(count, "") <body = b (int64 i, bool c) => (bool c, float[0] item) { item = Neg(x) }>',
        {"x": np.zeros(0, np.float32), "count": np.array(2_000_000)},
    ),
    "doubled constant": (
        " ".join(f"x{n + 1} = Concat <axis = 0> (x{n}, x{n})" for n in range(28)) + " y = ReduceMax(x28)",
        {"x0": np.ones(1, np.float32)},
    ),
}

# Prints the refusal, and then how much the peak of its memory grew. It forks because a new process
# inherits the peak of the test runner, and a forked one starts afresh.
RUN = f"""
import os, resource, sys, ingot
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
model, before = sys.stdin.buffer.read(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
try:
    ingot.InferenceSession(model, max_memory={LIMIT}).run(None, {{}})
except ingot.Error as error:
    print(error)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


def model(nodes, weights) -> bytes:
    proto = onnx.load_from_string(parse(f"g () => (float y) {{ {nodes} }}", weights, opset=20))
    proto.graph.output[0].ClearField("type")
    return proto.SerializeToString()


@pytest.mark.parametrize("name", GREEDY)
def test_a_small_model_is_refused_before_it_takes_much(name):
    result = subprocess.run(
        [sys.executable, "-c", RUN], input=model(*GREEDY[name]), capture_output=True, check=True
    )
    *refusal, growth = result.stdout.decode().splitlines()
    assert "needs at least" in "".join(refusal)
    assert int(growth) * (1 if sys.platform == "darwin" else 1024) < 4 * LIMIT


def test_a_refusal_names_the_node_and_what_is_enough():
    random = model("y = RandomUniform <shape = [1000, 1000]> ()", {})
    with pytest.raises(ingot.Error, match=r"RandomUniform.*needs at least .* \(4000000 bytes\)"):
        ingot.InferenceSession(random, max_memory=3_999_999).run(None, {})
    assert ingot.InferenceSession(random, max_memory=4_000_000).run(None, {})[0].shape == (1000, 1000)


def test_a_constant_too_large_to_fold_is_computed_by_the_run():
    strings = model(
        'x = Constant <value_string = "ab"> () y = Expand(x, size)', {"size": np.array([200_000])}
    )
    assert ingot.InferenceSession(strings).run(None, {})[0].tolist() == ["ab"] * 200_000
