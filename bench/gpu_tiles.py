"""Fit the GPU scheduler's choices to measured times.

    cargo run --release -p ingot-cuda --example tiles -- 16 1 8 64 > times.jsonl
    python gpu_tiles.py times.jsonl

Prints, as JSON, a catalogue of tiles and the weights of the cost model, for schedule/tiles.rs, and the sizes
from which the libraries win, for schedule/library.rs. `loss` is the geometric mean of a layer's time with the
chosen tile over its time with the best. Needs scipy.
"""

import argparse
import itertools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls

MOST_TILES = 10

Entry = tuple[int, ...]
# By bits, rows, columns, depth, kernel and residual.
Layers = dict[tuple[int, ...], list[dict[str, Any]]]


class Table:
    """A layer in each row and a trial in each column. A trial that is missing takes for ever."""

    def __init__(self, layers: Layers) -> None:
        trials = [[trial for trial in layer if "tile" in trial] for layer in layers.values()]
        self.entries = sorted({tuple(trial["tile"]) for layer in trials for trial in layer})
        shape = len(trials), max(map(len, trials))
        self.times, self.entry = np.full(shape, np.inf), np.full(shape, -1)
        self.terms = np.zeros((*shape, len(trials[0][0]["terms"])))
        for row, layer in enumerate(trials):
            for column, trial in enumerate(layer):
                # A difference of two times can fall under what any launch takes.
                self.times[row, column] = 1000 * max(trial["microseconds"], 0.8)
                self.entry[row, column] = self.entries.index(tuple(trial["tile"]))
                self.terms[row, column] = trial["terms"]

    def least_squares(self) -> np.ndarray:
        """Weights for the differences among a layer's better trials; what they all share decides nothing."""
        terms, times = [], []
        for row, best in enumerate(self.times.min(1)):
            good = self.times[row] < 2 * best
            terms.append((self.terms[row, good] - self.terms[row, good].mean(0)) / best)
            times.append((self.times[row, good] - self.times[row, good].mean()) / best)
        scale = np.abs(np.concatenate(terms)).max(0) + 1e-12
        return np.asarray(nnls(np.concatenate(terms) / scale, np.concatenate(times))[0] / scale)

    def chosen(self, weights: np.ndarray, catalogue: list[int]) -> np.ndarray:
        estimates = np.where(np.isin(self.entry, catalogue), self.terms @ weights, np.inf)
        times = np.take_along_axis(self.times, estimates.argmin(1)[:, None], 1)[:, 0]
        return np.where(np.isfinite(estimates.min(1)), times, 3 * self.times.min(1))

    def loss(self, weights: np.ndarray, catalogue: list[int]) -> float:
        return float(np.exp(np.log(self.chosen(weights, catalogue) / self.times.min(1)).mean()))

    def catalogue(self, weights: np.ndarray) -> list[int]:
        """Drops the tile that is missed least, until each that is left earns its time to compile."""
        kept = list(range(len(self.entries)))
        while len(kept) > 1:
            rest = min(
                ([i for i in kept if i != gone] for gone in kept), key=lambda rest: self.loss(weights, rest)
            )
            if len(kept) <= MOST_TILES and self.loss(weights, rest) > 1.002 * self.loss(weights, kept):
                break
            kept = rest
        return kept

    def refine(self, weights: np.ndarray, catalogue: list[int]) -> np.ndarray:
        """Moves one weight at a time, for as long as that clearly improves the choices."""
        for index, factor in 3 * list(itertools.product(range(len(weights)), (0.5, 0.8, 1.25, 2))):
            moved = np.where(np.arange(len(weights)) == index, factor * weights, weights)
            if 1.001 * self.loss(moved, catalogue) < self.loss(weights, catalogue):
                weights = moved
        return np.array([float(f"{weight:.3g}") for weight in weights])


def library_threshold(layers: Layers, own: np.ndarray, convolves: bool) -> Entry:
    """The base 2 logarithm of the multiply-adds, and the depth, from which a library should take a layer."""
    ratios = {
        layer: np.log(max(1000 * trial["microseconds"], 800) / time)
        for (layer, trials), time in zip(layers.items(), own, strict=True)
        for trial in trials
        if trial.get("library") and (layer[4] > 1) == convolves and layer[3] % 8 == 0
    }

    def cost(least: Entry) -> float:
        taken = [key for key in ratios if key[1] * key[2] * key[3] >> least[0] and key[3] >= least[1]]
        # A near tie is not worth loading a library for.
        return sum(float(ratios[key]) + 0.02 for key in taken)

    thresholds: list[Entry] = list(
        itertools.product([63, *range(36, 23, -1)], (2048, 1024, 512, 256, 128, 0))
    )
    return min(thresholds, key=cost)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("times", type=Path)
    layers: Layers = defaultdict(list)
    for trial in map(json.loads, parser.parse_args().times.read_text().splitlines()):
        layers[tuple(trial["layer"])].append(trial)
    table = Table(layers)
    weights = table.refine(table.least_squares(), list(range(len(table.entries))))
    catalogue = table.catalogue(weights)
    weights = table.refine(weights, catalogue)
    own = table.chosen(weights, catalogue)
    fit = {
        "catalogue": [table.entries[index] for index in catalogue],
        "weights": weights.tolist(),
        "cublaslt": library_threshold(layers, own, convolves=False),
        "cudnn": library_threshold(layers, own, convolves=True),
        "loss": round(table.loss(weights, catalogue), 3),
    }
    print(json.dumps(fit))


if __name__ == "__main__":
    main()
