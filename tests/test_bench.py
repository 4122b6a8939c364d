"""`bench`: its figures, sweeps, profile and trace. No test depends on how long anything takes."""

import contextlib
import itertools
import json
import os
import pty
import signal
import subprocess
import threading

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import ingot
from model_text import parse
from support import COMMAND, DIGITS, DIGITS_MULTIPLY_ADDS, echo_model, model, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")
TWO_INPUTS = {"ids": ("int64", ["batch", "length"]), "in:mask": ("float32", ["batch", "length", None])}


def results(*arguments):
    return report("bench", *arguments)["results"]


def shapes(results):
    return [[value["shape"] for value in result["inputs"]] for result in results]


def slices(path="trace.json"):
    """The slices of a trace, by the names of their process and track."""
    with open(path) as file:
        events = json.load(file)["traceEvents"]
    named = [event for event in events if event["ph"] == "M"]
    processes = {event["pid"]: event["args"]["name"] for event in named if event["name"] == "process_name"}
    return {
        (processes[track["pid"]], track["args"]["name"]): [
            event
            for event in events
            if (event["ph"], event["pid"], event["tid"]) == ("X", track["pid"], track["tid"])
        ]
        for track in named
        if track["name"] == "thread_name"
    }


def test_the_figures_are_those_of_the_runs_in_the_trace():
    flags = ["--shape", "batch=4", "--loop", 7, "--warmup_count", 0, "--threads", 1, "--trace", "trace.json"]
    (timed,) = results(DIGITS, *flags)
    times = np.array([run["dur"] for run in slices()["digits.onnx", "stream 0"]]) / 1000
    assert (timed["runs"], len(times), timed["engine"]["threads"]) == (7, 7, 1)
    expected = dict(
        zip(["min", "median", "p90", "p99", "max"], np.percentile(times, [0, 50, 90, 99, 100]), strict=True)
    )
    assert timed["latency_ms"] == pytest.approx({**expected, "mean": times.mean()})
    assert timed["runs_per_second"] == pytest.approx(1000 / times.mean())
    assert timed["items_per_second"] == pytest.approx(4000 / times.mean())
    steps = ("to_device_ms", "compute_ms", "from_device_ms")
    assert sum(timed[step]["mean"] for step in steps) == pytest.approx(times.mean())
    first = timed["first_result_ms"]
    assert first["total"] == pytest.approx(
        sum(part["dur"] for part in slices()["digits.onnx", "start"]) / 1000, rel=1e-3
    )
    assert first["total"] == pytest.approx(first["read"] + first["prepare"] + first["run"])


def test_by_default_it_times_a_second_and_says_that_data_was_generated():
    shown = text("bench", "--model", DIGITS)
    assert all(
        word in shown for word in ("generated", "latency", "throughput", "first result", "peak memory")
    )
    assert int(shown.partition("Timing of ")[2].split()[0]) >= 10


def test_throughput_counts_overlapping_runs_once():
    (timed,) = results(DIGITS, "--shape", "batch=16", "--streams", 3, "--loop", 20, "--trace", "trace.json")
    streams = [slices()["digits.onnx", f"stream {number}"] for number in range(3)]
    assert all(streams)
    assert sum(map(len, streams)) == timed["runs"] == 60
    edges = sorted(
        edge for run in itertools.chain(*streams) for edge in [(run["ts"], 1), (run["ts"] + run["dur"], -1)]
    )
    times, changes = np.array(edges).T
    busy = np.diff(times)[np.cumsum(changes)[:-1] > 0].sum()
    assert timed["runs_per_second"] == pytest.approx(60e6 / busy, rel=1e-4)


def test_padding_is_no_throughput():
    feeds = [np.zeros((1, 2), np.float32)] * 3
    (result,) = ingot.bench(save(echo_model({"x": ("float32", [8, 2])})), feeds, loop=2).results
    assert result.items_per_second == pytest.approx(3 * result.runs_per_second)


def test_models_shapes_and_engines_take_turns():
    save(onnx.load(DIGITS), "a.onnx")
    save(onnx.load(DIGITS), "b.onnx")
    flags = ["a.onnx", "b.onnx", "--dymShape_range", "batch=1-2", "--against", "onnxruntime,reference"]
    timed = results(*flags, "--loop", 2, "--threads", 2, "--trace", "trace.json")
    cases = list(itertools.product(["a.onnx", "b.onnx"], [1, 2], ["cpu", "onnxruntime", "reference"]))
    assert [(one["model"], one["inputs"][0]["shape"][0], one["engine"]["device"]) for one in timed] == cases
    assert [one["engine"]["threads"] for one in timed[:3]] == [2, 2, 1]
    assert [one["profile"] is not None for one in timed[:3]] == [True, False, False]
    assert [one["first_result_ms"]["prepare"] > 0 for one in timed[:6]] == [True] * 3 + [False] * 3

    labels = [f"{name} [{batch}, 1, 28, 28] {engine}" for name, batch, engine in cases]
    starts = sorted((run["ts"], label) for label in labels for run in slices()[label, "stream 0"])
    assert [label for _, label in starts] == labels * 2
    shown = text("bench", *flags, "--loop", 1).splitlines()[-len(labels) :]
    assert all(line.strip().startswith(label) for line, label in zip(shown, labels, strict=True))
    assert all("1.00x" in line for line in shown[::3])


def test_loop_is_exact_when_turns_do_not_divide_it():
    assert [one["runs"] for one in results(DIGITS, DIGITS, "--loop", 23, "--streams", 2)] == [46, 46]


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        (["ids:1,2~4;in:mask:1,2~4,5"], [(1, 2, 5), (1, 3, 5), (1, 4, 5)]),
        (["in:mask:[2,8~20~8,3-1]"], [(2, 8, 3), (2, 8, 1), (2, 16, 3), (2, 16, 1)]),
        (["batch=1-3", "length=4~5"], [(1, 4, 1), (1, 5, 1), (3, 4, 1), (3, 5, 1)]),
        (["batch=2-4", "--shape", "length=6"], [(2, 6, 1), (4, 6, 1)]),
        (["shapes.info"], [(1, 2, 1), (1, 3, 1), (4, 9, 1)]),
    ],
    ids=str,
)
def test_sweeps(sweep, expected, scratch):
    (scratch / "shapes.info").write_bytes("ids:1,2~3\r\n\r\nids:4,9\r\n".encode("utf-8-sig"))
    timed = results(save(echo_model(TWO_INPUTS)), "--loop", 1, "--dymShape_range", *sweep)
    assert shapes(timed) == [[list(shape[:2]), list(shape)] for shape in expected]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("idz:1,2~3", 'did you mean "ids"'),
        ("bach=1~2", 'no input has an axis "bach"'),
        ("ids:1,2~3,4", "takes"),
        ("ids:1,3~2", "rising range"),
        ("ids:1,2~8~0", "rising range"),
        ("ids:1,-1", "gives no sizes"),
        ("batch=1,2", "batch=1-8-32"),
        ("ids:1,2~3;in:mask:1,4~5,1", 'the axis "length" has one size'),
        (f"batch=0~{2**64 - 1}", "more than 1000 shapes"),
        ("ids:1~100,1~100", "more than 1000 shapes"),
        ("", "no shapes"),
        ("absent.info", "absent.info"),
    ],
)
def test_sweeps_that_make_no_sense(sweep, message):
    assert message in refusal("bench", save(echo_model(TWO_INPUTS)), "--dymShape_range", sweep)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--against", "cpu"], "timed already"),
        (["--against", "onnxruntme"], "onnxruntime[:PROVIDER]"),
        (["--streams", "0"], "--streams"),
        (["--streams", "100000"], "at most"),
        (["--report", "absent/page.html"], "cannot write absent/page.html"),
        (["--trace", "."], "cannot write ."),
        (["--trace", "same", "--report", "./same"], "named twice"),
        (["--report", "model.onnx"], "would overwrite the input"),
        (["model.onnx", "--save-inputs", "inputs.npz"], "one model"),
    ],
    ids=str,
)
def test_options_are_refused_before_the_timing(flags, message):
    assert message in refusal("bench", save(onnx.load(DIGITS)), *flags, "--loop", 10**12)
    assert os.listdir() == ["model.onnx"]


def test_memory_is_planned_and_measured():
    weight = np.ones((1024, 4096), np.float32)
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    save(model(nodes, {"x": ("float32", [1, 1024])}, {"y": ("float32", [1, 4096])}, {"w": weight}))
    one, rival = (each["memory"] for each in results("model.onnx", "--loop", 1, "--against", "onnxruntime"))
    (three,) = (each["memory"]["planned"] for each in results("model.onnx", "--loop", 1, "--streams", 3))
    assert (
        one["planned"]["constant_bytes"] == three["constant_bytes"] == pytest.approx(weight.nbytes, rel=0.01)
    )
    assert (one["planned"]["io_bytes"], three["io_bytes"]) == (4 * (1024 + 4096), 12 * (1024 + 4096))
    assert (
        three["peak_bytes"] == three["constant_bytes"] + 3 * one["planned"]["arena_bytes"] + three["io_bytes"]
    )
    assert 0.9 * weight.nbytes < one["resident_bytes"] < 4 * weight.nbytes
    assert rival["planned"] is None
    assert rival["resident_bytes"] > 0.9 * weight.nbytes


def test_only_the_first_samples_are_held_but_all_are_saved():
    (timed,) = results(DIGITS, "--iterations", 40, "--loop", 1, "--save-inputs", "inputs.npz")
    with np.load("inputs.npz") as saved:
        assert (timed["samples"], len(saved)) == (32, 40)


def test_the_profile_speaks_in_the_users_names():
    assert results(DIGITS, "--loop", 1)[0]["profile"] is None
    profile = results(DIGITS, "--loop", 3, "--profile")[0]["profile"]
    heavy = {node.name for node in onnx.load(DIGITS).graph.node if node.op_type in ("Conv", "Gemm")}
    rated = [step for step in profile["steps"] if step["multiply_adds_per_second"]]
    assert heavy <= {node["name"] for step in rated for node in step["nodes"]}
    for parts in (profile["steps"], profile["kernels"]):
        assert sum(part["multiply_adds"] for part in parts) == DIGITS_MULTIPLY_ADDS
        assert sum(part["ms"] for part in parts) == pytest.approx(profile["total"]["ms"])
    shown = text("bench", DIGITS, "--loop", 3, "--profile")
    assert all(name in shown for name in heavy)
    assert "nothing to profile" in refusal("bench", DIGITS, "--loop", 1, "--profile", "--device", "reference")


def test_the_profile_has_one_row_for_a_command_in_a_loop(scratch):
    looping = """g (float[4,4] x) => (float[4,4] y) <int64 n = {100}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[4,4] v) => (bool c, float[4,4] w) {
            w = MatMul(v, x)
        }>
    }"""
    (scratch / "m.onnx").write_bytes(parse(looping))
    (timed,) = results("m.onnx", "--loop", 3, "--profile", "--trace", "trace.json")
    products = [step for step in timed["profile"]["steps"] if step["kernel"] == "matmul"]
    assert [(step["commands"], step["multiply_adds"]) for step in products] == [(100, 100 * 4**3)]
    assert timed["memory"]["planned"] is None
    commands = slices()["m.onnx", "commands of one run"]
    assert sum(command["cat"] == "matmul" for command in commands) == 100
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in itertools.pairwise(commands))
    assert "matmul x100" in text("bench", "m.onnx", "--loop", 1, "--profile")


def test_the_profile_follows_a_step_whose_shape_changes_from_run_to_run(scratch):
    random_length = """g (float[1000] x) => (float[1,n] y) <float half = {0.5}> {
        noise = RandomUniformLike(x)
        chosen = Less(noise, half)
        places = NonZero(chosen)
        numbers = Cast<to = 1>(places)
        y = Softmax(numbers)
    }"""
    (scratch / "m.onnx").write_bytes(parse(random_length))
    steps = results("m.onnx", "--loop", 9, "--profile")[0]["profile"]["steps"]
    assert [(step["commands"], step["ms"] > 0) for step in steps if step["kernel"] == "softmax"] == [
        (1, True)
    ]


def test_an_error_names_its_model_among_several():
    message = refusal("bench", DIGITS, save(echo_model({"x": ("float32", [2])})), "--shape", "batch=2")
    assert message.startswith("error: model.onnx: --shape batch=2")


def test_the_arena_holds_each_value_from_its_making_to_its_last_use():
    sizes = [16, 64, 256, 32, 16]
    names = ["x", "a", "b", "c", "y"]
    weights = {f"w{n}": np.ones(shape, np.float32) for n, shape in enumerate(itertools.pairwise(sizes))}
    nodes = [make_node("MatMul", [names[n], f"w{n}"], [names[n + 1]]) for n in range(4)]
    save(model(nodes, {"x": ("float32", [1, 16])}, {"y": ("float32", [1, 16])}, weights))
    (timed,) = results("model.onnx", "--loop", 1, "--trace", "trace.json")
    expected = [4 * floats for floats in (64, 64 + 256, 256 + 32, 32)]
    assert [step["live_bytes"] for step in timed["profile"]["steps"]] == expected
    with open("trace.json") as file:
        counters = [event["args"] for event in json.load(file)["traceEvents"] if event["ph"] == "C"]
    assert counters == [{"live bytes": size} for size in expected]


def test_a_run_that_fails_on_any_stream_ends_the_work():
    nodes = [make_node("Gather", ["table", "index"], ["y"], "lookup")]
    save(model(nodes, {"index": ("int64", [1])}, {"y": ("float32", [1])}, {"table": np.ones(4, np.float32)}))
    with pytest.raises(ingot.Error, match="lookup"):
        ingot.bench("model.onnx", [np.array([0]), np.array([9])], streams=2, warmup=0, loop=10**12)


def test_progress_shows_on_a_terminal():
    reader, terminal = pty.openpty()
    settings = {"stdout": subprocess.DEVNULL, "stderr": terminal, "env": {**os.environ, "TERM": "xterm"}}
    with subprocess.Popen([COMMAND, "bench", DIGITS], **settings) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(reader, 4096):
                shown += more
    os.close(reader)
    assert (process.returncode, b"timing" in shown, b"%" in shown) == (0, True, True)


def test_python_takes_the_same_options_and_gives_the_same_fields(scratch):
    timed = ingot.bench(
        [DIGITS, DIGITS],
        loop=2,
        streams=2,
        against="reference",
        shape_range={"image": "1-3,1,28,28"},
        report="r.html",
    )
    assert [(one.runs, one.inputs[0].shape[0]) for one in timed.results] == [
        (4, 1),
        (4, 1),
        (4, 3),
        (4, 3),
    ] * 2
    assert timed.results[0].keys() == results(DIGITS, "--loop", 1)[0].keys()
    assert (timed.gate, (scratch / "r.html").exists()) == (None, True)
    feeds = ({"image": np.zeros((batch, 1, 28, 28), np.float32)} for batch in (1, 5))
    (mixed,) = ingot.bench(DIGITS, feeds, loop=4).results
    assert (mixed.samples, mixed.items_per_second) == (2, pytest.approx(3 * mixed.runs_per_second))
    both = ingot.bench([DIGITS, DIGITS.read_bytes()], loop=1, against="onnxruntime").results
    assert [one.model for one in both] == [str(DIGITS)] * 2 + ["model 1"] * 2
    with pytest.raises(ingot.Error, match="a path or bytes, not int"):
        ingot.bench(3)
    with pytest.raises(TypeError, match="loops"):
        ingot.bench(DIGITS, loops=1)


def test_ctrl_c_stops_python_and_leaves_no_file():
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        ingot.bench(DIGITS, loop=10**12, streams=2, report="r.html")
    timer.join()
    assert os.listdir() == []
