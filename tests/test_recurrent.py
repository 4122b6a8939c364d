"""RNN, GRU and LSTM against onnxruntime."""

import numpy as np
import pytest
from onnx import helper

import ingot
import support
from model_text import assert_agrees, assert_gives, floats, onnxruntime_outputs

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, FEATURES, HIDDEN = 3, 5, 20


def layer(cell, steps, lengths=None, bare=False, stored=True, **attributes):
    """A model and its feeds. A bare layer has no optional inputs, and gives only its last state."""
    sides, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[cell] * HIDDEN
    weights = {"W": floats(sides, width, FEATURES) / 2, "R": floats(sides, width, HIDDEN) / 5}
    feeds = {"X": floats(steps, BATCH, FEATURES)}
    if lengths:
        feeds["L"] = np.array(lengths, np.int32)
    if not bare:
        weights["B"], feeds["H"] = floats(sides, 2 * width), floats(sides, BATCH, HIDDEN)
    if not bare and cell == "LSTM":
        weights["P"], feeds["C"] = floats(sides, 3 * HIDDEN), floats(sides, BATCH, HIDDEN, seed=1)
    inputs = [name if name in weights | feeds else "" for name in "XWRBLHCP"[: 8 if cell == "LSTM" else 6]]
    outputs = ["", "Yh"] if bare else ["Y", "Yh", "Yc"][: 3 if cell == "LSTM" else 2]
    node = helper.make_node(cell, inputs, outputs, hidden_size=HIDDEN, **attributes)
    if not stored:
        feeds, weights = feeds | weights, {}
    declared = {name: (array.dtype, [None] * array.ndim) for name, array in feeds.items()}
    results = {name: ("float32", None) for name in outputs if name}
    return support.model([node], declared, results, weights).SerializeToString(), feeds


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "case",
    [
        {"steps": 1},
        {"steps": 6},
        {"steps": 6, "bare": True},
        {"steps": 6, "stored": False},
        {"steps": 6, "lengths": [6, 2, 0]},
        {"steps": 6, "clip": 0.4},
    ],
    ids=str,
)
def test_layers(cell, direction, case):
    assert_agrees(*layer(cell, direction=direction, **case))


@pytest.mark.parametrize(
    ("cell", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "bare": True}),
        (
            "GRU",
            {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "direction": "bidirectional",
                "activations": ["Sigmoid", "ScaledTanh", "Affine", "Sigmoid", "Elu", "LeakyRelu"],
                "activation_alpha": [0.7, 0.5, 0.9, 0.2],
                "activation_beta": [1.2, 0.1],
            },
        ),
        ("RNN", {"activations": ["Relu"]}),
    ],
)
def test_variants(cell, attributes):
    assert_agrees(*layer(cell, 4, **attributes))


@pytest.mark.parametrize("cell", GATES)
def test_the_batch_may_come_first(cell):
    model, feeds = layer(cell, 4, [4, 1, 3], direction="bidirectional")
    y, *states = onnxruntime_outputs(model, feeds)
    swapped = {name: array.swapaxes(0, 1) if array.ndim == 3 else array for name, array in feeds.items()}
    model, _ = layer(cell, 4, [4, 1, 3], direction="bidirectional", layout=1)
    assert_gives(model, swapped, [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])


def test_no_steps_leave_the_state_as_it_was():
    model, feeds = layer("LSTM", 0)
    assert_gives(model, feeds, [floats(0, 1, BATCH, HIDDEN), feeds["H"], feeds["C"]])


@pytest.mark.parametrize(("steps", "segments"), [(1, 1), (300, 4)])
def test_steps_are_not_unrolled(steps, segments):
    model, feeds = layer("LSTM", steps)
    session = ingot.InferenceSession(model)
    session.run(None, feeds)
    assert session.statistics()["cached_segments"] == segments


@pytest.mark.parametrize("length", [5, -1])
def test_a_length_outside_the_input_is_refused(length):
    model, feeds = layer("GRU", 4, [4, length, 1])
    with pytest.raises(ingot.Error, match=r"\(GRU\).*out of range"):
        ingot.InferenceSession(model).run(None, feeds)
