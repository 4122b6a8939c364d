//! Attention on tensor cores, without storing the scores.

use ingot_tensor::DType;

use super::matrix::{Matrices, TILE_TEMPLATE};
use super::source::{Frame, Source};
use super::{Grid, Launch, Work};

const TEMPLATES: &[&str] = &[TILE_TEMPLATE, include_str!("attention.cuh")];

/// The most features of a head. More would not fit registers and shared memory.
pub(crate) const MAX_FEATURES: usize = 128;

/// Reads 0 to 2 are `operands`, and read 3, if there is one, is the mask, stretched to the scores' shape.
pub(crate) fn attention(work: &Work, operands: &[Matrices; 3], scale: f32, zero_nan_weights: bool) -> Launch {
    const WARPS: usize = 4;
    let [query, key, value] = operands;
    let mut source = Source::new(work);
    source.line("using Element = half;");
    for (read, name) in ["Query", "Key", "Value"].into_iter().enumerate() {
        source.matrices(name, read, &operands[read], DType::F16);
    }
    // A lane's sums come in pairs.
    let frame = |columns: usize| Frame { columns, width: 2 - columns % 2 };
    let (scores, results) = (frame(key.rows()), frame(value.depth()));
    source.constants([
        ("DEPTH_BLOCKS", query.depth().div_ceil(16)),
        ("VALUE_BLOCKS", value.depth().div_ceil(16)),
        ("MASKED", (work.reads.len() > 3).into()),
        ("MASK_WIDTH", scores.width),
        ("WIDTH", results.width),
        ("ZERO_NAN_WEIGHTS", zero_nan_weights.into()),
    ]);
    match work.reads.get(3) {
        Some(_) => source.reader("mask", 3, "float", scores),
        None => source.function("Pack<float, MASK_WIDTH> mask", "int, int", "return {};"),
    }
    source.writer(results);
    source.float("scale", scale);
    let tiles = query.rows().div_ceil(16 * WARPS);
    source.divisors([("query_tiles", tiles)]);

    let [key_panels, value_panels] = [key, value].map(|matrices| matrices.depth().div_ceil(64));
    let shared_rows = 16 * WARPS * key_panels + 2 * 64 * (key_panels + value_panels);
    let grid = Grid::new(query.batch() * tiles, 32 * WARPS, shared_rows * 128);
    source.finish("attention", TEMPLATES, Grid { residents: if value_panels == 1 { 4 } else { 2 }, ..grid })
}
