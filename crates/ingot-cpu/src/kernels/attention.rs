//! Attention in tiles: a band of queries meets one block of keys at a time, under a running softmax, so the
//! scores never leave the cache.
//!
//! Each query has a lane of its own. So the softmax needs no work across lanes and no partial vectors, and the keys
//! and values are read where they lie, an element at a time.

use std::ops::Range;

use fearless_simd::prelude::*;
use ingot_graph::Result;

use super::copy::copy_floats;
use super::math;
use crate::call::{Block, Call, Kernel, part};
use crate::isa::{Isa, Registers, dispatch};

/// The operands, each with a matrix for every head. All but the mask have adjacent elements in their rows.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const MASK: usize = 3;

/// The most keys in a block, and the most bands that take their turns with one while it is near.
const MAX_KEYS: usize = 128;
const MAX_BANDS: usize = 6;

/// The vectors across a wide band.
const fn band_vectors(registers: usize) -> usize {
    registers / 8
}

pub(crate) struct Attention {
    /// The length of a query, and of a value.
    pub(crate) depth: usize,
    pub(crate) width: usize,
    pub(crate) scale: f32,
    pub(crate) zero_nan_weights: bool,
    pub(crate) registers: Registers,
}

impl Kernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn scratch_bytes(&self) -> usize {
        (MAX_KEYS + MAX_BANDS * self.state_rows()) * self.band_queries() * size_of::<f32>()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let ([heads, queries, _], [_, keys, _]) =
            (call.write::<f32>().matrices(), call.read::<f32>(KEYS).matrices());
        let (band, threads) = (self.band_queries(), call.cpu.threads);
        let bands = queries.div_ceil(band);
        let blocks = bands.div_ceil(MAX_BANDS).max(threads.div_ceil(heads)).min(bands);
        let cost = bands / blocks * band * keys * (self.depth + self.width) / 8;
        call.parallel_ranges(heads * blocks, cost, |items, scratch| {
            for item in items {
                let bands = part(bands, blocks, item % blocks);
                let rows = bands.start * band..queries.min(bands.end * band);
                // SAFETY: the call is this kernel's, and blocks of queries are disjoint.
                dispatch!(call.level(), isa => unsafe { self.task(isa, call, item / blocks, rows, scratch.cast()) });
            }
        });
        Ok(())
    }
}

impl Attention {
    fn band_queries(&self) -> usize {
        band_vectors(self.registers.count) * self.registers.lanes
    }

    /// The rows that a [`Band`] keeps from one block of keys to the next.
    fn state_rows(&self) -> usize {
        self.depth + self.width + 2
    }

    #[inline(always)]
    unsafe fn task<I: Isa>(
        &self,
        isa: I,
        call: &Call<'_>,
        head: usize,
        rows: Range<usize>,
        scratch: *mut f32,
    ) {
        let operand = |index| call.read::<f32>(index).matrix(head);
        let (keys, values, [_, len, _]) = (operand(KEYS), operand(VALUES), call.read::<f32>(KEYS).matrices());
        let mask = (call.command.reads.len() > MASK).then(|| operand(MASK));
        // Wide bands as far as they go, then bands of one vector.
        let wide = self.band_queries();
        let seam = rows.start + rows.len().next_multiple_of(I::LANES) / wide * wide;
        let spans = (rows.start..seam).step_by(wide).map(|first| (first, wide));
        let bands = spans.chain((seam..rows.end).step_by(I::LANES).map(|first| (first, I::LANES))).map(
            |(first, lanes)| {
                let state = scratch.wrapping_add(MAX_KEYS * wide + (first - rows.start) * self.state_rows());
                let queries = Block::rows(state, lanes);
                let sums = queries.at(self.depth, 0);
                let [peaks, totals] = [0, 1].map(|row| sums.row(self.width + row));
                let (count, scores) = (lanes.min(rows.end - first), Block::rows(scratch, lanes));
                Band { attention: self, first, count, lanes, queries, sums, peaks, totals, scores }
            },
        );
        let blocks = len.div_ceil(MAX_KEYS);
        // SAFETY: the rows and keys lie in their operands, and the scratch holds the scores and every band.
        unsafe {
            for band in bands.clone() {
                band.begin(isa, operand(QUERIES));
            }
            for block in (0..blocks).map(|block| part(len, blocks, block)) {
                let (keys, values) = (keys.at(block.start, 0), values.at(block.start, 0));
                for band in bands.clone() {
                    let mask = mask.map(|mask| mask.at(band.first, block.start).transposed());
                    match band.lanes / I::LANES {
                        1 => band.meet::<I, 1>(isa, keys, values, mask, block.len()),
                        _ if const { band_vectors(I::REGISTERS) == 2 } => {
                            band.meet::<I, 2>(isa, keys, values, mask, block.len())
                        }
                        _ => band.meet::<I, 4>(isa, keys, values, mask, block.len()),
                    }
                }
            }
            for band in bands {
                band.conclude(isa, call.write().matrix(head));
            }
        }
    }
}

/// A few queries and their running softmax. Its blocks have a column for each query, padded to whole vectors.
struct Band<'a> {
    attention: &'a Attention,
    first: usize,
    count: usize,
    lanes: usize,
    /// Multiplied by the scale.
    queries: Block,
    /// The weighted sums of values so far, relative to `peaks`, and the sums of those weights.
    sums: Block,
    peaks: *mut f32,
    totals: *mut f32,
    /// A row for each key of the block at hand.
    scores: Block,
}

#[allow(clippy::needless_range_loop, reason = "counted loops are sure to unroll into registers")]
impl Band<'_> {
    #[inline(always)]
    unsafe fn begin<I: Isa>(&self, isa: I, queries: Block) {
        let Attention { depth, scale, .. } = *self.attention;
        // SAFETY: the band's state is one piece of the scratch, and its queries lie in the operand.
        unsafe {
            self.queries.start.write_bytes(0, self.attention.state_rows() * self.lanes);
            copy_floats(isa, queries.at(self.first, 0).transposed(), self.queries, depth, self.count);
            std::slice::from_raw_parts_mut(self.queries.start, depth * self.lanes)
                .iter_mut()
                .for_each(|element| *element *= scale);
            // A finite peak makes the weights 0, and not NaN, while every key so far is masked.
            std::slice::from_raw_parts_mut(self.peaks, self.lanes).fill(f32::MIN);
        }
    }

    /// Takes in `len` keys and their values. The mask has a row for each key.
    #[inline(never)]
    unsafe fn meet<I: Isa, const VECTORS: usize>(
        &self,
        isa: I,
        keys: Block,
        values: Block,
        mask: Option<Block>,
        len: usize,
    ) {
        let Attention { depth, width, .. } = *self.attention;
        let place = |row: *mut f32, vector: usize| row.wrapping_add(vector * I::LANES);
        isa.compiled(
            #[inline(always)]
            // SAFETY: the caller's blocks have these rows, and the band is this wide.
            || unsafe {
                // Here the compiler sees that the strides are constants.
                let scores = Block::rows(self.scores.start, VECTORS * I::LANES);
                let (sums, masked) = (Block::rows(self.sums.start, VECTORS * I::LANES), mask.is_some());
                if let Some(mask) = mask {
                    let columns = if mask.column_stride == 0 { self.lanes } else { self.count };
                    copy_floats(isa, mask, scores, len, columns);
                }
                let mut peaks = [isa.splat(f32::MIN); VECTORS];
                multiply::<I, VECTORS>(
                    isa,
                    Block { column_stride: 1, ..keys },
                    self.queries.start,
                    [len, depth],
                    #[inline(always)]
                    |key, vector, mut score| {
                        let place = place(scores.row(key), vector);
                        if masked {
                            score += isa.load(place, I::LANES);
                        }
                        // Beside a NaN, which spoils its query anyway, the peak is any value.
                        peaks[vector] = peaks[vector].max(score);
                        isa.store(place, I::LANES, score);
                    },
                );

                // What was summed before is brought to the footing of the new peak.
                let (mut decays, mut totals) = ([isa.splat(0.0); VECTORS], [isa.splat(0.0); VECTORS]);
                for vector in 0..VECTORS {
                    let earlier = isa.load(place(self.peaks, vector), I::LANES);
                    peaks[vector] = peaks[vector].max(earlier);
                    decays[vector] = math::exp_normal(isa, earlier - peaks[vector]);
                    isa.store(place(self.peaks, vector), I::LANES, peaks[vector]);
                }
                for key in 0..len {
                    for vector in 0..VECTORS {
                        let place = place(scores.row(key), vector);
                        let weight = math::exp_normal(isa, isa.load(place, I::LANES) - peaks[vector]);
                        totals[vector] += weight;
                        isa.store(place, I::LANES, weight);
                    }
                }
                for vector in 0..VECTORS {
                    let place = place(self.totals, vector);
                    isa.store(
                        place,
                        I::LANES,
                        isa.load(place, I::LANES).mul_add(decays[vector], totals[vector]),
                    );
                }

                multiply::<I, VECTORS>(
                    isa,
                    Block { column_stride: 1, ..values }.transposed(),
                    scores.start,
                    [width, len],
                    #[inline(always)]
                    |row, vector, sum| {
                        let place = place(sums.row(row), vector);
                        isa.store(place, I::LANES, isa.load(place, I::LANES).mul_add(decays[vector], sum));
                    },
                );
            },
        );
    }

    #[inline(always)]
    unsafe fn conclude<I: Isa>(&self, isa: I, result: Block) {
        let Attention { width, zero_nan_weights, .. } = *self.attention;
        // SAFETY: the band is this wide, and the caller's result has its rows.
        unsafe {
            for column in (0..self.lanes).step_by(I::LANES) {
                let total = isa.load(self.totals.add(column), I::LANES);
                let factor = isa.splat(1.0) / total;
                for row in 0..width {
                    let place = self.sums.at(row, column).start;
                    let mut mean = isa.load(place, I::LANES) * factor;
                    if zero_nan_weights {
                        mean = total.simd_gt(0.0).select(mean, isa.splat(0.0));
                    }
                    isa.store(place, I::LANES, mean);
                }
            }
            copy_floats(isa, self.sums.transposed(), result.at(self.first, 0), self.count, width);
        }
    }
}

/// Multiplies `left`, of this size, by dense rows of `VECTORS` vectors, and gives each vector of the product to
/// `take(row, vector, sum)`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "counted loops are sure to unroll into registers")]
unsafe fn multiply<I: Isa, const VECTORS: usize>(
    isa: I,
    left: Block,
    right: *const f32,
    [rows, depth]: [usize; 2],
    mut take: impl FnMut(usize, usize, I::Vector),
) {
    let mut first = 0;
    macro_rules! tile {
        ($rows:literal) => {{
            let mut sums = [[isa.splat(0.0); VECTORS]; $rows];
            for index in 0..depth {
                let mut factors = [isa.splat(0.0); VECTORS];
                // SAFETY: the caller's operands have this size.
                unsafe {
                    for vector in 0..VECTORS {
                        factors[vector] =
                            isa.load(right.add((index * VECTORS + vector) * I::LANES), I::LANES);
                    }
                    for row in 0..$rows {
                        let element = isa.splat(*left.at(first + row, index).start);
                        for vector in 0..VECTORS {
                            sums[row][vector] = element.mul_add(factors[vector], sums[row][vector]);
                        }
                    }
                }
            }
            for row in 0..$rows {
                for vector in 0..VECTORS {
                    take(first + row, vector, sums[row][vector]);
                }
            }
            first += $rows;
        }};
    }
    // Four rows keep the multipliers as busy as six do, but one does not.
    while matches!(rows - first, 6 | 7 | 10..) {
        tile!(6);
    }
    while rows - first >= 4 {
        tile!(4);
    }
    while first < rows {
        tile!(1);
    }
}
