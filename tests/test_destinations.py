"""No verb writes over a file that it reads, or over anything but a file."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from comparing import residual
from support import DIGITS, refusal, text

pytestmark = pytest.mark.usefixtures("scratch")


def contents() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "compare good.onnx --report good.onnx",
        "compare bad.onnx good.onnx --report weights.bin",
        "compare good.onnx -i @list.txt --report list.txt",
        "compare good.onnx --load-outputs out.json --save-inputs out.json",
        "compare good.onnx --load-outputs outs --report outs/0000000000.json",
        "compare good.onnx --save-inputs new.json --report outs/../new.json",
        "bench good.onnx -i in.json --trace in.json",
        "bench good.onnx --save-inputs new.json --trace new.json",
        "reduce bad.onnx good.onnx -i small.inputs.npz -o small.onnx",
        "reduce bad.onnx good.onnx -o weights.bin",
        "run good.onnx --save-inputs new.npz --save-outputs ./new.npz",
    ],
)
def test_nothing_that_a_job_reads_or_writes_is_overwritten(command):
    residual("bad.onnx", "w2")
    good = onnx.load(residual("good.onnx"))
    onnx.save(good, "good.onnx", save_as_external_data=True, location="weights.bin")
    text("run", "good.onnx", "--save-inputs", "in.json", "--save-outputs", "out.json")
    text("run", "good.onnx", "--save-outputs", "outs")
    np.savez("small.inputs.npz", x=np.ones((1, 3, 12, 12), np.float32))
    Path("list.txt").write_text("in.json")
    before = contents()
    assert "overwrit" in refusal(*command.split())
    assert contents() == before


def test_a_pipe_is_not_replaced_and_a_link_is_followed():
    os.mkfifo("pipe.html")
    assert "a pipe or a device" in refusal("compare", DIGITS, "--report", "pipe.html")
    assert Path("pipe.html").is_fifo()

    Path("kept.html").write_text("old")
    os.symlink("kept.html", "latest.html")
    text("compare", DIGITS, "--report", "latest.html")
    assert Path("latest.html").is_symlink()
    assert Path("kept.html").read_text().startswith("<!DOCTYPE html>")
