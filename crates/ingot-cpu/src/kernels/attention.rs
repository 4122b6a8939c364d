//! Attention in tiles: a block of queries meets one block of keys at a time, under a running softmax, so the
//! scores never leave the cache.

use ingot_graph::Result;

use super::gemm::strip::{Epilogue, MAX_TILE_ROWS, Rows, Start, Strip};
use super::gemm::{Panel, Panels};
use super::math;
use super::reduce::{Peak, fold_row};
use super::rowwise::{exponentiate, rescale};
use crate::call::{Block, Call, Kernel, part};
use crate::isa::{Isa, Level, dispatch};

/// The operands, each with a matrix for every head. Queries, the mask and the result have adjacent elements in
/// their rows; the transposed keys and the values are packed.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const MASK: usize = 3;

/// The size of a block of scores.
const MAX_QUERIES: usize = 8 * MAX_TILE_ROWS;
const MAX_KEYS: usize = 384;

pub(crate) struct Attention {
    pub(crate) keys: Panels,
    pub(crate) values: Panels,
    pub(crate) scale: f32,
    pub(crate) zero_nan_weights: bool,
}

/// A block of queries of one head, and its running softmax.
struct Tile {
    count: usize,
    queries: [*const f32; MAX_QUERIES],
    /// The rows of `scores`, as the left-hand side of the second product.
    weights: [*const f32; MAX_QUERIES],
    scores: Block,
    /// The weighted sums of values so far, relative to `peaks`, and the sums of those weights.
    sums: Block,
    totals: [f32; MAX_QUERIES],
    peaks: [f32; MAX_QUERIES],
}

impl Attention {
    fn score_width(&self) -> usize {
        (MAX_KEYS + self.keys.max_width()).min(self.keys.padded_columns())
    }

    unsafe fn task(&self, call: &Call<'_>, head: usize, rows: std::ops::Range<usize>, scratch: *mut f32) {
        let queries = call.read::<f32>(QUERIES).matrix(head).at(rows.start, 0);
        let scores = Block::rows(scratch, self.score_width());
        let mut tile = Tile {
            count: rows.len(),
            queries: std::array::from_fn(|row| queries.row(row).cast_const()),
            weights: std::array::from_fn(|row| scores.row(row).cast_const()),
            scores,
            sums: Block::rows(scores.row(MAX_QUERIES), self.values.padded_columns()),
            totals: [0.0; MAX_QUERIES],
            peaks: [f32::NEG_INFINITY; MAX_QUERIES],
        };
        let [keys, values] = [KEYS, VALUES].map(|operand| call.read::<f32>(operand).matrix(head).start);
        let mask = (call.command.reads.len() > MASK).then(|| call.read(MASK).matrix(head).at(rows.start, 0));
        let blocks = self.keys.count().div_ceil(MAX_KEYS / self.keys.width());
        // SAFETY: panels and rows lie in their operands, and the scratch holds the scores and the sums.
        unsafe {
            for block in 0..blocks {
                let panels = part(self.keys.count(), blocks, block);
                let columns = self.keys.columns_of(panels.clone());
                let (first, len) = (columns.start, columns.len());

                let rows =
                    Rows { table: &tile.queries[..tile.count], count: tile.count, span: 0..self.keys.depth };
                for panel in panels.map(|index| self.keys.get(index)) {
                    let (start, result) = (keys.add(panel.offset), scores.at(0, panel.column - first));
                    let upcoming = start.wrapping_add(self.keys.depth * panel.width);
                    multiply(call.level(), &rows, (panel, start, upcoming), Start::Zero, result);
                }

                let mask = mask.map(|mask| mask.at(0, first));
                dispatch!(call.level(), isa => self.weigh(isa, &mut tile, mask, len, block > 0));

                let rows = Rows { table: &tile.weights[..tile.count], count: tile.count, span: 0..len };
                for panel in (0..self.values.count()).map(|index| self.values.get(index)) {
                    let start = values.add(panel.offset + first * panel.width);
                    let upcoming = start.wrapping_add(self.values.depth * panel.width);
                    let sums = if block == 0 { Start::Zero } else { Start::Resume };
                    multiply(
                        call.level(),
                        &rows,
                        (panel, start, upcoming),
                        sums,
                        tile.sums.at(0, panel.column),
                    );
                }
            }
            let result = call.write().matrix(head).at(rows.start, 0);
            dispatch!(call.level(), isa => self.conclude(isa, &tile, result));
        }
    }

    /// Turns a block of scores into weights, and brings what was summed before to the same footing.
    #[inline(always)]
    unsafe fn weigh<I: Isa>(&self, isa: I, tile: &mut Tile, mask: Option<Block>, len: usize, resumed: bool) {
        let scale = isa.splat(self.scale);
        for row in 0..tile.count {
            let (scores, mask) = (tile.scores.row(row), mask.map(|mask| mask.row(row)));
            // SAFETY: the caller's blocks have these rows and this length.
            unsafe {
                let peak = fold_row::<I, Peak>(
                    isa,
                    len,
                    #[inline(always)]
                    |at, lanes| {
                        // The rows of scores are padded to whole vectors.
                        let mut score = isa.load(scores.add(at), I::LANES) * scale;
                        if let Some(mask) = mask {
                            score += isa.load(mask.add(at), lanes);
                        }
                        score = isa.keep(score, lanes, f32::NEG_INFINITY);
                        isa.store(scores.add(at), I::LANES, score);
                        score
                    },
                );
                let earlier = tile.peaks[row];
                tile.peaks[row] = earlier.max(peak);
                // While every key so far is masked, the weights are 0 and not NaN.
                let shift = tile.peaks[row].max(f32::MIN);
                if resumed && earlier != shift {
                    let (decay, sums) =
                        (math::exp_normal(isa, isa.splat(earlier - shift))[0], tile.sums.row(row));
                    tile.totals[row] *= decay;
                    rescale(isa, sums, sums, self.values.padded_columns(), 0.0, decay);
                }
                tile.totals[row] += exponentiate(isa, scores, scores, len.next_multiple_of(I::LANES), shift);
            }
        }
    }

    #[inline(always)]
    unsafe fn conclude<I: Isa>(&self, isa: I, tile: &Tile, result: Block) {
        for (row, &total) in tile.totals[..tile.count].iter().enumerate() {
            // SAFETY: the caller's result has these rows.
            unsafe {
                if self.zero_nan_weights && (total == 0.0 || total.is_nan()) {
                    result.row(row).write_bytes(0, self.values.columns);
                } else {
                    rescale(
                        isa,
                        tile.sums.row(row),
                        result.row(row),
                        self.values.columns,
                        0.0,
                        total.recip(),
                    );
                }
            }
        }
    }
}

unsafe fn multiply(
    level: Level,
    rows: &Rows<'_>,
    panel: (Panel, *mut f32, *mut f32),
    start: Start,
    result: Block,
) {
    let (Panel { width, .. }, panel, upcoming) = panel;
    // SAFETY: the caller's addresses are valid for this product.
    unsafe {
        Strip { rows, panel, width, start, epilogue: Epilogue::default(), result, upcoming }.multiply(level)
    }
}

impl Kernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn scratch_bytes(&self) -> usize {
        MAX_QUERIES * (self.score_width() + self.values.padded_columns()) * size_of::<f32>()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let [heads, queries, _] = call.write::<f32>().matrices();
        let blocks = queries.div_ceil(MAX_QUERIES);
        let cost = (queries / blocks).max(MAX_TILE_ROWS) * (self.keys.len() + self.values.len()) / 8;
        call.parallel_ranges(heads * blocks, cost, |items, scratch| {
            for item in items {
                // SAFETY: the call is this kernel's, and blocks of queries are disjoint.
                unsafe {
                    self.task(call, item / blocks, part(queries, blocks, item % blocks), scratch.cast())
                }
            }
        });
        Ok(())
    }
}
