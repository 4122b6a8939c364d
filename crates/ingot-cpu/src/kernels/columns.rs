//! Softmax and normalisation down the columns of matrices, where each lane has a column of its own.

use fearless_simd::prelude::*;
use ingot_graph::Result;

use super::copy::copy_floats;
use super::math;
use super::reduce::WAYS;
use crate::call::{Block, Call, Kernel, part};
use crate::isa::{Isa, dispatch};

/// The softmax of each column of its operand's matrices, which have `len` rows and any strides.
pub(crate) struct ColumnSoftmax {
    pub(crate) len: usize,
}

impl ColumnSoftmax {
    /// The columns that are taken into the scratch together: whole vectors of any width.
    const BAND: usize = 64;

    #[inline(always)]
    unsafe fn apply<I: Isa>(&self, isa: I, band: Block, columns: usize) {
        for column in (0..columns).step_by(I::LANES) {
            let places = (0..self.len).map(|row| band.at(row, column).start);
            let (mut peak, mut total) = (isa.splat(f32::NEG_INFINITY), isa.splat(0.0));
            // SAFETY: the caller's band has these rows, and whole vectors in each.
            unsafe {
                for place in places.clone() {
                    peak = peak.max(isa.load(place, I::LANES));
                }
                for place in places.clone() {
                    let power = math::exp_normal(isa, isa.load(place, I::LANES) - peak);
                    total += power;
                    isa.store(place, I::LANES, power);
                }
                let factor = isa.splat(1.0) / total;
                for place in places {
                    isa.store(place, I::LANES, isa.load(place, I::LANES) * factor);
                }
            }
        }
    }
}

impl Kernel for ColumnSoftmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn scratch_bytes(&self) -> usize {
        self.len * Self::BAND * size_of::<f32>()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let [matrices, len, columns] = call.write::<f32>().matrices();
        let bands = columns.div_ceil(Self::BAND);
        call.parallel_ranges(matrices * bands, 4 * len * Self::BAND, |items, scratch| {
            let band = Block::rows(scratch.cast(), Self::BAND);
            for (matrix, first) in items.map(|item| (item / bands, item % bands * Self::BAND)) {
                let [from, to] = [call.read(0), call.write()].map(|array| array.matrix(matrix).at(0, first));
                let columns = Self::BAND.min(columns - first);
                // SAFETY: the band lies in both operands and fits the scratch, and bands are disjoint.
                dispatch!(call.level(), isa => unsafe {
                    copy_floats(isa, from, band, len, columns);
                    self.apply(isa, band, columns);
                    copy_floats(isa, band, to, len, columns);
                });
            }
        });
        Ok(())
    }
}

/// Cuts each matrix of its operand into some pieces of whole rows, and finds each piece's mean and sum of squared
/// deviations in each column: `[matrices, pieces, 2, columns]`. Rows are a vector or more of adjacent elements.
pub(crate) struct Moments {
    /// Without it the mean counts as 0.
    pub(crate) centre: bool,
}

impl Moments {
    /// The most rows in a piece: it stays near for its second pass, and its sums lose little to rounding.
    pub(crate) const PIECE: usize = 256;

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "counted loops are sure to unroll into registers")]
    unsafe fn measure<I: Isa>(&self, isa: I, piece: Block, [rows, columns]: [usize; 2], result: Block) {
        /// The sum of a function of a column's distances from `$origin`.
        macro_rules! sum {
            ($column:expr, $origin:expr, |$distance:ident| $term:expr) => {{
                let mut parts = [isa.splat(0.0); WAYS];
                for first in (0..rows).step_by(WAYS) {
                    for way in 0..WAYS {
                        if first + way < rows {
                            let $distance = isa.load($column.row(first + way), I::LANES) - $origin;
                            parts[way] += $term;
                        }
                    }
                }
                let [a, b, c, d] = parts;
                (a + b) + (c + d)
            }};
        }
        // The last vector overlaps the one before it instead of being partial.
        for at in (0..columns).step_by(I::LANES).map(|at| at.min(columns - I::LANES)) {
            let (column, mut mean) = (piece.at(0, at), isa.splat(0.0));
            // SAFETY: the caller's blocks have this size.
            unsafe {
                if self.centre {
                    // Summing distances from one element keeps the spread of a column that lies far from 0.
                    let origin = isa.load(column.start, I::LANES);
                    mean = origin + sum!(column, origin, |distance| distance) / rows as f32;
                }
                isa.store(result.at(0, at).start, I::LANES, mean);
                isa.store(
                    result.at(1, at).start,
                    I::LANES,
                    sum!(column, mean, |distance| distance * distance),
                );
            }
        }
    }
}

impl Kernel for Moments {
    fn name(&self) -> &'static str {
        "moments"
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let [matrices, len, columns] = call.read::<f32>(0).matrices();
        let pieces = len.div_ceil(Self::PIECE);
        call.parallel_ranges(matrices * pieces, len / pieces * columns, |items, _| {
            for item in items {
                let rows = part(len, pieces, item % pieces);
                let piece = call.read(0).matrix(item / pieces).at(rows.start, 0);
                let result = call.write().matrix(item);
                // SAFETY: the piece lies in the operand, and each has its own matrix of the result.
                dispatch!(call.level(), isa => unsafe { self.measure(isa, piece, [rows.len(), columns], result) });
            }
        });
        Ok(())
    }
}

/// Joins the [`Moments`] of matrices of `len` rows, over their pieces and over groups of adjacent columns. It gives
/// each column its group's mean and the reciprocal of its deviation: `[matrices, 2, columns]`.
pub(crate) struct JoinMoments {
    pub(crate) len: usize,
    pub(crate) group: usize,
    pub(crate) epsilon: f32,
}

impl Kernel for JoinMoments {
    fn name(&self) -> &'static str {
        "moments"
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let [matrices, _, columns] = call.write::<f32>().matrices();
        let (pieces, groups) = (self.len.div_ceil(Moments::PIECE), columns / self.group);
        call.parallel_ranges(matrices * groups, 16 * pieces * self.group, |items, _| {
            for (matrix, first) in items.map(|item| (item / groups, item % groups * self.group)) {
                let (moments, members) =
                    (call.read::<f32>(0).matrix(matrix * pieces), first..first + self.group);
                let parts = (0..pieces).flat_map(|piece| {
                    let rows = part(self.len, pieces, piece).len() as f64;
                    // SAFETY: the operand is dense, and has these pieces and columns.
                    let read =
                        move |row, column| f64::from(unsafe { *moments.at(2 * piece + row, column).start });
                    members.clone().map(move |column| (rows, read(0, column), read(1, column)))
                });
                let count = (self.len * self.group) as f64;
                let mean = parts.clone().map(|(rows, mean, _)| rows * mean).sum::<f64>() / count;
                let squares: f64 =
                    parts.map(|(rows, own, squares)| squares + rows * (own - mean).powi(2)).sum();
                let factor = (squares / count + f64::from(self.epsilon)).sqrt().recip();
                for (row, value) in [mean, factor].into_iter().enumerate() {
                    let start = call.write::<f32>().matrix(matrix).at(row, first).start;
                    // SAFETY: the result has these columns, and groups are disjoint.
                    unsafe { std::slice::from_raw_parts_mut(start, self.group).fill(value as f32) };
                }
            }
        });
        Ok(())
    }
}
