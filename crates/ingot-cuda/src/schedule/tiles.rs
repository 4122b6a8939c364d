//! Chooses a product's tile from its sizes and the chip's, never by timing, so that results are the same in every
//! run.
//!
//! A tile's time is estimated as a weighted sum of [`Sizes::terms`]. `bench/gpu_tiles.py` fits the weights and picks
//! the catalogues.

use ingot_program::Precision;

use crate::{Chip, Tile};

const TERMS: usize = 14;

/// A tile's rows and columns, its warps down and across, and its stages.
type Entry = [usize; 5];

struct Model {
    catalogue: &'static [Entry],
    /// The nanoseconds of each term.
    weights: [f64; TERMS],
}

const HALVES: Model = Model {
    catalogue: &[[64, 32, 4, 1, 8], [64, 64, 4, 1, 6], [128, 64, 4, 1, 3], [128, 128, 8, 1, 3]],
    weights: [0.0, 82.8, 0.0, 0.0, 308.0, 1.3, 0.278, 0.00198, 0.0138, 0.0717, 3.82, 83.5, 366.0, 259.0],
};

const SINGLES: Model = Model {
    catalogue: &[[32, 32, 2, 2, 4], [64, 32, 2, 2, 4], [64, 64, 2, 2, 3], [128, 64, 2, 2, 2]],
    weights: [0.0, 107.0, 0.0, 26.1, 0.0, 9.85, 0.547, 0.0, 0.0838, 0.13, 0.262, 0.0, 141.0, 0.0],
};

/// What a product's tile depends on.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Whether it runs on tensor cores.
    pub precision: Precision,
    /// How many matrices it has.
    pub batch: usize,
    /// The rows and columns of each.
    pub size: [usize; 2],
    /// The steps that tiles take along the depth.
    pub steps: usize,
    /// Whether the left side is read element by element.
    pub gathered: bool,
}

impl Sizes {
    /// How many tiles cover the results.
    pub fn tiles(&self, tile: Tile) -> usize {
        self.batch * self.size[0].div_ceil(tile.size[0]) * self.size[1].div_ceil(tile.size[1])
    }

    /// The tile with each split that may pay.
    pub fn splits(self, tile: Tile, chip: &Chip) -> impl Iterator<Item = Tile> {
        let room = if chip.has_clusters() { 3 * chip.multiprocessors / self.tiles(tile) } else { 1 };
        let splits =
            [1, 2, 4, 8].into_iter().filter(move |&split| split == 1 || split <= room.min(self.steps / 2));
        splits.map(move |split| Tile { split, ..tile })
    }

    /// How much of each kind of work the busiest multiprocessor does.
    pub fn terms(&self, tile: Tile, chip: &Chip) -> [f64; TERMS] {
        let steps = self.steps.div_ceil(tile.split);
        let fitting = chip.shared_bytes / tile.shared_bytes(steps);
        let blocks = (self.tiles(tile) * tile.split).div_ceil(chip.multiprocessors);
        // Blocks that are resident together hide each other's waits.
        let waves = blocks.div_ceil(fitting.min(tile.most_residents()));
        let [blocks, waves, steps, threads, split] =
            [blocks, waves, steps, tile.threads(), tile.split].map(|n| n as f64);
        let [rows, columns] = tile.size.map(|size| size as f64);
        let loaded = (tile.size[0].min(self.size[0]) + tile.size[1].min(self.size[1])) as f64;
        let products = blocks * steps * rows * columns;
        let by_groups = f64::from(self.precision == Precision::Bits16 && tile.has_warp_groups(chip));
        [
            // Waits: for the first loads, at each barrier, for one thread's copies and results, for a short pipeline.
            waves,
            waves * steps,
            waves * steps * (rows + columns) * 8.0 / threads,
            waves * rows * columns / threads / split,
            waves * steps / (tile.stages - 1) as f64,
            // Throughput: threads started, rows loaded, products, sums stored and rows gathered.
            blocks * threads,
            blocks * steps * loaded,
            products * by_groups,
            products * (1.0 - by_groups),
            blocks * rows * columns,
            blocks * steps * rows * f64::from(self.gathered),
            // Meeting in a cluster, and leaving no room for the next kernel to start early.
            f64::from(split > 1.0),
            split,
            f64::from(fitting < 2),
        ]
    }

    pub(super) fn best_tile(&self, chip: &Chip) -> Tile {
        let weights = model(self.precision).weights;
        let time = |tile| {
            self.terms(tile, chip).iter().zip(weights).map(|(term, weight)| term * weight).sum::<f64>()
        };
        let fitting =
            catalogue(self.precision).filter(|tile| tile.shared_bytes(usize::MAX) <= chip.shared_bytes);
        let timed = fitting.flat_map(|tile| self.splits(tile, chip)).map(|tile| (time(tile), tile));
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the smallest tile fits every chip").1
    }
}

fn model(precision: Precision) -> &'static Model {
    match precision {
        Precision::Bits32 => &SINGLES,
        Precision::Bits16 => &HALVES,
    }
}

/// The tiles that are chosen from, without a split.
pub(crate) fn catalogue(precision: Precision) -> impl Iterator<Item = Tile> {
    model(precision).catalogue.iter().copied().map(Tile::from)
}
