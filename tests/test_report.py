"""The HTML report, in a real browser."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from playwright.sync_api import sync_playwright

from support import DIGITS, echo_model, invoke, model, report, save

pytestmark = pytest.mark.usefixtures("scratch")
MARKUP = [
    "<script>",
    "</script><script>window.obeyed = 1</script>",
    '"><img src=x onerror="window.obeyed = 1">',
    "</title></svg></template></table><!-- &amp; 層",
]


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("INGOT_BROWSER", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("there is no browser; install Chromium, or name one in INGOT_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens page.html. It must log no error, such as a bad coordinate, load nothing and obey no name."""
    pages, faults = [], []

    def visit(**options):
        page, address = browser.new_page(**options), Path("page.html").resolve().as_uri()
        page.on("console", faults.append)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url == address or faults.append(request))
        page.goto(address)
        pages.append(page)
        return page

    yield visit
    for page in pages:
        assert page.evaluate("[window.obeyed, document.scripts.length, document.images.length]") == [
            None,
            1,
            0,
        ]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.close()
    assert faults == []


def chain(names, path="model.onnx", spoiled=None, factor=1.5):
    """Products that do not fuse, and keep their input's size. The weights of node `spoiled` are scaled."""
    values = ["x", *(f"{name} out" for name in names)]
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(8, 8)))[0].astype(np.float32)
    nodes = [
        make_node("MatMul", [source, "bad" if name == spoiled else "w"], [result], name)
        for name, source, result in zip(names, values, values[1:], strict=False)
    ]
    weights = {"w": turn, "bad": turn * factor}
    return save(model(nodes, {"x": ("float32", [2, 8])}, {values[-1]: ("float32", [2, 8])}, weights), path)


def part(page, heading):
    return page.locator("section", has=page.get_by_role("heading", name=heading, exact=True))


def names_in(section):
    return section.locator("td.nodes code").all_text_contents()


def test_bench_shows_its_figures(visit):
    (timed,) = report("bench", DIGITS, "--loop", 50, "--report", "page.html")["results"]
    page, steps = visit(), timed["profile"]["steps"]
    assert page.locator("h2").all_text_contents() == ["Latency", "Time by layer", "Arena over time"]
    value, unit = page.locator(".card", has_text="Median latency").locator(".value").inner_text().split()
    assert float(value) * {"µs": 1e-3, "ms": 1, "s": 1e3}[unit] == pytest.approx(
        timed["latency_ms"]["median"], rel=0.01
    )
    bins = part(page, "Latency").locator("rect title").all_text_contents()
    assert sum(int(hint.split()[0]) for hint in bins) == 50

    slowest = sorted(steps, key=lambda step: -step["ms"])
    assert names_in(part(page, "Time by layer")) == [
        node["name"] for step in slowest for node in step["nodes"]
    ]
    heights = [bar.bounding_box()["height"] for bar in part(page, "Time by layer").locator("rect").all()]
    times = np.array([step["ms"] for step in steps])
    np.testing.assert_allclose(np.array(heights) / max(heights), times / times.max(), atol=0.01)
    peak = max(step["live_bytes"] for step in steps)
    assert f"peak {peak / 1024:.1f} KiB" in part(page, "Arena over time").locator(".note").text_content()


def test_names_stay_text_in_bench(visit):
    report("bench", chain(MARKUP, "<b>&.onnx"), "--loop", 2, "--report", "page.html")
    page = visit(viewport={"width": 400, "height": 800})
    assert (page.title(), page.locator("h1").inner_text()) == ("<b>&.onnx · ingot bench", "<b>&.onnx")
    assert sorted(names_in(part(page, "Time by layer"))) == sorted(MARKUP)
    hints = part(page, "Time by layer").locator("rect title").all_text_contents()
    assert all(name in hint for name, hint in zip(MARKUP, hints, strict=True))


def test_thousands_of_layers_can_be_sorted_and_searched(visit):
    names = [f"layer{number}" for number in range(3000)] + MARKUP
    report("bench", chain(names), "--loop", 1, "--report", "page.html")
    layers = part(visit(), "Time by layer")
    assert layers.locator("rect").count() <= 300
    assert layers.locator("output").inner_text() == "100 of 3004 rows"
    layers.get_by_role("button", name="Step").click()
    assert names_in(layers) == names[::-1][:100]
    layers.get_by_role("button", name="Step").click()
    layers.get_by_role("button", name="Show more").click()
    assert names_in(layers) == names[:1000]
    layers.get_by_role("searchbox").fill("<SCRIPT>")
    assert names_in(layers) == MARKUP[:2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_contrast_and_needs_no_script(scheme, visit):
    report("bench", DIGITS, "--loop", 2, "--report", "page.html")
    page = visit(color_scheme=scheme, java_script_enabled=False)

    def luminance(selector, attribute):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{attribute}")
        channels = np.array(re.findall(r"\d+", colour), float) / 255
        return ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    ground = luminance("section", "backgroundColor")
    assert (ground > 0.5) == (scheme == "light")
    for text in [("td", "color"), ("td small", "color"), ("svg text", "fill"), ("svg .note", "fill")]:
        # The least contrast that WCAG allows for small text.
        assert max(luminance(*text) / ground, ground / luminance(*text)) >= 4.5


def test_several_results_and_a_failed_gate(visit):
    flags = ["bench", DIGITS, "--dymShape_range", "batch=1-64", "--against", "onnxruntime", "--loop", 2]
    baseline = report(*flags)
    for result, median in zip(baseline["results"], [1e6, 1e6, 1e-9, 1e6], strict=True):
        result["latency_ms"]["median"] = median
    Path("baseline.json").write_text(json.dumps(baseline))
    assert invoke(*flags, "--baseline", "baseline.json", "--report", "page.html").returncode == 1
    page = visit()
    labels = [f"[{batch}, 1, 28, 28] {engine}" for batch in (1, 64) for engine in ("cpu", "onnxruntime")]
    assert part(page, "Results").locator("td.words").all_text_contents() == labels
    assert page.locator(".verdict b").inner_text() == "Failed"
    assert part(page, "Baseline").locator("tr.failed td.words").all_text_contents() == [labels[2]]
    page.get_by_text(f"Profile of {labels[2]}").click()
    assert page.get_by_role("img", name="Arena over time").count() == 2


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_one_run_of_a_model_that_computes_nothing(device, visit):
    report(
        "bench",
        save(echo_model({"x": ("float32", [0])})),
        "--device",
        device,
        "--loop",
        1,
        "--report",
        "page.html",
    )
    assert part(visit(), "Latency").locator("rect").count() == 1


def compared(*arguments, status=1):
    done = invoke("compare", *arguments, "--report", "page.html", "--json")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_compare_points_at_the_node_that_diverges(visit):
    names = ["first", *MARKUP, "last"]
    found = compared(chain(names, "bad.onnx", spoiled="<script>"), chain(names), "--layers")
    page = visit()
    assert page.locator(".verdict > b").inner_text() == "Failed"
    assert "Results first diverge at <script> (MatMul)" in page.locator(".verdict").inner_text()

    layers = part(page, "Error by layer")
    assert names_in(layers) == ["<script>", *(name for name in names if name != "<script>")]
    assert layers.locator(".note").text_content() == "<script>"
    assert layers.locator("circle.failed").count() == layers.locator("tr.failed").count() == 1
    # Weights half as large again make a result half as large again, which the last layer only inherits.
    spoiled, last = (
        row.locator("td").all_text_contents()
        for row in (layers.locator("tbody tr").first, layers.locator("tbody tr").last)
    )
    assert spoiled[2:5] == ["5.00e-1", "0", "5.00e-1"]
    assert last[2:5] == ["0", "5.00e-1", "5.00e-1"]

    (output,), shown = found["outputs"], part(page, "Outputs")
    assert output["cause"] in shown.inner_text()
    assert f"Worst element, at {output['worst']['index']}" in shown.inner_text()
    assert shown.locator(".histogram div").all_text_contents() == [
        str(bin["count"]) for bin in output["histogram"]
    ]
    remedy = shown.locator(".card", has_text="Would pass with").locator(".value").inner_text()
    assert invoke("compare", "bad.onnx", "model.onnx", *remedy.split()).returncode == 0
    assert part(page, "Own error of <script>").is_visible()


def test_one_bad_layer_shows_among_a_thousand_even_as_nan(visit):
    names = [f"layer{number}" for number in range(1000)]
    compared(chain(names, "bad.onnx", spoiled="layer777", factor=np.nan), chain(names), "--layers")
    layers = part(visit(color_scheme="dark"), "Error by layer")
    assert "layer777" in layers.locator("circle.failed title").first.text_content()
    assert names_in(layers)[0] == "layer777"


@pytest.mark.parametrize("flags", [[], ["--layers"]], ids=str)
def test_a_comparison_that_passes(flags, visit):
    compared(DIGITS, shutil.copy(DIGITS, "copy.onnx"), *flags, status=0)
    page = visit()
    assert page.locator(".verdict > b").inner_text() == "Passed"
    assert (part(page, "Error by layer").count(), page.locator("tr.failed").count()) == (len(flags), 0)


def test_a_comparison_of_nothing_says_why(visit):
    found = compared(chain(["<b>"], "other.onnx"), chain(["<i>"]))
    assert found["problems"]
    assert visit().locator(".verdict p").all_text_contents()[: len(found["problems"])] == found["problems"]
