"""Strings, sequences and optionals, in models and in Python."""

import numpy as np
import pytest

import ingot
import support
from model_text import assert_agrees, assert_gives, floats, parse

ECHO = parse("""
g (string[?,2] words, seq(float[?]) list, optional(float[2]) maybe)
        => (string[?,2] a, seq(float[?]) b, optional(float[2]) c) {
    a = Identity(words)
    b = Identity(list)
    c = Identity(maybe)
}""")
WORDS = np.array([["a", "ü"], ["", "c\0d"]], object)


def test_values_come_back_as_they_went_in():
    feeds = {"words": WORDS, "list": [floats(1), floats(3)], "maybe": floats(2)}
    assert_gives(ECHO, feeds, list(feeds.values()))
    assert_gives(ECHO, [WORDS[:0], [], None], [WORDS[:0], [], None])
    assert_gives(ECHO, {"words": np.array([[b"a", b"b"]]), "list": ()}, [np.array([["a", "b"]]), [], None])


def test_they_are_described():
    inputs = ingot.InferenceSession(ECHO).get_inputs()
    described = [(info.dtype, info.is_sequence, info.is_optional, info.nbytes) for info in inputs]
    assert described == [(object, False, False, None), ("f4", True, False, None), ("f4", False, True, None)]
    assert repr(inputs[1]) == '<ValueInfo "list": sequence of float32[?]>'


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"words": np.zeros((1, 2))}, '"words" takes strings, but holds 0.0'),
        ({"words": WORDS[0]}, r'"words" has the wrong shape: it takes string\[\?, 2\], not string\[2\]'),
        ({"list": floats(2)}, '"list" is a sequence: give a list of arrays, not ndarray'),
        ({"list": [np.zeros(2)]}, r'"list" has the wrong type: .* not a sequence with float64\[2\]'),
        ({"maybe": floats(3)}, '"maybe" has the wrong shape'),
    ],
)
def test_wrong_values_are_named(change, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.InferenceSession(ECHO).run(None, {"words": WORDS, "list": []} | change)


def test_the_command_describes_them_but_cannot_feed_them(scratch):
    (scratch / "echo.onnx").write_bytes(ECHO)
    inputs = support.report("inspect", "echo.onnx")["inputs"]
    described = [(each["dtype"], "sequence" in each, "optional" in each) for each in inputs]
    assert described == [("string", False, False), ("float32", True, False), ("float32", False, True)]
    assert "from Python" in support.refusal("run", "echo.onnx")


def test_strings_move_like_numbers():
    model = parse("""
    g (string[?,2] words, int64[?] rows) => (string[2,?] y, int64[2] size) <string[1,2] more = {"x", "y"}> {
        all = Concat <axis = 0> (words, more)
        picked = Gather(all, rows)
        y = Transpose(picked)
        size = Shape(y)
    }""")
    expected = [np.array([["x", "a", "x"], ["y", "ü", "y"]]), np.array([2, 3])]
    assert_gives(model, [WORDS, np.array([2, 0, -1])], expected)


def test_arithmetic_on_a_sequence_is_refused():
    model = parse("g (seq(float[1]) s) => (float[1] y) { y = Neg(s) }")
    with pytest.raises(ingot.Error, match=r"\(Neg\): input 0 must be a tensor of numbers"):
        ingot.InferenceSession(model).run(None, [[floats(1)]])


EDITS = parse("""
g (seq(float[?]) s, float[?] x, int64 at)
        => (seq(float[?]) longer, seq(float[?]) shorter, float[?] one, int64 n) {
    longer = SequenceInsert(s, x, at)
    shorter = SequenceErase(s, at)
    one = SequenceAt(s, at)
    n = SequenceLength(s)
}""")


@pytest.mark.parametrize("at", [0, 1, 2, -1, -3])
def test_an_edit_leaves_the_sequence_itself_alone(at):
    assert_agrees(EDITS, {"s": [floats(1), floats(2), floats(3)], "x": floats(4), "at": np.array(at)})


@pytest.mark.parametrize("at", [1, -2])
def test_a_position_outside_the_sequence_is_refused(at):
    with pytest.raises(ingot.Error, match=f"a sequence of 1 has no position {at}"):
        ingot.InferenceSession(EDITS).run(None, [[floats(1)], floats(1), np.array(at)])


@pytest.mark.parametrize(("split", "new_axis"), [(2, 0), ([1, 0, 4], 0), (1, 1), (None, 1)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_splitting_and_joining(split, new_axis, axis):
    operands = "x, split" if split else "x"
    model = parse(
        f"""g (float[5,5,5] x) => (seq(float[]) parts, float[] y) {{
            parts = SplitToSequence <axis = {axis}, keepdims = {int(bool(split))}> ({operands})
            y = ConcatFromSequence <axis = {axis}, new_axis = {new_axis}> (parts)
        }}""",
        {"split": np.array(split)} if split else {},
    )
    assert_agrees(model, {"x": floats(5, 5, 5)})


def test_many_appends_in_a_branch_of_a_loop():
    """Copying the sequence for each would take thousands of millions of steps."""
    model = parse("""
    g (int64 n) => (int64[?] y) <int64 three = {3}> {
        empty = SequenceEmpty <dtype = 7> ()
        all = Loop(n, "", empty) <body = b (int64 i, bool c, seq(int64) s) => (bool c, seq(int64) t) {
            rest = Mod(i, three)
            wanted = Cast <to = 9> (rest)
            t = If(wanted) <
                then_branch = yes () => (seq(int64) longer) { longer = SequenceInsert(s, i) },
                else_branch = no () => (seq(int64) same) { same = Identity(s) }>
        }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (all)
    }""")
    session = ingot.InferenceSession(model)
    assert session.run(None, [np.array(90_000)])[0].tolist() == [i for i in range(90_000) if i % 3]
    assert session.statistics()["programs_compiled"] <= 3


def test_an_empty_optional_has_no_element():
    model = parse("g (optional(float[1]) x) => (float[1] y) { y = OptionalGetElement(x) }")
    with pytest.raises(ingot.Error, match="the optional is empty"):
        ingot.InferenceSession(model).run(None, [None])


def test_a_map_cannot_nest_sequences():
    model = parse("""
    g (seq(float[1]) s) => (seq(float[1]) t) {
        t = SequenceMap(s) <body = b (float[1] x) => (seq(float[1]) all) { all = Identity(s) }>
    }""")
    with pytest.raises(ingot.Error, match="each pass must give a tensor to collect, not a sequence of 1"):
        ingot.InferenceSession(model).run(None, [[floats(1)]])


def test_a_sequence_cannot_decide_a_branch():
    model = parse("""
    g (seq(bool) s, float x) => (float y) {
        y = If(s) <then_branch = t () => (float x) {}, else_branch = e () => (float x) {}>
    }""")
    with pytest.raises(ingot.Error, match=r"\(If\): input 0 must be a tensor of numbers"):
        ingot.InferenceSession(model).run(None, [[], np.float32(1)])
