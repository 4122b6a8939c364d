"""`run` on many samples: result files, accuracy, unreadable files, and the Python function."""

import io
import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import ingot
from model_text import floats, onnxruntime_outputs, parse
from support import COMMAND, DIGITS, SEVEN, assert_same, echo_model, invoke, refusal, report, save, text

pytestmark = pytest.mark.usefixtures("scratch")
# Sample n ranks class n first, then the classes after it.
SCORES = np.float32([np.roll(np.arange(8, 0, -1), best) for best in range(4)])[:, None] / 3
LABELS = ["ant", "bee", "tabby cat", "dog, domestic", "eel", "fox", "gnu", "hen"]
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)).resize((96, 80))


@pytest.fixture
def scoring():
    """The arguments that run a batch of 3 on a folder of scores."""
    os.mkdir("data")
    for number, scores in enumerate(SCORES):
        np.save(f"data/s{number}.npy", scores)
    Path("labels.txt").write_text("\n".join(LABELS))
    return "run", save(echo_model({"x": ("float32", [3, 8])})), "-i", "data"


@pytest.mark.parametrize(
    ("outfmt", "load"),
    [
        ("NPY", np.load),
        ("bin", lambda path: np.fromfile(path, np.float32)[None]),
        ("Txt", lambda path: np.loadtxt(path, np.float32, ndmin=2)),
    ],
)
def test_each_sample_has_its_own_files(scoring, outfmt, load):
    text(*scoring, "--output", "out/", "--outfmt", outfmt)
    names = [f"s{number}_0.{outfmt.lower()}" for number in range(4)]
    assert sorted(os.listdir("out")) == names
    assert_same([load(f"out/{name}") for name in names], SCORES)

    summary = json.loads(Path("out_summary.json").read_text())
    assert summary["filesinfo"]["3"] == {"infiles": ["data/s3.npy"], "outfiles": [f"out/{names[3]}"]}
    assert (summary["args"]["model"], summary["args"]["input"]) == ("model.onnx", "data")
    assert summary["throughput"] == pytest.approx(1000 * 3 / summary["NPU_compute_time"]["mean"])
    for times in ("NPU_compute_time", "H2D_latency", "D2H_latency"):
        assert list(summary[times]) == ["min", "max", "mean", "median", "percentile(99%)"]


@pytest.mark.parametrize("keywords", [{"batch": 2}, {"batch": 4}, {"shape": "N=2"}, {"shape": "N=4"}])
def test_samples_are_told_apart_along_the_axis_that_is_the_batch(keywords):
    # A bidirectional layer's state has two directions first, and its batch second.
    source = """g (float[N, 5, 3] x) => (float[2, N, 4] state) {
        steps = Transpose<perm = [1, 0, 2]>(x)
        all, state = RNN<direction = "bidirectional", hidden_size = 4>(steps, w, r)
    }"""
    recurrent = parse(source, {"w": floats(2, 4, 3), "r": floats(2, 4, 4)})
    feeds = [{"x": floats(1, 5, 3, seed=seed)} for seed in range(3)]
    for sample, feed in zip(ingot.run(recurrent, feeds, **keywords).samples, feeds, strict=True):
        (expected,) = onnxruntime_outputs(recurrent, feed)
        np.testing.assert_allclose(sample.outputs[0].array, expected, atol=1e-5, strict=True)


def test_an_axis_that_is_as_long_as_the_batch_by_chance_is_not_cut():
    feeds = [floats(1, 2, seed=seed) for seed in range(2)]
    total = "g (float[{}, 2] x) => (float[2] y) {{ y = ReduceSum<keepdims = 0>(x, first) }}"
    open_batch, fixed_batch = (parse(total.format(size), {"first": np.int64([0])}) for size in ("N", 3))
    for sample in ingot.run(open_batch, feeds, batch=2).samples:
        assert_same(sample.outputs[0].array, np.concatenate(feeds).sum(0))
    with pytest.raises(ingot.Error, match="was padded"):
        ingot.run(fixed_batch, feeds)


def test_a_subfolder_and_generated_samples():
    path = save(echo_model({"a": ("float32", [2]), "b": ("int8", [])}))
    text("run", path, "--output", "out", "--output_dirname", "first", "--iterations", 2)
    assert sorted(os.listdir("out")) == ["first", "first_summary.json"]
    assert sorted(os.listdir("out/first")) == [f"pure_infer_data_{n}_{k}.bin" for n in "01" for k in "01"]


def test_results_never_replace_each_other_or_an_input(scoring):
    SCORES[0].tofile("data/s0.bin")
    assert "data/s0.bin and data/s0.npy would collide" in refusal(*scoring, "--output", "out")
    assert not os.path.exists("out")
    os.rename("data/s0.bin", "data/s0_0.bin")
    assert "would overwrite the input data/s0_0.bin" in refusal(*scoring, "--output", "./data")
    np.savez("x.npz", x=SCORES[0])
    for flag in ("--save-outputs", "--save-inputs"):
        assert "would overwrite the input" in refusal(*scoring[:3], "x.npz", flag, "./x.npz")
    assert "need --output" in refusal(*scoring, "--outfmt", "npy")


# The true classes rank first, first, fifth and sixth.
TRUTHS = {
    "indices": "0\n1\n6\n0\n",
    "labels": "\ufeffant\r\nbee\r\n\r\ngnu \r\nant\r\n",
    "files": "s3.npy 0\nother.npy 2\ns2.npy\t6\ndata/s1.npy 1\ns0.npy 0",
    "table": 'file,label\n"s0",ant\ns1,"bee"\n,\ns2, gnu\nelsewhere\\s3.JPG;ant\n'
    "other,dog, domestic\na b.npy tabby cat",
}


@pytest.mark.parametrize("kind", TRUTHS)
def test_accuracy(scoring, kind):
    Path("truth.txt").write_bytes(TRUTHS[kind].encode())
    flags = ["--truth", "truth.txt", "--labels", "labels.txt", "--top", 1]
    assert report(*scoring, *flags)["accuracy"] == {"count": 4, "top1": 0.5, "top5": 0.75}


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("0\n1\n2", "it has 3 classes for at least 4 samples"),
        ("0\n1\n2\n3\n4", "it has 5 classes for 4 samples"),
        ("", "it has 0 classes"),
        ("0\n1\n2\n8", "there is no class 8"),
        ("0\nbee\n2\n3", '"bee" is not a class'),
        ("s0.npy 0\ns1.npy 1\ns2.npy 2", "no class for data/s3.npy"),
        ("s0.npy,0,1\ns1.npy,1,1\ns2.npy,2,1\ns3.npy,3,1", "no class for data/s0.npy"),
        ("s0.npy 0\ns0.npy 1", "gives s0.npy two classes"),
    ],
)
def test_a_truth_that_does_not_fit(scoring, truth, message):
    Path("truth.txt").write_text(truth)
    assert message in refusal(*scoring, "--truth", "truth.txt")


def test_nan_is_never_right():
    path = save(echo_model({"x": ("float32", ["n", 8])}))
    scores = np.concatenate([SCORES[0], SCORES[0] * np.nan])
    assert ingot.run(path, scores, truth=[0, 0]).accuracy == {"count": 2, "top1": 0.5, "top5": 0.5}


def test_an_unreadable_sample_is_named_and_the_others_are_kept(scoring):
    Path("data/s1.npy").write_bytes(b"\x93NUMPY")
    Path("truth.txt").write_text("0\n7\n2\n3")
    result = invoke(*scoring, "--truth", "truth.txt", "--output", "out", "--save-outputs", "all.npz")
    assert result.returncode == 2
    assert "1 of 4 samples could not be read" in result.stderr
    assert "data/s1.npy" in result.stderr
    assert "top-1  100.00%" in result.stdout
    assert sorted(os.listdir("out")) == ["s0_0.bin", "s2_0.bin", "s3_0.bin"]
    assert_same(np.load("all.npz")["x_out"], SCORES[[0, 2, 3], 0])

    with pytest.raises(ingot.Error, match=r"data/s1\.npy") as caught:
        ingot.run("model.onnx", "data")
    assert [sample.sample for sample in caught.value.result.samples] == [0, 2, 3]
    assert [failure.sample for failure in caught.value.result.failures] == [1]
    assert "2 of 2 samples could not be read:" in refusal(*scoring[:3], "data/s1.npy", "data/s1.npy")


def jpeg(picture=PHOTO, **options):
    file = io.BytesIO()
    picture.save(file, "jpeg", **options)
    return file.getvalue()


def decoded(content):
    Path("photo.JPEG").write_bytes(content)
    result = ingot.run(save(echo_model({"x": ("float32", ["h", "w", 3])})), "photo.JPEG")
    return result.samples[0].outputs[0].array


SOUND_JPEGS = {
    "plain": jpeg(),
    "progressive": jpeg(progressive=True, optimize=True),
    "restarts": jpeg(subsampling=0, restart_marker_blocks=3),
    "grey": jpeg(PHOTO.convert("L")),
    "cmyk": jpeg(PHOTO.convert("CMYK")),
    "trailer": jpeg() + b"a phone's own data",
    "junk between headers": jpeg().replace(b"\xff\xdb", b"junk\0\0\xff\xdb", 1),
    "junk before the end": jpeg()[:-2] + b"\0" * 40 + b"\xff\xd9",
}


@pytest.mark.parametrize("kind", SOUND_JPEGS)
def test_jpegs_are_pillows(kind):
    expected = np.asarray(Image.open(io.BytesIO(SOUND_JPEGS[kind])).convert("RGB"))
    # JPEG leaves the rounding of its transform and of upsampled colours to the decoder.
    assert np.abs(decoded(SOUND_JPEGS[kind]) - expected).mean() < 1


@pytest.mark.parametrize("kind", ["plain", "progressive", "restarts"])
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.95])
def test_a_jpeg_that_is_cut_short_is_not_filled_in(kind, kept):
    content = SOUND_JPEGS[kind]
    with pytest.raises(ingot.Error, match=r"photo\.JPEG: the JPEG is cut short or damaged"):
        decoded(content[: int(len(content) * kept)])


@pytest.mark.parametrize("keywords", [{}, {"streams": 1}, {"streams": 3, "batch": 4}])
def test_a_folder_of_pictures_agrees_with_onnxruntime(keywords):
    os.mkdir("data")
    with Image.open(SEVEN) as seven:
        pictures = [seven.rotate(9 * number) for number in range(40)]
    for number, picture in enumerate(pictures):
        picture.save(f"data/{number}.png")
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": np.float32(pictures)[:, None]})
    result = ingot.run(DIGITS, Path("data"), threads=2, **keywords)
    assert result.streams == keywords.get("streams", 2)
    np.testing.assert_allclose([sample.outputs[0].array[0] for sample in result.samples], expected, atol=1e-5)


def test_many_samples_get_a_line_each():
    lines = text("run", DIGITS, "-i", *[SEVEN] * 6, "--top", 1).splitlines()
    assert lines[:6] == [f"{SEVEN}  class 7 (0.9993)"] * 6
    assert lines[-1].startswith("Ran 6 samples in")


def test_a_terminal_shows_progress():
    screen, terminal = pty.openpty()
    command = [COMMAND, "run", DIGITS, "--iterations", "3"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    os.close(terminal)
    assert b"1/3" in os.read(screen, 4096)
    os.close(screen)


def test_functions_give_what_the_command_prints():
    result = ingot.run(DIGITS, SEVEN, top=2, labels=DIGITS.with_name("labels.txt"))
    printed = report("run", DIGITS, "-i", SEVEN, "--top", 2, "--labels", DIGITS.with_name("labels.txt"))
    assert result | {"seconds": 0} == printed | {"seconds": 0}
    assert result.samples[0].top[0][0].label == "seven"
    assert ingot.inspect(DIGITS.read_bytes(), shape="batch=8") == report("inspect", DIGITS, "--dymBatch", 8)
    assert ingot.devices() == report("devices")


def test_a_generator_may_fill_one_array_again_and_again():
    def feeds():
        array = np.zeros((1, 8), np.float32)
        for scores in SCORES:
            array[:] = scores
            yield {"x": array}

    result = ingot.run(save(echo_model({"x": ("float32", [3, 8])})), feeds(), labels=LABELS, top=1)
    assert [sample.top[0][0].label for sample in result.samples] == LABELS[:4]


def test_a_dict_of_shapes_may_name_an_axis():
    assert ingot.run(DIGITS, shape={"batch": 3}).samples[0].outputs[0].shape == [3, 10]


def test_paths_from_a_generator_are_pointed_out():
    with pytest.raises(ingot.Error, match="give paths as a list"):
        ingot.run(DIGITS, SEVEN.parent.glob("*.png"))


def test_faults_of_a_call():
    def failing():
        yield np.zeros((1, 1, 28, 28), np.float32)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        ingot.run(DIGITS, failing())
    with pytest.raises(ingot.Error, match="the data has no sample"):
        ingot.run(DIGITS, [])
    with pytest.raises(ingot.Error, match='did you mean "image"'):
        ingot.run(DIGITS, {"imgae": [1]})
    with pytest.raises(TypeError, match="bach"):
        ingot.run(DIGITS, bach=2)
