"""Races `ingot run` on a folder of JPEGs against a plain loop of Pillow and onnxruntime.

Both classify every picture with ImageNet's preparation, each in a process of its own, and take turns.
The pictures are random crops of the photographs, at the size and quality that are usual in ImageNet.
"""

import argparse
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SIZE = (500, 375)
QUALITY = 90


class Lap(NamedTuple):
    seconds: float
    peak_mib: float
    classes: list[int]


def write_pictures(photographs: list[Path], folder: Path, count: int) -> None:
    from PIL import Image

    sources = [Image.open(path).convert("RGB") for path in photographs]
    chance = random.Random(0)
    folder.mkdir()
    for number in range(count):
        source = sources[number % len(sources)]
        width = min(source.width, source.height * SIZE[0] // SIZE[1]) * chance.uniform(0.7, 1)
        height = width * SIZE[1] / SIZE[0]
        left, top = chance.uniform(0, source.width - width), chance.uniform(0, source.height - height)
        picture = source.resize(SIZE, box=(left, top, left + width, top + height))
        picture.save(folder / f"{number:06}.jpg", quality=QUALITY)


def plain_loop(model: str, folder: str) -> None:
    """What a user would write. Its time leaves out Python's start and the imports."""
    import numpy as np
    import onnxruntime
    from PIL import Image

    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model)
    name = session.get_inputs()[0].name
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    for path in sorted(Path(folder).iterdir()):
        picture = Image.open(path).convert("RGB")
        width, height = (side * 256 // min(picture.size) for side in picture.size)
        left, top = round((width - 224) / 2), round((height - 224) / 2)
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        pixels = np.asarray(picture.crop((left, top, left + 224, top + 224)), np.float32)
        (scores,) = session.run(None, {name: ((pixels / 255 - mean) / deviation).transpose(2, 0, 1)[None]})
        print(f"{path}  class {scores.argmax()}")
    print(f"seconds {time.perf_counter() - start}")


def lap(command: list[str]) -> Lap:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    own_time = re.search(r"^seconds (\S+)", printed, re.MULTILINE)
    classes = [int(index) for index in re.findall(r"  class (\d+)", printed)]
    return Lap(float(own_time[1]) if own_time else seconds, usage.ru_maxrss / 1024, classes)


def race(arguments: argparse.Namespace, scratch: Path) -> None:
    many, few, script = scratch / "many", scratch / "few", [sys.executable, __file__, arguments.model]
    # A child's peak memory counts from its parent's, so this process stays small.
    subprocess.run(
        [*script, *arguments.photographs, f"--count={arguments.count}", f"--write={many}"], check=True
    )
    few.mkdir()
    for path in sorted(many.iterdir())[: arguments.count // 10]:
        (few / path.name).symlink_to(path)

    ingot = [arguments.ingot, "run", arguments.model, "--preprocess", "imagenet", "--top", "1", "-i"]
    commands = {
        "Pillow and onnxruntime": [*script, f"--loop={many}"],
        "ingot run": [*ingot, str(many)],
        "ingot run, a tenth of the pictures": [*ingot, str(few)],
    }
    rounds = [[lap(command) for command in commands.values()] for _ in range(arguments.rounds)]
    print("| | Pictures | Seconds | Pictures a second | Peak MiB |\n|---|--:|--:|--:|--:|")
    for name, laps in zip(commands, zip(*rounds, strict=True), strict=True):
        count, seconds = len(laps[0].classes), statistics.median(each.seconds for each in laps)
        peak = max(each.peak_mib for each in laps)
        print(f"| {name} | {count} | {seconds:.2f} | {count / seconds:.0f} | {peak:.0f} |")
    leads = ", ".join(f"{plain.seconds / ours.seconds:.2f}" for plain, ours, _ in rounds)
    plain, ours, _ = rounds[0]
    agreed = sum(a == b for a, b in zip(plain.classes, ours.classes, strict=True))
    print(f"\nIngot's lead in each round: {leads}. The best class is the same for {agreed} pictures.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an ImageNet classifier that takes float32[1, 3, 224, 224]")
    parser.add_argument("photographs", nargs="*", type=Path)
    parser.add_argument("--count", type=int, default=2000, help="pictures in the folder")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ingot", default="ingot", help="the command")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--loop", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.loop:
        plain_loop(arguments.model, arguments.loop)
    elif not arguments.photographs:
        parser.error("give at least one photograph")
    elif arguments.write:
        write_pictures(arguments.photographs, arguments.write, arguments.count)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            race(arguments, Path(scratch))


if __name__ == "__main__":
    main()
