"""Check Ingot's outputs on the workloads against onnxruntime's, without timing anything.

    python check.py ZOO [NAME ...] [--threads 2] [--photo FILE]

The measure and its limits are those of race.py. With --photo, the `ingot` command must also put the
picture in the class that onnxruntime does with resnet50, after the same preparation in Pillow.
Exits 1 if a check fails.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import race


def outputs_agree(folder: Path, threads: int) -> bool:
    model, feeds, expected = race.load(folder)
    try:
        error = race.relative_error(race.ingot(model, feeds, threads)(), expected)
    except RuntimeError as fault:
        print(f"{folder.name:24} FAILED: {fault}")
        return False
    agree = error <= race.error_limit(folder.name)
    print(f"{folder.name:24} error {error:.1e}", "ok" if agree else "FAILED", flush=True)
    return agree


def prepare(photo: Path) -> np.ndarray:
    """The middle 224 of 256 parts of the shorter side, normalised as for ImageNet."""
    image = Image.open(photo).convert("RGB")
    side = min(image.size) * 224 / 256
    left, top = (image.width - side) / 2, (image.height - side) / 2
    image = image.resize((224, 224), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def classes_agree(model: Path, photo: Path) -> bool:
    expected = int(race.onnxruntime(model, {"image": prepare(photo)}, 1)()[0].argmax())
    arguments = ["run", str(model), "-i", str(photo), "--preprocess", "imagenet", "--top", "1", "--json"]
    report = json.loads(subprocess.check_output([sys.executable, "-m", "ingot", *arguments]))
    got: int = report["samples"][0]["top"][0][0]["index"]
    print(f"{photo.name:24} class {got}, onnxruntime {expected}", "ok" if got == expected else "FAILED")
    return got == expected


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--photo", type=Path)
    args = parser.parse_args()
    passed = [outputs_agree(args.zoo / name, args.threads) for name in args.names or race.workloads(args.zoo)]
    if args.photo:
        passed.append(classes_agree(args.zoo / "resnet50" / "model.onnx", args.photo))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
