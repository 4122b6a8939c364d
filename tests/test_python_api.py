import gc
import importlib.metadata
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node

import ingot
from support import DIGITS, DTYPES, assert_same, echo_model, model

IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 1, 28, 28)).astype(np.float32)
A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.array([1, 10, 100], np.float32)


def echo(dtype, shape):
    return ingot.InferenceSession(echo_model({"x": (dtype, shape)}).SerializeToString())


@pytest.fixture(scope="module")
def arithmetic():
    nodes = [
        make_node("Add", ["left", "right"], ["sum"]),
        make_node("Sub", ["left", "right"], ["difference"]),
    ]
    inputs = {"left": ("float32", ["rows", 3]), "right": ("float32", [3])}
    outputs = {"sum": ("float32", ["rows", 3]), "difference": ("float32", [None, 3])}
    return ingot.InferenceSession(model(nodes, inputs, outputs).SerializeToString())


@pytest.mark.parametrize(
    "options",
    [{}, {"threads": 1}, {"device": "reference"}, {"optimize": False}, {"instruction_set": "portable"}],
    ids=str,
)
def test_the_example_agrees_with_onnxruntime(options):
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": IMAGES})
    (actual,) = ingot.InferenceSession(DIGITS, **options).run(None, {"image": IMAGES})
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_inputs_and_outputs_are_described(arithmetic):
    described = [
        (v.name, v.dtype, v.shape, v.nbytes) for v in arithmetic.get_inputs() + arithmetic.get_outputs()
    ]
    assert described == [
        ("left", np.float32, ["rows", 3], None),
        ("right", np.float32, [3], 12),
        ("sum", np.float32, ["rows", 3], None),
        ("difference", np.float32, [None, 3], None),
    ]


def test_feeds_go_by_name_or_by_position(arithmetic, scratch):
    np.savez("feeds.npz", right=B, left=A)
    with np.load("feeds.npz") as archive:
        for feeds in ({"right": B, "left": A}, [A, B], (A, B), archive):
            assert_same(arithmetic.run(None, feeds), [A + B, A - B])


def test_keywords_are_those_of_onnxruntime(arithmetic):
    assert_same(arithmetic.run(output_names=["sum"], input_feed={"left": A, "right": B}), [A + B])


def test_outputs_come_in_the_order_asked_for(arithmetic):
    assert_same(arithmetic.run([], [A, B]), [A + B, A - B])
    assert_same(arithmetic.run(["difference", "sum"], [A, B]), [A - B, A + B])
    assert_same(arithmetic.run(("difference",), [A, B]), [A - B])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_in_either_byte_order(dtype):
    array = np.array([0, 1, 2, 100]).astype(dtype)
    session = echo(dtype, [4])
    assert_same(session.run(None, [array])[0], array)
    assert_same(session.run(None, [array.astype(array.dtype.newbyteorder())])[0], array)


def test_bfloat16_is_that_of_ml_dtypes():
    import ml_dtypes

    array = np.array([0.5, -3, 1e30], ml_dtypes.bfloat16)
    assert_same(echo(ml_dtypes.bfloat16, [3]).run(None, [array[::-1]])[0], array[::-1])


LAYOUTS = {
    "transposed": A.T,
    "reversed": A[::-1, ::-2],
    "broadcast": np.broadcast_to(B, (4, 3)),
    "misaligned": np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1).reshape(2, 3),
    "read-only": np.frombuffer(A.tobytes(), np.float32).reshape(2, 3),
    "field of a record": np.array([[(1, 2), (3, 4)]], [("a", "u1"), ("b", "f4")])["b"],
    "empty": A[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_correctly(layout):
    assert_same(echo("float32", [None, None]).run(None, [LAYOUTS[layout]])[0], LAYOUTS[layout])


@pytest.mark.parametrize("value", [np.array(7), np.int64(7), np.array(7, ">i8"), 7], ids=repr)
def test_scalars_keep_rank_zero(value):
    assert_same(echo("int64", []).run(None, {"x": value})[0], np.array(7))


def test_numpy_copies_neither_dense_inputs_nor_outputs():
    session, array = echo("float32", [None]), np.ones(1 << 20, np.float32)

    def allocated_by_numpy(value):
        tracemalloc.start()
        session.run(None, [value])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert allocated_by_numpy(array) < array.nbytes / 10
    assert allocated_by_numpy(array[::-1]) >= array.nbytes


def test_outputs_belong_to_the_caller():
    session, given = echo("float32", [2, 3]), A.copy()
    (first,) = session.run(None, [given])
    (second,) = session.run(None, [given])
    del session
    gc.collect()
    first += 1
    assert_same([given, first, second], [A, A + 1, A])


def test_a_run_keeps_no_references(arithmetic):
    given = A.copy()
    before = sys.getrefcount(given)
    (output,) = arithmetic.run(["sum"], {"left": given, "right": B})
    memory = output.base
    del output
    unshared = object()
    assert (sys.getrefcount(given), sys.getrefcount(memory)) == (before, sys.getrefcount(unshared))


def test_threads_share_a_session():
    session = ingot.InferenceSession(DIGITS)
    batches = [IMAGES[: 1 + index % 3] + index for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda batch: session.run(None, [batch])[0], batches))
    for batch, output in zip(batches, together, strict=True):
        assert_same(output, session.run(None, [batch])[0])


def test_run_releases_the_gil():
    session, go, seen = ingot.InferenceSession(DIGITS, threads=1), threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), seen.append(True)))
    interval = sys.getswitchinterval()
    # Now the other thread gets a turn only if this one gives the GIL up.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(session.run(None, [IMAGES]) and seen for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("source", [DIGITS.name, DIGITS.read_bytes()], ids=["path", "bytes"])
def test_sessions_pickle(source, monkeypatch, tmp_path):
    monkeypatch.chdir(DIGITS.parent)
    session = ingot.InferenceSession(source, threads=1, instruction_set="portable", optimize=False)
    monkeypatch.chdir(tmp_path)
    copy = pickle.loads(pickle.dumps(session))
    assert copy.__getnewargs_ex__()[1].items() >= {"threads": 1, "optimize": False}.items()
    assert_same(copy.run(None, [IMAGES]), session.run(None, [IMAGES]))


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {"lefft": A, "right": B}, 'no input "lefft"; did you mean "left"'),
        (None, {"left": A}, 'input "right" is missing'),
        (None, {0: A}, "0 is no input name"),
        (None, [A], "takes 2 inputs"),
        (None, A, "a dict or a list of arrays, not ndarray"),
        (None, [A.astype(float), B], r'"left" has the wrong type.*float32.*float64\[2, 3\]'),
        (None, [A, np.array(["a"])], '"right" has the wrong type: <U1'),
        (None, [A, B.astype(np.complex64)], '"right" has the wrong type: complex64'),
        (None, [A, [[1], [1, 2]]], '"right" is not an array'),
        (None, [A.T, B], r'"left" has the wrong shape.*\[rows, 3\].*\[3, 2\]'),
        (["summ"], [A, B], 'no output "summ"; did you mean "sum"'),
    ],
)
def test_bad_calls_name_their_cause(arithmetic, names, feeds, message):
    with pytest.raises(ingot.Error, match=message):
        arithmetic.run(names, feeds)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent.onnx", {}, "absent.onnx"),
        (b"not a model", {}, "ONNX"),
        (3, {}, "a path or bytes, not int"),
        (DIGITS, {"precision": 8}, "precision 8 is not supported"),
        (DIGITS, {"device": "reference", "precision": 16}, "precision 16 is not supported"),
        (DIGITS, {"device": "tpu"}, 'no device "tpu"'),
        (DIGITS, {"threads": 0}, "thread"),
        (DIGITS, {"threads": -1}, "thread"),
        (DIGITS, {"instruction_set": "mmx"}, "mmx"),
        (DIGITS, {"disabled_rewrites": ["nonesuch"]}, "nonesuch"),
    ],
)
def test_bad_sessions_name_their_cause(source, options, message):
    with pytest.raises(ingot.Error, match=message) as caught:
        ingot.InferenceSession(source, **options)
    assert isinstance(caught.value, RuntimeError)
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args


def test_the_stubs_match_the_module(scratch):
    result = subprocess.run([sys.executable, "-m", "mypy.stubtest", "ingot"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert ingot.__version__ == importlib.metadata.version("ingot-nn")
