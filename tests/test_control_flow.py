"""Loops, scans and a model's own functions."""

import numpy as np
import pytest

import ingot
from model_text import assert_agrees, assert_gives, floats, parse

COUNTING = parse("""
g (int64 n, bool go, float[4] x, float[?,4] table) => (float[4] y, float[?,4] all) {
    y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w, float[4] item) {
        seven = Constant <value_int = 7> ()
        row = Mod(i, seven)
        item = Gather(table, row)
        w = Add(v, item)
        d = Identity(c)
    }>
}""")


def counting(passes, go=True):
    table = np.arange(28, dtype=np.float32).reshape(7, 4)
    feeds = {"n": np.array(passes), "go": np.array(go), "x": np.ones(4, np.float32), "table": table}
    items = table[np.arange(passes if go else 0) % 7]
    return feeds, [1 + items.sum(0), items]


@pytest.mark.parametrize(("passes", "go"), [(0, True), (-3, True), (1, True), (9, True), (9, False)])
def test_a_loop_makes_its_passes(passes, go):
    assert_gives(COUNTING, *counting(passes, go))


def test_a_long_loop_compiles_at_most_three_programs():
    session = ingot.InferenceSession(COUNTING)
    feeds, expected = counting(100_000)
    for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
    assert 1 <= session.statistics()["programs_compiled"] <= 3


def test_a_slice_at_the_counter_is_not_compiled_for_each_pass():
    model = parse("""
    g (int64 n, float[?] x, float[2] zero) => (float[2] y) <int64[1] axis = {0}, int64[1] two = {2}> {
        y = Loop(n, "", zero) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] w) {
            start = Unsqueeze(i, axis)
            end = Add(start, two)
            pair = Slice(x, start, end)
            w = Add(v, pair)
        }>
    }""")
    x = np.arange(501, dtype=np.float32)
    session = ingot.InferenceSession(model)
    (y,) = session.run(None, [np.array(500), x, np.zeros(2, np.float32)])
    assert y.tolist() == [x[:-1].sum(), x[1:].sum()]
    assert session.statistics()["programs_compiled"] <= 3


@pytest.mark.parametrize("passes", [0, 1, 2, 5])
@pytest.mark.parametrize("stored", [False, True])
def test_nested_loops_with_branches_and_growing_state(passes, stored):
    model = parse(
        f"""
    g (float[?] x {"" if stored else ", int64 n"}) => (float[?] y, float[?] z, float[?] sums)
    <float limit = {{9}}, int64 two = {{2}}, int64 nought = {{0}}, bool yes = {{1}}> {{
        early = Neg(x)
        y, z, sums = Loop(n, yes, x, early) <body = outer (int64 i, bool c, float[?] a, float[?] b)
                => (bool c2, float[?] b2, float[?] a2, float sum) {{
            rest = Mod(i, two)
            even = Equal(rest, nought)
            a2 = If(even) <
                then_branch = t () => (float[?] grown) {{ grown = Concat <axis = 0> (a, early) }},
                else_branch = e () => (float[?] raised) {{
                    raised = Loop("", yes, a) <body = inner (int64 j, bool k, float[?] v)
                            => (bool more, float[?] w) {{
                        w = Add(v, v)
                        size = ReduceL1 <keepdims = 0> (w)
                        more = Less(size, limit)
                    }}>
                }}>
            b2 = Identity(b)
            c2 = Identity(c)
            sum = ReduceSum <keepdims = 0> (a2)
        }}>
    }}""",
        {"n": np.array(passes)} if stored else {},
    )
    assert_agrees(model, {"x": floats(3) / 8} | ({} if stored else {"n": np.array(passes)}))


def test_scan_outputs_must_keep_their_shape():
    model = parse("""
    g (int64 n, float[?] x) => (float[?] y, float[?,?] all) {
        y, all = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool c, float[?] w, float[?] v) {
            w = Concat <axis = 0> (v, x)
        }>
    }""")
    with pytest.raises(
        ingot.Error, match=r"\(Loop\): a scan output is float32\[1\] .* float32\[2\] in pass 1"
    ):
        ingot.InferenceSession(model).run(None, [np.array(3), floats(1)])


@pytest.mark.parametrize("length", [1, 4])
def test_scan_takes_any_axes_and_directions(length):
    model = parse("""
    g (float[2,3] s, float[2,3,?] a, float[?,2,3] b) => (float[2,3] last, float[2,?,3] p, float[2,3,?] q) {
        last, p, q = Scan <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [1, -1], scan_output_directions = [1, 0],
            body = step (float[2,3] v, float[2,3] x, float[2,3] y)
                    => (float[2,3] w, float[2,3] m, float[2,3] n) {
                m = Mul(v, x)
                w = Add(m, y)
                n = Neg(w)
            }> (s, a, b)
    }""")
    assert_agrees(model, {"s": floats(2, 3), "a": floats(2, 3, length), "b": floats(length, 2, 3)})


LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]'


def test_functions_take_attributes_defaults_overloads_and_optional_inputs():
    model = parse(f"""
    g (float[4] x, float top) => (float[4] a, float[4] b, float[4] c, float[4] d) {{
        a = local.Outer <slope = 0.5> (x)
        b = local.Outer(x, top)
        c = local.Leak(x)
        d = local.Leak:flipped(x)
    }}
    {LOCAL}> Outer <slope: float = 0.25> (x, top) => (y) {{
        t = local.Leak <alpha: float = @slope> (x)
        y = Clip(t, "", top)
    }}
    {LOCAL}> Leak <alpha> (x) => (y) {{ y = LeakyRelu <alpha: float = @alpha> (x) }}
    {LOCAL}, overload: "flipped"> Leak (x) => (y) {{ y = Neg(x) }}
    """)
    x = np.array([-4, -2, 1, 3], np.float32)
    expected = [[-2, -1, 1, 3], [-1, -0.5, 1, 2], [-0.04, -0.02, 1, 3], [4, 2, -1, -3]]
    assert_gives(model, [x, np.float32(2)], list(np.array(expected, np.float32)))


def test_an_error_in_a_function_names_the_call():
    text = f"""
    g (float[4] x) => (float[4] y) {{ y = local.F(x) }}
    {LOCAL}> F (x) => (z) {{ z = Softmax <axis = 3> (x) }}"""
    with pytest.raises(ingot.Error, match=r'node "y/z" \(Softmax\)'):
        ingot.InferenceSession(parse(text))


def chain(length, body, last="y = Neg(x)"):
    """Functions F0 to F{length}, of which each has `body` with NEXT for the one after it."""
    bodies = [body.replace("NEXT", f"local.F{index + 1}") for index in range(length)] + [last]
    functions = [f"{LOCAL}> F{index} (x) => (y) {{ {text} }}" for index, text in enumerate(bodies)]
    return parse("g (float[4] x) => (float[4] y) { y = local.F0(x) } " + " ".join(functions))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (chain(2, "y = NEXT(x)", "y = local.F1(x)"), 'the function "F1" calls itself'),
        (chain(60, "t = NEXT(x) y = NEXT(t)"), "functions expand to more than"),
        (chain(5000, "y = NEXT(x)"), "nested more than 64 deep"),
    ],
    ids=["recursive", "exponential", "deep"],
)
def test_functions_without_end_are_refused(model, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.InferenceSession(model)


def test_functions_may_nest_deeply_and_widely():
    assert_gives(chain(60, "y = NEXT(x)"), [floats(4)], [-floats(4)])
    assert_gives(chain(8, "t = NEXT(x) y = NEXT(t)"), [floats(4)], [floats(4)])
