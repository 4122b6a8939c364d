//! Chooses a product's tile from its sizes and the chip's, never by timing, so that results are the same in every
//! run.

use ingot_tensor::DType;

use crate::kernels::product::Product;
use crate::{Chip, Tile};

/// The tiles worth trying for a type, without a split.
pub(crate) fn catalogue(_element: DType) -> Vec<Tile> {
    let shapes = [
        ([32, 32], [2, 2]),
        ([64, 32], [4, 1]),
        ([64, 64], [4, 1]),
        ([128, 64], [4, 1]),
        ([128, 128], [8, 1]),
    ];
    shapes
        .map(|(size, warps)| Tile { size, warps, stages: if size[0] == 128 { 3 } else { 6 }, split: 1 })
        .into()
}

pub(super) fn choose(product: &Product, chip: &Chip) -> Tile {
    let splits: &[usize] = if chip.has_clusters() { &[1, 2, 4, 8] } else { &[1] };
    let tiles = catalogue(product.element)
        .into_iter()
        .flat_map(|tile| splits.iter().map(move |&split| Tile { split, ..tile }));
    let fitting = tiles
        .filter(|tile| tile.split <= product.steps() && tile.shared_bytes(usize::MAX) <= chip.shared_bytes);
    fitting.min_by_key(|&tile| cycles(product, tile, chip)).expect("the smallest tile fits every chip")
}

fn cycles(product: &Product, tile: Tile, chip: &Chip) -> usize {
    let [rows, columns] = tile.size;
    let blocks = product.left.batch()
        * product.left.rows().div_ceil(rows)
        * product.right.rows().div_ceil(columns)
        * tile.split;
    let rate = if product.element == DType::F16 { 24 } else { 3 };
    let step = ((rows + columns) * 3).max(rows * columns / rate);
    let block = product.steps().div_ceil(tile.split) * step + rows * columns / 8;
    blocks.div_ceil(chip.multiprocessors) * block + if tile.split > 1 { 1000 } else { 0 }
}
