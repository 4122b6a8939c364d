//! Copies between strided layouts: every transposition, slice, broadcast, pad and join that cannot stay a view.

use fearless_simd::prelude::*;
use ingot_graph::Result;

use super::chain::for_each_patch;
use crate::call::{Block, Call, Kernel};
use crate::isa::{Isa, dispatch};

/// Copies its one operand, which has the result's shape and at least two axes.
pub(crate) struct StridedCopy;

impl Kernel for StridedCopy {
    fn name(&self) -> &'static str {
        "copy"
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        fn copy<T>(call: &Call<'_>, block: impl Fn(Block<T>, Block<T>, usize, usize) + Sync) {
            let (from, to) = (call.read::<T>(0).matrix(0), call.write::<T>().matrix(0));
            let transposes = from.column_stride.abs() > 1 || to.column_stride > 1;
            let (width, passes) = if transposes { (TILE * 4, 4) } else { (usize::MAX, 1) };
            for_each_patch(call, width, passes, |patch| {
                block(patch.of(call.read(0)), patch.of(call.write()), patch.rows, patch.columns);
            });
        }
        // SAFETY: the patches lie in both operands and are disjoint.
        unsafe {
            match call.command.write.dtype.size() {
                1 => copy::<u8>(call, |from, to, rows, columns| copy_block(from, to, rows, columns)),
                2 => copy::<u16>(call, |from, to, rows, columns| copy_block(from, to, rows, columns)),
                4 => copy(call, |from, to, rows, columns| {
                    dispatch!(call.level(), isa => copy_floats(isa, from, to, rows, columns));
                }),
                _ => copy::<u64>(call, |from, to, rows, columns| copy_block(from, to, rows, columns)),
            }
        }
        Ok(())
    }
}

/// The side of a square whose cache lines stay near while it is transposed.
const TILE: usize = 16;

/// # Safety
/// Both blocks must have that many rows and columns, and must not overlap.
pub(crate) unsafe fn copy_block<T: Copy>(from: Block<T>, to: Block<T>, rows: usize, columns: usize) {
    // SAFETY: by the contract.
    unsafe {
        if columns < TILE / 2 && rows > columns {
            return copy_block(from.transposed(), to.transposed(), columns, rows);
        }
        for row in 0..rows {
            let (source, target) = (from.row(row), to.row(row));
            match (from.column_stride, to.column_stride) {
                (1, 1) => source.copy_to_nonoverlapping(target, columns),
                (0, 1) => std::slice::from_raw_parts_mut(target, columns).fill(*source),
                (read, write) => {
                    (0..columns as isize)
                        .for_each(|column| *target.offset(column * write) = *source.offset(column * read));
                }
            }
        }
    }
}

/// As [`copy_block`], with vectors where they help. Every bit is kept, so any type of four bytes may pass.
#[inline(never)]
pub(super) unsafe fn copy_floats<I: Isa>(isa: I, from: Block, to: Block, rows: usize, columns: usize) {
    /// A longer row is worth a call of the system's own copy.
    const SHORT_ROW: usize = 128;
    // The last vector overlaps the one before it instead of being partial.
    let vectors =
        |len: usize| (0..len.div_ceil(I::LANES)).map(move |index| (index * I::LANES).min(len - I::LANES));
    let (from, to, rows, columns) = if to.column_stride != 1 && to.row_stride == 1 {
        (from.transposed(), to.transposed(), columns, rows)
    } else {
        (from, to, rows, columns)
    };
    isa.compiled(
        #[inline(always)]
        // SAFETY: by the contract of `copy_block`.
        || unsafe {
            match (from.column_stride, to.column_stride) {
                (stride @ (0 | 1), 1) if (I::LANES..=SHORT_ROW).contains(&columns) => {
                    for row in 0..rows {
                        for column in vectors(columns) {
                            let source = from.at(row, column).start;
                            let vector =
                                if stride == 0 { isa.splat(*source) } else { isa.load(source, I::LANES) };
                            isa.store(to.row(row).add(column), I::LANES, vector);
                        }
                    }
                }
                (stride, 1) if stride.abs() > 1 && from.row_stride == 1 && rows.min(columns) >= I::LANES => {
                    for column in vectors(columns) {
                        for row in vectors(rows) {
                            transpose_square(isa, from.at(row, column).transposed(), to.at(row, column));
                        }
                    }
                }
                _ => copy_block(from, to, rows, columns),
            }
        },
    );
}

/// Transposes as many rows of one vector as it has lanes.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "counted loops are sure to unroll into registers")]
unsafe fn transpose_square<I: Isa>(isa: I, from: Block, to: Block) {
    const MAX_LANES: usize = 16;
    let mut rows = [isa.splat(0.0); MAX_LANES];
    // SAFETY: the caller's blocks have this size.
    unsafe {
        for row in 0..I::LANES {
            rows[row] = isa.load(from.row(row), I::LANES);
        }
        // Each round moves one bit of an element's row into its lane, and one of its lane into its row.
        for _ in 0..const { I::LANES.ilog2() } {
            let before = rows;
            for row in 0..I::LANES / 2 {
                (rows[2 * row], rows[2 * row + 1]) = before[row].interleave(before[row + I::LANES / 2]);
            }
        }
        for row in 0..I::LANES {
            isa.store(to.row(row), I::LANES, rows[row]);
        }
    }
}
