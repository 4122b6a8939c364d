"""The regression gate. Baselines are rewritten to be far faster or slower than any machine's noise."""

import json
from pathlib import Path

import onnx
import pytest

import ingot
from support import DIGITS, invoke, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")
QUICK = ("--loop", 3, "--threads", 1)
GATED = (*QUICK, "--baseline", "baseline.json")


def record(*arguments, latency=1e6, throughput=1e-6, encoding="utf-8"):
    """Writes a baseline whose figures are so many times those that were measured."""
    baseline = report("bench", *arguments, *QUICK)
    for result in baseline["results"]:
        result["latency_ms"]["median"] *= latency
        result["runs_per_second"] *= throughput
    Path("baseline.json").write_text(json.dumps(baseline, indent=1), encoding, newline="\r\n")
    return baseline["results"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_gain_passes(encoding):
    record(DIGITS, encoding=encoding)
    assert "PASSED: no regression is above 5%" in text("bench", DIGITS, *GATED)


def test_a_regression_exits_1_with_the_figures_and_the_files():
    (then,) = record(DIGITS, latency=1e-6)
    failed = invoke("bench", DIGITS, *GATED, "--max-regression", "2.5%", "--json", "--report", "page.html")
    assert failed.returncode == 1
    printed = json.loads(failed.stdout)
    before, now = then["latency_ms"]["median"], printed["results"][0]["latency_ms"]["median"]
    check = {"result": 0, "metric": "median_ms", "baseline": before, "measured": now, "passed": False}
    checks = [pytest.approx({**check, "regression": now / before - 1})]
    assert printed["gate"] == {"passed": False, "max_regression": 0.025, "checks": checks}
    assert Path("page.html").exists()
    failed = invoke("bench", DIGITS, *GATED)
    assert (failed.returncode, "FAILED" in failed.stdout) == (1, True)
    assert "PASSED" in text("bench", DIGITS, *GATED, "--max-regression", "1e15%")
    gated = {"loop": 3, "threads": 1, "baseline": "baseline.json"}
    slow = ingot.bench(DIGITS, **gated, max_regression="9%")
    assert (bool(slow), slow.gate.passed) == (False, False)
    assert ingot.bench(DIGITS, **gated, max_regression="1e15%")
    assert ingot.bench(DIGITS, loop=1)


def test_several_streams_must_keep_their_throughput_too():
    record(DIGITS, "--streams", 2, throughput=1e6)
    failed = invoke("bench", DIGITS, "--streams", 2, *GATED, "--json")
    checks = [(check["metric"], check["passed"]) for check in json.loads(failed.stdout)["gate"]["checks"]]
    assert (failed.returncode, checks) == (1, [("median_ms", True), ("runs_per_second", False)])


def test_each_result_meets_its_own_baseline_and_rivals_meet_none():
    then = record(DIGITS, "--dymShape_range", "batch=1~3")
    gate = report("bench", DIGITS, "--dymShape_range", "batch=3-1", "--against", "reference", *GATED)["gate"]
    expected = {0: then[2]["latency_ms"]["median"], 2: then[0]["latency_ms"]["median"]}
    assert {check["result"]: check["baseline"] for check in gate["checks"]} == pytest.approx(expected)


@pytest.mark.parametrize(
    "flags",
    [
        ["b/model.onnx", "--threads", 1],
        ["a/model.onnx", "b/model.onnx", "--threads", 1],
        ["a/model.onnx", "--threads", 2],
        ["a/model.onnx", "--threads", 1, "--shape", "batch=2"],
        ["a/model.onnx", "--threads", 1, "--streams", 2],
        ["a/model.onnx", "--device", "reference"],
    ],
    ids=str,
)
def test_a_result_without_a_baseline_is_an_error(flags):
    for folder in "ab":
        Path(folder).mkdir()
        save(onnx.load(DIGITS), f"{folder}/model.onnx")
    record("a/model.onnx")
    message = refusal("bench", *flags, "--loop", 10**12, "--baseline", "baseline.json")
    assert "has no result for" in message
    assert "It has:\n  a/model.onnx [1, 1, 28, 28] on cpu" in message


def test_a_relative_path_matches_the_end_of_another(scratch):
    record(save(onnx.load(DIGITS)))
    for path in (scratch / "model.onnx", "./model.onnx"):
        assert "PASSED" in text("bench", path, *GATED)


@pytest.mark.parametrize("content", ["", "{}", "[1]", '{"results": []}', '{"results": [{}]}', "latency 3 ms"])
def test_a_file_that_is_no_baseline(content):
    Path("baseline.json").write_text(content)
    assert "a baseline is the output of `ingot bench --json`" in refusal("bench", DIGITS, *GATED)


def test_options_that_could_pass_by_mistake():
    record(DIGITS, latency=0)
    assert "times above 0" in refusal("bench", DIGITS, *GATED)
    record(DIGITS)
    for limit in ("5", "0.05", "nan%", "inf%", "-1%"):
        assert "write it like 5%" in refusal("bench", DIGITS, *GATED, f"--max-regression={limit}")
    assert "give --baseline" in refusal("bench", DIGITS, "--max-regression", "5%")
    assert "would overwrite" in refusal("bench", DIGITS, *GATED, "--trace", "./baseline.json")
    with pytest.raises(ingot.Error, match="write it like 5%"):
        ingot.bench(DIGITS, baseline="baseline.json", max_regression=5)
