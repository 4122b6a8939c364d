"""Measure what changing input shapes cost, on MiniLM.

    python shapes.py ZOO [--threads 2]

Prints the extra time of a length that the session has not seen, and the time of 200 requests of random
lengths from a cold start, beside onnxruntime.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import ingot
import zoo

Opener = Callable[[], Any]


def milliseconds(session: Any, feeds: zoo.Feeds) -> float:
    start = time.perf_counter()
    session.run(None, feeds)
    return 1e3 * (time.perf_counter() - start)


def new_length_ms(session: Any) -> float:
    """The median, over lengths from 8 to 127, of the first run's time less the median of the next three."""
    session.run(None, zoo.tokens(1, 128))
    extra = []
    for length in range(8, 128):
        first, *again = (milliseconds(session, zoo.tokens(1, length)) for _ in range(4))
        extra.append(first - statistics.median(again))
    return statistics.median(extra)


def cold_requests_ms(opener: Opener) -> tuple[float, float]:
    """The time to open a session, and then to serve the requests."""
    requests = [zoo.tokens(1, length) for length in np.random.default_rng(0).integers(8, 129, 200)]
    start = time.perf_counter()
    session = opener()
    return 1e3 * (time.perf_counter() - start), sum(milliseconds(session, feeds) for feeds in requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    model = args.zoo / "minilm-s128" / "model.onnx"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    openers: dict[str, Opener] = {
        "ingot": lambda: ingot.InferenceSession(model, threads=args.threads),
        "onnxruntime": lambda: onnxruntime.InferenceSession(model, options),
    }
    print(f"a new length costs {new_length_ms(openers['ingot']()):.2f} ms more than a known one")
    for name, opener in 2 * list(openers.items()):
        print(
            "{:12} opens in {:4.0f} ms, then 200 requests take {:5.0f} ms".format(
                name, *cold_requests_ms(opener)
            )
        )


if __name__ == "__main__":
    main()
